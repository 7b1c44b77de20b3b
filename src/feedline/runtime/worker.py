"""A worker process: it offers for its units, and runs the tasks that the group gives it."""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, cast

import msgspec
import uvloop

from feedline import logs
from feedline.config.deployment import Deployment
from feedline.config.unit import Unit
from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.ownership import Ownership
from feedline.kafka.topics import Topic
from feedline.kafka.transactions import Place
from feedline.runtime.child import Orders, Word
from feedline.runtime.reports import Nudge, Report
from feedline.runtime.task import Attempt, Host, Task
from feedline.secrecy import redact

_STOP_SECONDS = 3  # for a commit under way; after that, the next owner's fencing settles it
_INPUT_SECONDS = 15
_GC_THRESHOLD = 50_000  # more objects than a batch makes, so that they are freed before they are ever scanned

MakeTask = Callable[[Host, str, int, int], Task]


class Preparation(Task):
    """Makes a unit's ledger topic, which is what workers offer for."""

    def __init__(self, host: Host, name: str) -> None:
        super().__init__(host, name, None)
        self.topic: asyncio.Future[Topic] = asyncio.get_running_loop().create_future()

    async def attempt(self, unit: Unit, attempt: Attempt) -> None:
        self.topic.set_result(await attempt.call(self._prepare, unit))

    def _prepare(self, unit: Unit) -> Topic:
        cluster = self.host.cluster
        if unit.kind == "connector":
            return topics.ensure(cluster, topics.positions_spec(cluster.names.offsets(unit.name)))
        from feedline.processors.wiring import NotYet, Wiring

        deadline = time.monotonic() + (0 if self._report.failures else _INPUT_SECONDS)
        while True:
            try:
                return Wiring(cluster, unit.name, cast(Any, unit.settings)).claim_state()
            except NotYet:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)


class Worker:
    def __init__(self, orders: Orders, make_task: MakeTask) -> None:
        self._orders, self._make_task = orders, make_task
        self._deployment = Deployment(Path(orders.folder))
        self._loop = asyncio.get_running_loop()
        self._units: dict[str, Unit] = {}
        self._stale: set[str] = set()
        self._ready: dict[str, tuple[str, int]] = {}  # a unit's name and partitions, by its ledger's topic
        self._tasks: dict[Place | str, tuple[Task, asyncio.Task[None]]] = {}
        self._changed = asyncio.Event()
        self._started = time.time()
        cluster = Cluster(*self._deployment.settings().aimed_at(*orders.servers).clients)
        self._ownership = Ownership(cluster, f"{orders.kind}s", orders.identity, self._on_assignment)
        self._host = Host(
            cluster, self._load, self._ownership.confirm, self._changed.set, until_caught_up=orders.until_caught_up
        )

    async def offer(self) -> None:
        """Offers once for all that is ready in good time, so that a restart asks the group for the same as before."""
        waiting = {asyncio.create_task(self._prepare(name)) for name in self._orders.names}
        while waiting:
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            _, waiting = await asyncio.wait(waiting, timeout=2)
            self._ownership.offer(self._ready)
        gc.freeze()

    async def tell(self, link: socket.socket) -> None:
        while True:
            self._changed.clear()
            trouble = self._ownership.trouble
            digests = {name: unit.digest for name, unit in self._units.items()}
            reports = [task.report() for task, _ in self._tasks.values()]
            cause = redact(str(trouble)) if trouble else None
            if isinstance(trouble, Fatal):  # kept out of the group, so no task is there to say it
                idle = {name for name, _ in self._ready.values()} - {report.name for report in reports}
                reports += [Report(name, None, "failed", self._started, cause=cause) for name in sorted(idle)]
            word = Word(reports, digests, cause)
            await asyncio.to_thread(link.sendall, msgspec.json.encode(word) + b"\n")
            await asyncio.sleep(0.05)
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1 if self._orders.until_caught_up else 1):
                    await self._changed.wait()

    def nudge(self, nudge: Nudge) -> None:
        self._stale.add(nudge.name)  # if it comes to us later, it must not go back to the file as it was
        for task, _ in self._tasks.values():
            if task.report().name == nudge.name:
                task.nudge(nudge)

    async def leave(self) -> None:
        self._ready.clear()  # so that a rebalance on the way out starts nothing
        await self._stop(list(self._tasks))
        await asyncio.to_thread(self._ownership.leave, _STOP_SECONDS)

    async def _prepare(self, name: str) -> None:
        preparation = Preparation(self._host, name)
        self._start(name, preparation)
        topic = await preparation.topic
        self._ready[topic.name] = name, topic.partitions
        await self._stop([name])

    def _load(self, name: str, afresh: bool) -> Unit:
        if afresh or name in self._stale or name not in self._units:
            self._units[name] = self._deployment.units([name])[name]
            self._stale.discard(name)
        return self._units[name]

    def _on_assignment(self, owned: set[Place]) -> None:
        asyncio.run_coroutine_threadsafe(self._own(owned), self._loop).result()

    async def _own(self, owned: set[Place]) -> None:
        await self._stop([place for place in self._tasks if isinstance(place, tuple) and place not in owned])
        for topic, partition in owned:
            if (topic, partition) not in self._tasks and topic in self._ready:
                name, partitions = self._ready[topic]
                self._start((topic, partition), self._make_task(self._host, name, partition, partitions))

    def _start(self, key: Place | str, task: Task) -> None:
        self._tasks[key] = task, asyncio.create_task(task.run())
        self._changed.set()

    async def _stop(self, keys: list[Place | str]) -> None:
        if stopping := [self._tasks.pop(key)[1] for key in keys if key in self._tasks]:
            for running in stopping:
                running.cancel()
            await asyncio.wait(stopping, timeout=_STOP_SECONDS)
            self._changed.set()


async def _serve(orders: Orders, link: socket.socket, nudges: list[Callable[[Nudge], object]]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with AsyncExitStack() as stack:
        worker = Worker(orders, await _task_maker(orders, stack))
        nudges.append(lambda nudge: loop.call_soon_threadsafe(worker.nudge, nudge))
        for ending in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(ending, stop.set)
        async with asyncio.TaskGroup() as group:
            chores = [group.create_task(worker.offer()), group.create_task(worker.tell(link))]
            await stop.wait()
            for chore in chores:
                chore.cancel()
        await worker.leave()
        os._exit(0)  # a Kafka call that is still waiting in some thread must not keep us


async def _task_maker(orders: Orders, stack: AsyncExitStack) -> MakeTask:
    # Imported here so that a worker pays in memory and start-up only for its own kind.
    if orders.kind == "connector":
        from feedline.runtime.feed import FeedTask

        return lambda host, name, _partition, _partitions: FeedTask(host, name)
    from feedline.processors.app import agents
    from feedline.runtime.processing import PartitionTask

    process = await stack.enter_async_context(agents(orders.names))
    return lambda host, name, partition, partitions: PartitionTask(host, name, partition, partitions, process)


def _listen(link: socket.socket, nudges: list[Callable[[Nudge], object]]) -> None:
    """In a thread of its own, so that we end with the supervisor even if the loop is stuck."""
    with suppress(OSError):
        for line in link.makefile("rb"):
            for deliver in nudges:
                deliver(msgspec.json.decode(line, type=Nudge))
    os._exit(1)


def main() -> None:
    link, orders = socket.socket(fileno=int(sys.argv[1])), msgspec.json.decode(sys.stdin.buffer.read(), type=Orders)
    logs.configure(orders.log_level)
    gc.set_threshold(_GC_THRESHOLD)
    nudges: list[Callable[[Nudge], object]] = []
    threading.Thread(target=_listen, args=(link, nudges), daemon=True).start()
    try:
        uvloop.new_event_loop().run_until_complete(_serve(orders, link, nudges))
    except Exception as error:
        logs.log_failure("worker", error)
    os._exit(1)


if __name__ == "__main__":
    main()
