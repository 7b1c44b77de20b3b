"""The real `feedline run` and the tuned peers, in turn on one broker. Every output's count is verified."""

import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache, partial

import platformdirs

from benchmarks.rig import HERE, WORKLOAD, cpu_seconds, numbers, output, peak_mib
from feedline.kafka.reading import offsets_at, read_to_end

FLOOD, INPUT, STEADY = 1_000_000, 2_000_000, 6000
STREAMS_TUNINGS = [{"COMMIT_MS": 5, "POLL_MS": 5}, {"COMMIT_MS": 0, "POLL_MS": 100}]
# A light load suits a JVM with a small heap and no optimising compiler, though a flood does not.
JVMS = {"": {}, " on a small JVM": {"JVM": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xms64m -Xmx256m"}}
COLUMNS = {"id": "long", "time": "long", "level": "string", "first": "boolean", "feeds": "strings"}
COLUMNS |= dict.fromkeys(["kind", "category", "headline", "source_id"], "string")

_BUILD = platformdirs.user_cache_path("feedline") / "peers"


@dataclass
class Row:
    work: str
    unit: str
    ours: float
    peers: dict[str, float]
    more_is_better: bool = False

    def lead(self, peer):
        """How many times better than the peer we are."""
        return self.ours / self.peers[peer] if self.more_is_better else self.peers[peer] / self.ours


def latency(rig):
    with rig.feed(0) as feed:
        _our_latency(rig, feed, 1000, 8 * STEADY)  # a cold broker would hold back whoever went first
        theirs = {
            f"Connect and Streams{title}": [_their_latency(rig, feed, jvm | tuning) for tuning in STREAMS_TUNINGS]
            for title, jvm in JVMS.items()
        }
        ours = _our_latency(rig, feed, 200, STEADY)
    for index, (name, unit) in enumerate([("p50", "ms"), ("p99", "ms"), ("CPU", "s"), ("memory", "MiB")]):
        best = {peer: min(run[index] for run in runs) for peer, runs in theirs.items()}
        yield Row(f"Feed to deduped topic, 200 a second: {name}", unit, ours[index], best)


def _our_latency(rig, feed, rate, count):
    with rig.folder("") as folder:
        raw, deduped = rig.name("raw"), rig.name("deduped")
        for topic in (raw, deduped):
            rig.work("topic", topic)
        _connect(folder, raw, f"ws{feed[4:]}/ws?rate={rate}&n={count}")
        folder.write(f"processors/{deduped}.toml", {"input": raw})
        reader = subprocess.Popen([*WORKLOAD, "latency", rig.boot, deduped, str(count)], stdout=subprocess.PIPE)
        time.sleep(1)
        copy = folder.start()
        figures = [*_percentiles(reader.communicate()[0].decode(), count), cpu_seconds(copy), peak_mib(copy)]
    _rate(rig.work("check", deduped), count, count)
    return figures


def _their_latency(rig, feed, variables):
    text = _jvm(rig, feed, "L2", **variables)
    cpu, memory = map(sum, zip(*numbers("CPU # ms, peak RSS #", text), strict=True))
    return [*_percentiles(text, STEADY), cpu / 1000, memory]


def restart(rig):
    with rig.feed(0) as feed:
        # Connect's best of several, since now and then it takes a minute.
        tries = [_jvm(rig, feed, "restart", **jvm) for jvm in [*JVMS.values()] * 2]
        peers = {"Connect": min(numbers("first record # s", text)[0][0] for text in tries)}
        with rig.folder("") as folder:
            ours = restart_seconds(rig, folder, feed, rig.name("restarted"))
    yield Row("kill -9 and restart, to the next record", "s", ours, peers)


def restart_seconds(rig, folder, feed, name, meanwhile=lambda: None):
    rig.work("topic", name)
    _connect(folder, name, f"ws{feed[4:]}/ws?rate=200&n={FLOOD}")
    copy = folder.start()
    rig.work("wait", name, 400)
    copy.kill()
    meanwhile()
    started = time.time()
    copy = folder.start()
    rig.work("wait", name, 2500)
    copy.stop()
    after = offsets_at(folder.cluster, name, range(4), int(started * 1000))
    keys = sorted(map(int, folder.keys(name)))
    assert keys == list(range(1, len(keys) + 1))
    return min(message.timestamp()[1] for message in read_to_end(folder.cluster, name, after)) / 1000 - started


def processing(rig):
    ((unique, wanted),) = numbers("# after dedupe, # after", rig.work("load", "in2m", INPUT))
    for work, title, count, rules in [
        ("P2", "Filter and dedupe", wanted, {"filter": "level == 'high' and first"}),
        ("P", "Dedupe", unique, {}),
    ]:
        streams = [_rate(_jvm(rig, "-", f"{work}-{store}"), count, INPUT) for store in ("memory", "rocksdb")]
        quix = _python(rig, count, INPUT, "quix_dedupe", "in2m", "{topic}", "{state}", work, INPUT)
        ours = processor_rate(rig, {"input": "in2m", "dedupe": "id", **rules}, count, INPUT)
        yield Row(title, "records/s", ours, {"Streams": max(streams), "Quix": quix}, True)


def processor_rate(rig, file, count, inputs):
    with rig.folder("") as folder:
        name = rig.name("processed")
        rig.work("topic", name)
        folder.write(f"processors/{name}.{'py' if isinstance(file, str) else 'toml'}", file)
        folder.catch_up()
    return _rate(rig.work("check", name), count, inputs)


def flood(rig):
    with rig.feed(FLOOD) as feed:
        for title, work, url in [("WebSocket", "S-ws", f"ws{feed[4:]}/ws"), ("pages", "S-pages", f"{feed}/page")]:
            peers = {"Connect": _rate(_jvm(rig, feed, work), FLOOD, FLOOD)}
            peers["a plain script"] = _python(rig, FLOOD, FLOOD, "by_hand", f"{url}?after=0", "{topic}", FLOOD)
            if title == "WebSocket":
                peers["Quix"] = _python(rig, FLOOD, FLOOD, "quix_source", f"{url}?after=0", "{topic}", "{state}", FLOOD)
            yield Row(f"One feed in flood: {title}", "records/s", flood_rate(rig, url), peers, True)


def flood_rate(rig, url):
    with rig.folder("") as folder:
        name = rig.name("flood")
        rig.work("topic", name)
        _connect(folder, name, url)
        folder.start()
        rig.work("wait", name, FLOOD)
        folder.await_state(name, "live")
    return _rate(rig.work("check", name), FLOOD, FLOOD)


def _connect(folder, name, url):
    if url.startswith("ws"):
        reading = {"type": "websocket", "resume": {"field": "id", "parameter": "after"}}
    else:
        reading = {"type": "http", "items": "items", "next": {"field": "next", "parameter": "after"}}
    folder.write(f"connectors/{name}.toml", {"url": url, "id": "id", "columns": COLUMNS, **reading})


def _jvm(rig, feed, work, **variables):
    script = ["bash", HERE / "peers/jvm/run.sh", rig.boot, feed, work]
    _BUILD.mkdir(parents=True, exist_ok=True)
    run = partial(output, script, BUILD=_BUILD / "jvm", PYTHON=sys.executable, **variables)
    try:
        return run()
    except RuntimeError as failure:  # Connect's task can die of an InvalidTxnStateException
        print(f"Trying again: {failure}", file=sys.stderr)
        return run()


def _python(rig, count, inputs, script, *arguments):
    topic = rig.name(script)
    rig.work("topic", topic)
    filled = [str(argument).format(topic=topic, state=rig.directory / topic) for argument in arguments]
    output([_peers_python(), HERE / f"peers/python/{script}.py", rig.boot, *filled])
    return _rate(rig.work("check", topic), count, inputs)


@cache
def _peers_python():
    """Quix pins an older Kafka client than ours, so the Python peers have an environment of their own."""
    python = _BUILD / "venv/bin/python"
    output([sys.executable, "-m", "venv", _BUILD / "venv"])
    output([python, "-m", "pip", "install", "-r", HERE / "peers/python/requirements.txt"])
    return python


def _rate(checked, count, inputs):
    ((records, keys, seconds),) = numbers("# records, # keys, # s", checked)
    if not records == keys == count:
        raise RuntimeError(f"{count:.0f} records were expected: {checked}")
    return inputs / seconds


def _percentiles(text, count):
    ((p50, p99, records),) = numbers("p50 # ms, p99 # ms over #", text)
    if records != count - count // 5:
        raise RuntimeError(f"records are missing: {text}")
    return p50, p99
