"""Each fault does its harm, undoes it, and returns whether it found anything to harm."""

import asyncio
import signal
from asyncio import sleep, to_thread
from collections import defaultdict
from contextlib import suppress
from functools import partial

import psutil

from feedline.kafka.cluster import TIMEOUT
from tests.chaos.stage import read
from tests.support.waiting import eventually

SESSION_SECONDS = 6
WRITTEN_THROUGHOUT = "databank", "terminal.headlines", "imin.slots", "everything", "news"
SHORT, LONG = (0.2, 3), (TIMEOUT + 1, TIMEOUT + 4)  # within the group's session, and past a transaction's timeout


class Faults:
    def __init__(self, stage, outage_seconds):
        self._stage, self._outage_seconds = stage, outage_seconds
        self.memory = []
        """For each time that all of Kafka was away: samples of each of our processes' resident bytes."""

    def kinds(self):
        """By name: its weight, what it needs to itself (if anything), and the fault."""
        return {
            "commit request dropped": (50, None, partial(self._spoil_commit, "drop request")),
            "commit answer dropped": (54, None, partial(self._spoil_commit, "drop answer")),
            "commit delayed into the next transaction": (60, None, partial(self._spoil_commit, "hold")),
            "commit split between its partitions": (60, None, self._split_commit),
            "provider disturbed": (56, None, self._disturb),
            "provider answers with errors": (40, None, self._fail_requests),
            "worker killed": (50, "copy", self._kill_worker),
            "worker frozen briefly": (44, "copy", partial(self._freeze, SHORT, False)),
            "worker frozen past the timeouts": (10, "copy", partial(self._freeze, LONG, False)),
            "copy frozen briefly": (24, "copy", partial(self._freeze, SHORT, True)),
            "copy frozen past the timeouts": (8, "copy", partial(self._freeze, LONG, True)),
            "copy killed": (14, "copy", partial(self._restart, "kill")),
            "copy stopped cleanly": (8, "copy", partial(self._restart, "stop")),
            "partition leader killed": (5, "kafka", self._kill_leader),
            "transaction coordinator killed": (5, "kafka", self._kill_coordinator),
            "broker left dead": (4, "kafka", self._leave_broker_dead),
            "all of Kafka killed": (2, "kafka", self._kill_kafka),
            "registry killed": (6, "registry", self._kill_registry),
        }

    async def _spoil_commit(self, action, dice, _):
        if not await _springs(trap := self._stage.proxy.trap(action)):
            return False
        if action == "hold":
            await asyncio.wait([asyncio.wrap_future(trap.wrote_again)], timeout=5)
            trap.release.set_result(None)
        return True

    async def _split_commit(self, dice, _):
        def some(places):
            return dice.sample(places, dice.randrange(1, len(places))) if len(places) > 1 else []

        trap = self._stage.proxy.trap("split", some)
        return await _springs(trap) and await asyncio.wrap_future(trap.delivered)

    async def _disturb(self, dice, _):
        # Feed.fm's disturbance expires access pairs, which are not in use here.
        self._stage.providers[dice.choice(["databank", "imin", "terminal", "ft"])].disturb()
        return True

    async def _fail_requests(self, dice, _):
        provider = dice.choice(list(self._stage.providers.values()))
        provider.next_faults.extend(dice.choices(["429", "500", "503", "html"], [1, 3, 3, 3], k=dice.randint(1, 2)))
        provider.relay.drop_all()
        return True

    async def _kill_worker(self, dice, copy):
        workers = self._stage.copies[copy].workers
        return bool(workers) and _signal([dice.choice(workers)], signal.SIGKILL)

    async def _freeze(self, seconds, whole, dice, copy):
        copy = self._stage.copies[copy]
        if not (workers := copy.workers):
            return False
        processes = [copy.process, *workers] if whole else [dice.choice(workers)]
        try:
            landed = _signal(processes, signal.SIGSTOP)
            await sleep(dice.uniform(*seconds))
        finally:
            _signal(processes, signal.SIGCONT)
        return landed

    async def _restart(self, how, dice, copy):
        ending = self._stage.copies[copy]
        while not ending.workers:
            assert ending.process.poll() is None, ending.log
            await sleep(0.1)
        status = await to_thread(getattr(ending, how))
        assert not status, ending.log
        await sleep(dice.choice([0, 0, SESSION_SECONDS + 2]))
        self._stage.copies[copy] = self._stage.folder.start()
        return True

    async def _kill_leader(self, dice, _):
        topics = (await to_thread(self._stage.brokers.metadata)).topics
        topic = dice.choice(["databank", "_feedline.offsets.databank", "everything", "_feedline.state.news"])
        return await self._kill_broker(topics[self._stage.folder.prefix + topic].partitions[0].leader)

    async def _kill_coordinator(self, dice, _):
        """The broker that the latest commit was sent to."""
        _, port = self._stage.proxy.last_commit
        nodes = self._stage.brokers.nodes
        return await self._kill_broker(next(n for n in nodes if nodes[n].bootstrap_servers.endswith(f":{port}")))

    async def _kill_broker(self, node):
        if node not in self._stage.brokers.nodes:
            return False
        await to_thread(self._stage.brokers.kill, node)
        await self._revive_kafka()
        return True

    async def _leave_broker_dead(self, dice, _):
        """It returns only once every kind of task has written without it."""
        brokers, folder = self._stage.brokers, self._stage.folder
        await to_thread(brokers.kill, dice.choice(list(brokers.nodes)))
        try:
            await sleep(self._outage_seconds)
            before = {topic: await read(folder.keys, topic) for topic in WRITTEN_THROUGHOUT}

            async def have_all_grown():
                return all([len(await read(folder.keys, topic)) > len(keys) for topic, keys in before.items()])

            await eventually(have_all_grown, 120)
        finally:
            await self._revive_kafka()
        return True

    async def _kill_kafka(self, dice, _):
        await to_thread(self._stage.brokers.kill)
        self.memory.append(samples := defaultdict(list))
        for _ in range(self._outage_seconds):
            for copy in self._stage.copies:
                with suppress(psutil.NoSuchProcess):
                    for process in [copy.process, *copy.workers]:
                        samples[process.pid].append(process.memory_info().rss)
            await sleep(1)
        await self._revive_kafka()
        return True

    async def _revive_kafka(self):
        await to_thread(self._stage.brokers.revive)
        await to_thread(self._stage.brokers.await_in_sync)

    async def _kill_registry(self, dice, _):
        registry = self._stage.registry
        await to_thread(registry.kill)
        await sleep(dice.uniform(*SHORT))
        await to_thread(registry.start)
        await to_thread(registry.wait_ready)
        return True


async def _springs(trap):
    await asyncio.wait([asyncio.wrap_future(trap.sprung)], timeout=30)
    return not trap.sprung.cancel()


def _signal(processes, number):
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached
