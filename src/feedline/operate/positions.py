"""The commands that read or edit positions: offsets, gaps, pause and resume."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from feedline.config.deployment import Deployment
from feedline.config.unit import Unit
from feedline.errors import ConfigError, Fatal
from feedline.kafka import topics
from feedline.kafka.ledger import GAPS, PAUSED, Ledger
from feedline.operate import ledgers
from feedline.operate.feed_offsets import FeedOffsets
from feedline.operate.processor_offsets import ProcessorOffsets
from feedline.runtime.board import nudge

log = logging.getLogger("feedline.positions")

Line = dict[str, Any]
Offsets = FeedOffsets | ProcessorOffsets


class Positions:
    """Of the units that these names give, or of all. No secret is needed."""

    def __init__(self, deployment: Deployment, names: Sequence[str]) -> None:
        self._deployment = deployment
        self.units = list(deployment.units(names, secrets=False).values())
        self.cluster = deployment.cluster()

    def show(self) -> Iterator[Line]:
        for unit, found in self._read():
            offsets = self._offsets(unit)
            for ledger in found:
                paused = bool(ledger.position.get(PAUSED))
                yield ledgers.label(unit, ledger) | {"paused": paused, "position": offsets.show(ledger.position)}
            if not found:
                yield {"name": unit.name, "paused": False, "position": None}

    def set(self, to: Mapping[str, str]) -> list[Line]:
        """Every part accepts the change before any is moved. Returns each position before and after."""
        now, offsets = datetime.now(UTC), {unit.name: self._offsets(unit) for unit in self.units}
        ledgers.each(lambda unit: offsets[unit.name].check(to, now), self.units)

        def move(unit: Unit, ledger: Ledger) -> Line:
            own = offsets[unit.name]
            was = own.show(dict(ledger.position))
            ledger.commit(own.moved(ledger, to, now))
            return ledgers.label(unit, ledger) | {"was": was, "position": own.show(ledger.position)}

        return self._edit(self.units, lambda unit: self._remake(unit, offsets[unit.name]), move)

    def reset_cost(self) -> list[str]:
        return [f"{unit.name}: {self._offsets(unit).reset_cost()}" for unit in self.units]

    def reset(self) -> None:
        offsets = {unit.name: self._offsets(unit) for unit in self.units}
        self._edit(
            self.units,
            lambda unit: self._remake(unit, offsets[unit.name]),
            lambda unit, ledger: ledger.commit(offsets[unit.name].reset(ledger)),
            discards=True,
        )

    def gaps(self) -> Iterator[Line]:
        for unit, found in self._read():
            for ledger in found:
                gaps = ledger.position.get(GAPS, {"count": 0, "latest": []})
                if gaps["count"] > len(gaps["latest"]):
                    log.warning("%s has had %d gaps; only the latest are kept", unit.name, gaps["count"])
                yield from (ledgers.label(unit, ledger) | gap for gap in gaps["latest"])

    def clear_gaps(self) -> int:
        def clear(_: Unit, ledger: Ledger) -> int:
            count: int = ledger.position.get(GAPS, {}).get("count", 0)
            ledger.commit({GAPS: None})
            return count

        return sum(self._edit(self._having(GAPS), self._existing, clear))

    def pause(self) -> None:
        self._edit(self.units, self._pausable, lambda _, ledger: ledger.commit({PAUSED: True}))

    def resume(self) -> None:
        """The nudge also has a failed unit read its file afresh, and try again at once."""
        paused = self._having(PAUSED)
        self._edit(paused, self._existing, lambda _, ledger: ledger.commit({PAUSED: None}))
        ledgers.each(lambda unit: nudge(self.cluster, unit.name), [unit for unit in self.units if unit not in paused])

    def _edit(
        self,
        units: Sequence[Unit],
        find: Callable[[Unit], list[Ledger]],
        change: Callable[[Unit, Ledger], Any],
        *,
        discards: bool = False,
    ) -> list[Any]:
        def edit(unit: Unit) -> list[Any]:
            with ledgers.holding(self.cluster, unit.name):
                return ledgers.each(partial(ledgers.edit, change=partial(change, unit), discards=discards), find(unit))

        return [result for results in ledgers.each(edit, units) for result in results]

    def _read(self) -> Iterator[tuple[Unit, list[Ledger]]]:
        found = ledgers.each(lambda unit: ledgers.read(self.cluster, unit.name, unit.kind), self.units)
        return zip(self.units, found, strict=True)

    def _having(self, key: str) -> list[Unit]:
        return [unit for unit, found in self._read() if any(key in ledger.position for ledger in found)]

    def _existing(self, unit: Unit) -> list[Ledger]:
        return ledgers.existing(self.cluster, unit.name, unit.kind)

    def _pausable(self, unit: Unit) -> list[Ledger]:
        if ledgers.lost_state(self.cluster, unit):
            raise Fatal(f"{unit.name} has lost its state, and will not run until `feedline offsets reset {unit.name}`")
        return self._existing(unit) or self._offsets(unit).make_ledgers()

    def _remake(self, unit: Unit, offsets: Offsets) -> list[Ledger]:
        """New partitions of a paused processor are paused too."""
        before, after = self._existing(unit), offsets.make_ledgers()
        if before and len(after) > len(before):
            before[0].read()
            for ledger in after[len(before) :] if before[0].position.get(PAUSED) else ():
                ledgers.edit(ledger, lambda new: new.commit({PAUSED: True}))
        return after

    def _offsets(self, unit: Unit) -> Offsets:
        if unit.kind == "connector":
            return FeedOffsets(self.cluster, unit)
        return ProcessorOffsets(self.cluster, unit, max(map(self._partitions, unit.inputs)))

    def _partitions(self, short: str, readers: tuple[str, ...] = ()) -> int:
        """Of a topic, or of the one that this folder is going to make."""
        if topic := topics.describe(self.cluster, self.cluster.names.topic(short)):
            return topic.partitions
        if short in readers or not (writer := self._writers.get(short)):
            return 1
        inputs = (self._partitions(source, (*readers, short)) for source in writer.inputs)
        return writer.settings.topic.partitions or max(inputs, default=1)

    @cached_property
    def _writers(self) -> dict[str, Unit]:
        with suppress(ConfigError):
            return {t: unit for unit in self._deployment.units(secrets=False).values() for t in unit.outputs.values()}
        return {}
