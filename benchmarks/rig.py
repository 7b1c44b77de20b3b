"""One broker and registry for a whole run, and what is measured of a process."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from feedline import embedded
from feedline.kafka.registry import Registry
from feedline.kafka.settings import RegistrySettings
from tests.support.deployment import Folder

HERE = Path(__file__).parent
WORKLOAD = [sys.executable, str(HERE / "workload.py")]
# As a production broker runs: the optimising compiler, Kafka's own heap settings, and no fsync for each message.
_JVM = "-XX:TieredStopAtLevel=4 -Xms1g -Xmx1g -XX:-UseSerialGC -XX:+UseG1GC -XX:MaxGCPauseMillis=20"
_BROKER = {"log.flush.interval.messages": str(2**63 - 1)}


class Rig:
    def __init__(self, servers, directory):
        self.servers, self.directory = servers, directory
        self.boot = servers.bootstrap_servers
        self._numbers = count()
        os.environ["REGISTRY"] = servers.registry_url
        self.registry = Registry(RegistrySettings(url=servers.registry_url))
        # The peers write schema id 1 without asking.
        assert self.registry.register("in2m", (HERE / "item.avsc").read_text()) == 1

    def name(self, stem):
        return f"{stem}-{os.getpid()}-{next(self._numbers)}"

    @contextmanager
    def folder(self, prefix=None):
        """A deployment with default settings, whose metrics are scraped every 15 seconds."""
        name = self.name("f")
        folder = Folder(self.directory / name, self.servers, f"{name}." if prefix is None else prefix)
        folder.configure(web={"listen": f"127.0.0.1:{(port := embedded.free_port())}"})
        done = threading.Event()
        threading.Thread(target=_scrape, args=(port, done), daemon=True).start()
        try:
            yield folder
        finally:
            done.set()
            for copy in folder.copies:
                if copy.process.poll() is None:
                    copy.stop()

    def work(self, command, *arguments):
        return output([*WORKLOAD, command, self.boot, *arguments])

    @contextmanager
    def feed(self, items):
        port = embedded.free_port()
        with subprocess.Popen([*WORKLOAD, "serve", str(port), str(items)], stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def _scrape(port, done):
    pause = 5
    while not done.wait(pause):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10) as answer:
            answer.read()
            pause = 15


@contextmanager
def rig():
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as directory:
        os.environ["_JAVA_OPTIONS"] = _JVM
        with embedded.servers(directory, embedded.free_port(), embedded.free_port(), _BROKER) as servers:
            del os.environ["_JAVA_OPTIONS"]
            yield Rig(servers, Path(directory))
            servers.broker.kill()


def output(command, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=1200)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def numbers(pattern, text):
    """Each match's groups, where # in the pattern stands for a number."""
    found = [[float(n) for n in match.groups()] for match in re.finditer(pattern.replace("#", r"([\d.]+)"), text)]
    if not found:
        raise RuntimeError(f"no {pattern!r} in:\n{text}")
    return found


def processes(copy):
    return [copy.process, *copy.workers]


def cpu_seconds(copy):
    return sum(sum(process.cpu_times()[:2]) for process in processes(copy))


def peak_mib(copy):
    """The sum of each process's peak resident size, which counts what they share once for each."""
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in processes(copy)]
    return sum(numbers(r"VmHWM:\s*#", status)[0][0] for status in statuses) / 1024


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({model and model[1]}), {memory:.0f} GiB, Python {sys.version.split()[0]}"
