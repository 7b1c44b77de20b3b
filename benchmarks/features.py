"""What has no peer, each at a usual size and at ten times that."""

import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
from aiohttp import web

from benchmarks import race
from benchmarks.rig import HERE, cpu_seconds, numbers, output, peak_mib
from benchmarks.soak import PROVIDERS
from feedline import embedded
from feedline.kafka.reading import end_offsets, read_to_end
from feedline.kafka.transactions import Transactions
from feedline.simulators.imin import IminSimulator, RpdeSimulator
from tests.processors.topics import Source
from tests.support.deployment import FEEDLINE

AGENT = """
from dataclasses import dataclass
from feedline.agents import agent

@dataclass
class Headline:
    text: str

@agent(input="%s", output=Headline)
def headline(record, told):
    if not told.value:
        told.value = True
        yield record.key, Headline(record.value["headline"])
"""


class FullImin(IminSimulator):
    """Items of 0.6 to 1.8 kB, like those that OpenActive's publishers serve."""

    def _opportunity(self, kind, key):
        names = (self.random.randbytes(24).hex() for _ in range({"Slot": 2, "ScheduledSession": 6}.get(kind, 12)))
        features = [{"@type": "LocationFeatureSpecification", "name": name, "value": True} for name in names]
        return super()._opportunity(kind, key) | {"amenityFeature": features}


def _seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def commands(rig):
    yield f"feedline --help: {min(_seconds(output, [*FEEDLINE, '--help']) for _ in range(5)):.2f} s"
    for size in (100_000, 1_000_000):
        source = rig.name("in")
        ((unique, _),) = numbers("# after dedupe, # after", rig.work("load", source, size))
        rig.registry.register(source, (HERE / "item.avsc").read_text())
        for title, suffix, file, count in [
            ("A stateful Python agent", "py", AGENT % source, unique),
            ("A filter on raw", "toml", {"input": source, "filter": "len(raw.body) > 0"}, size),
        ]:
            with rig.folder("") as folder:
                name = rig.name("out")
                rig.work("topic", name)
                folder.write(f"processors/{name}.{suffix}", file)
                seconds = _seconds(folder.catch_up)
                assert len(folder.messages(name)) == count
                yield f"{title}, {size:,} records: {seconds:.1f} s, start and stop included"
        with rig.folder("") as folder, (folder.path / "tail").open("w+") as lines:
            tail = [*FEEDLINE, "tail", source, "--from-start", "--no-follow"]
            seconds = _seconds(subprocess.run, tail, cwd=folder.path, stdout=lines, check=True)
            lines.seek(0)
            assert sum(1 for _ in lines) == size
            yield f"feedline tail, {size:,} records: {seconds:.1f} s"


async def connectors(rig):
    """The simulator shares the machine, so our CPU time says more than the rate does."""
    usual = {"imin": 10_000, "databank": 10_000, "terminal": 10_000, "ft": 400, "feedfm": 200}
    for name, kind in (PROVIDERS | {"imin": FullImin}).items():
        for size in (usual[name], 10 * usual[name]):
            async with kind() as provider:
                for _ in range(size):
                    provider.add() if name == "feedfm" else provider.publish()
                with rig.folder() as folder:
                    folder.connect(name, provider)
                    started, copy = time.monotonic(), folder.start()
                    while copy.log.count('"message": "live"') < (4 if name == "imin" else 1):
                        await asyncio.sleep(0.05)
                    seconds, cpu, memory = time.monotonic() - started, cpu_seconds(copy), peak_mib(copy)
                    audit = folder.audit(name, provider)
                    assert audit.exact, name
                    used = f"{seconds:.1f} s, {cpu:.1f} s of CPU, {memory:.0f} MiB"
                    yield f"{name}, first load of {audit.delivered:,} records: {used}, start included"


async def slow_pages(rig, pages=200):
    """An RPDE feed whose server takes 50 ms a page, against only downloading it."""
    source = RpdeSimulator()
    while len(items := [item for _, item in source.log[""] if item]) < 500:
        source.publish()
    url, asked = f"http://127.0.0.1:{embedded.free_port()}/feed", []
    texts = [json.dumps(item | {"id": f"PAGE-{n}"}) for n, item in enumerate(items)]
    bodies = [f'{{"next":"{url}?p={p + 1}","items":[{",".join(texts)}]}}'.replace("PAGE", str(p)) for p in range(pages)]

    async def page(request):
        asked.append(time.time())
        await asyncio.sleep(0.05)
        number = int(request.query.get("p", 0))
        return web.json_response(text=bodies[number] if number < pages else f'{{"next":"{request.url}","items":[]}}')

    app = web.Application()
    app.router.add_get("/feed", page)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(url.split(":")[2].split("/")[0])).start()
    async with aiohttp.ClientSession() as session:
        for number in range(pages):
            async with session.get(f"{url}?p={number}") as answer:
                await answer.read()
    download = time.time() - asked[0]
    asked.clear()
    with rig.folder() as folder:
        folder.write("connectors/slow.toml", {"type": "rpde", "url": url})
        await asyncio.to_thread(folder.catch_up)
        messages = folder.messages("slow")
    await runner.cleanup()
    assert len(messages) == pages * 500
    load = messages[-1].timestamp()[1] / 1000 - asked[0]
    yield f"RPDE at 50 ms a page of {len(bodies[0]) // 1000} kB: {download / load:.0%} of the rate of only downloading"


def state(rig):
    """A restart is timed to the first new record, so it includes the start of the processes."""
    for ids in (1, 1_000_000, 10_000_000):
        with rig.folder() as folder:
            source = Source(folder, "in")
            value = source.encode({"n": 1})
            for start in range(0, ids, 500_000):
                source.send(*[(f"{n:036}", value) for n in range(start, min(start + 500_000, ids))])
            folder.write("processors/out.toml", {"input": "in", "dedupe": "id"})
            folder.catch_up()
            (end,) = end_offsets(folder.cluster, f"{folder.prefix}out", [0]).values()
            source.send((f"{0:036}", value), ("new", value))
            started, copy = time.monotonic(), folder.start()
            while end_offsets(folder.cluster, f"{folder.prefix}out", [0])[0] == end:
                time.sleep(0.05)
            seconds, memory = time.monotonic() - started, peak_mib(copy)
            assert [m.key() for m in read_to_end(folder.cluster, f"{folder.prefix}out", {0: end})] == [b"new"]
            yield f"Restart with {ids:,} ids of 36 characters: {seconds:.1f} s, {memory:.0f} MiB at the peak"


def long_history(rig, commits=1_000_000, writers=32):
    """Real transactions on the connector's offsets topic, from many writers so that it takes minutes and not hours."""
    with rig.feed(0) as feed, rig.folder("") as folder:
        name = rig.name("aged")
        topic = folder.cluster.names.offsets(name)

        def write(number):
            transactions = Transactions(folder.cluster, f"{name}-{number}")
            transactions.fence(topic)
            for _ in range(commits // writers):
                transactions.commit([(topic, b"1", "_format", 0)])

        def age():
            with ThreadPoolExecutor(writers) as pool:
                list(pool.map(write, range(writers)))

        seconds = race.restart_seconds(rig, folder, feed, name, age)
    yield f"kill -9 and restart after {commits:,} commits: {seconds:.1f} s"
