"""Deals the faults while data flows, then waits for the topics to settle."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass

from tests.chaos import verdict
from tests.chaos.faults import Faults
from tests.chaos.stage import read, staged
from tests.support.waiting import eventually

COMMITS_BETWEEN_FAULTS = 3
PATIENCE = 300
MOST_GROWTH = 32 * 2**20  # of one process, from the middle of an outage to its end


@dataclass
class Result:
    faults: Counter
    commits: int
    audits: dict
    surprises: list
    growth: list  # for each outage, the most that a process grew in its second half
    memory: list  # for each outage, all our processes' bytes at its start and at its end

    @property
    def passed(self):
        flat = all(growth < MOST_GROWTH for growth in self.growth)
        return flat and not self.surprises and all(a.exact and a.delivered for a in self.audits.values())


def deck(kinds, count, dice):
    """Every kind once, if there is room, and the rest in proportion to the weights."""
    weights = {name: weight for name, (weight, *_) in kinds.items()}
    turns = sorted((turn / weight, name) for name, weight in weights.items() for turn in range(count))
    names = [name for _, name in turns[:count]]
    dice.shuffle(names)
    return names


async def campaign(directory, count, seed, *, outage_seconds=30, seconds=float("inf"), say=print):
    """Stops dealing after `seconds`, if it has not finished by then."""
    async with staged(directory, seed) as stage:
        publishing = asyncio.create_task(stage.publish(seed))
        try:
            await eventually(lambda: all(map(_is_working, stage.copies)), PATIENCE)
            await eventually(lambda: read(stage.folder.keys, "news"), PATIENCE)
            faults = Faults(stage, outage_seconds)
            landed, mishaps = await _deal(stage, faults, count, random.Random(seed), time.monotonic() + seconds, say)
        finally:
            publishing.cancel()
        await _settle(stage, say)
        for copy in stage.copies:
            assert await asyncio.to_thread(copy.stop) == 0, copy.log
        whole = [[s for s in outage.values() if len(s) == outage_seconds] for outage in faults.memory]
        return Result(
            landed,
            stage.proxy.commits,
            await read(verdict.audit, stage),
            mishaps + await read(verdict.surprises, stage),
            [max((s[-1] - s[len(s) // 2] for s in outage), default=0) for outage in whole],
            [(sum(s[0] for s in outage), sum(s[-1] for s in outage)) for outage in whole],
        )


def _is_working(copy):
    assert copy.process.poll() is None, copy.log
    return "live" in copy.log


async def _deal(stage, faults, count, dice, deadline, say):
    kinds, landed, mishaps = faults.kinds(), Counter(), []
    waiting, busy, running = deck(kinds, count, dice), set(), set()

    async def strike(name, place, dice):
        try:
            if await kinds[name][2](dice, place[1]):
                landed[name] += 1
                say(f"{time.strftime('%X')} {landed.total()}: {name}")
            else:
                waiting.append(name)
        except Exception as error:  # it fails the campaign, whose topics are still worth comparing
            mishaps.append(f"{name}: {error!r}")
            say(mishaps[-1])
        busy.discard(place)

    def next_free():
        """The first fault whose target is not already under one."""
        for name in waiting:
            target = kinds[name][1]
            places = [(target, number) for number in range(2 if target == "copy" else 1)]
            if free := [place for place in places if not target or place not in busy]:
                return name, dice.choice(free)
        return None

    async with asyncio.TaskGroup() as group:
        while (waiting or running) and time.monotonic() < deadline:
            await asyncio.sleep(dice.uniform(0.1, 0.9))
            enough = stage.proxy.commits + COMMITS_BETWEEN_FAULTS
            await eventually(lambda: stage.proxy.commits >= enough, PATIENCE)  # noqa: B023
            if chosen := next_free():
                waiting.remove(chosen[0])
                busy.add(chosen[1])
                running.add(task := group.create_task(strike(*chosen, random.Random(dice.random()))))
                task.add_done_callback(running.discard)
    return landed, mishaps


async def _settle(stage, say):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        await asyncio.sleep(3)
        audits = await read(verdict.audit, stage)
        if not (behind := {name: len(audit.lost) for name, audit in audits.items() if audit.lost}):
            return
        say(f"still to arrive: {behind}")
