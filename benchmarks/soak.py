"""All five providers and the shipped processors: memory over a long run, and CPU when idle."""

import asyncio
import shutil
import time
from contextlib import AsyncExitStack, asynccontextmanager

from benchmarks.rig import HERE, cpu_seconds, processes
from feedline.simulators.databank import DatabankSimulator
from feedline.simulators.feedfm import FeedFmSimulator
from feedline.simulators.ft import FtSimulator
from feedline.simulators.imin import IminSimulator
from feedline.simulators.terminal247 import Terminal247Simulator

PROVIDERS = {
    "imin": IminSimulator,
    "databank": DatabankSimulator,
    "terminal": Terminal247Simulator,
    "ft": FtSimulator,
    "feedfm": FeedFmSimulator,
}
_EACH_SECOND = {"imin": 20, "databank": 10, "terminal": 20, "ft": 1, "feedfm": 1}


@asynccontextmanager
async def _deployment(rig):
    async with AsyncExitStack() as stack:
        providers = {name: await stack.enter_async_context(kind()) for name, kind in PROVIDERS.items()}
        folder = stack.enter_context(rig.folder())
        for name, provider in providers.items():
            folder.connect(name, provider)
            provider.publish()
        shutil.copytree(HERE.parent / "processors", folder.path / "processors")
        yield folder, providers


async def idle(rig):
    async with _deployment(rig) as (folder, providers):
        settings = providers["feedfm"].settings()
        del settings["poll_interval"]  # the simulator's is short, for tests
        folder.write("connectors/feedfm.toml", {"type": "feedfm", **settings})
        providers["databank"].heartbeat_seconds = 15
        copy = folder.start()
        await asyncio.to_thread(folder.await_state, "news", "live")
        yield f"Idle, five providers and two processors: {await _share_of_a_core(copy):.2%} of a core"
        await asyncio.to_thread(copy.stop)
        yield f"Idle, five providers: {await _share_of_a_core(folder.start(*providers)):.2%} of a core"


async def _share_of_a_core(copy):
    await asyncio.sleep(15)
    before = cpu_seconds(copy)
    await asyncio.sleep(60)
    return (cpu_seconds(copy) - before) / 60


async def soak(rig, minutes=60):
    """With windows so short that state is full early, and whatever still grows is a leak."""
    async with _deployment(rig) as (folder, providers):
        folder.connect("databank", providers["databank"], margin="5m")
        news = folder.path / "processors/news.py"
        news.write_text(news.read_text().replace('window="30d"', 'window="5m"'))
        copy, started = folder.start(), time.monotonic()
        for second in range(1, minutes * 60 + 1):
            for name, provider in providers.items():
                for _ in range(_EACH_SECOND[name]):
                    provider.publish()
                if second % 120 == 0:
                    provider.disturb()
            await asyncio.sleep(started + second - time.monotonic())
            if second % 300 == 0:
                sizes = [process.memory_info().rss / 2**20 for process in processes(copy)]
                each = " + ".join(f"{size:.1f}" for size in sizes)
                yield f"Soak, minute {second // 60}: {each} = {sum(sizes):.0f} MiB"
        await asyncio.to_thread(copy.stop)
        await asyncio.to_thread(folder.catch_up)
        audits = {name: folder.audit(name, provider) for name, provider in providers.items()}
        wrong = [name for name, audit in audits.items() if not audit.exact]
        yield f"Soak: {sum(audit.delivered for audit in audits.values()):,} records; inexact feeds: {wrong or 'none'}"
