"""`feedline remove`. It goes by the ledgers in Kafka, so it also works once the file, or a feed of it, is gone."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from confluent_kafka import KafkaError, TopicCollection

from feedline.config.deployment import Deployment
from feedline.config.unit import Unit
from feedline.errors import ConfigError
from feedline.kafka import topics
from feedline.kafka.cluster import TIMEOUT
from feedline.kafka.ledger import BINDINGS, FEED_OUTPUT, FORMAT_KEY, PAUSED, PROCESSOR_OUTPUT, RESET, Ledger
from feedline.operate import ledgers
from feedline.operate.backlog import write_off
from feedline.processors.ledger import LAYOUT, StateLedger
from feedline.runtime.board import is_alive, read_copies

_GONE = [KafkaError.UNKNOWN_TOPIC_OR_PART]


class Removal:
    def __init__(self, deployment: Deployment, name: str) -> None:
        self._deployment, self._name = deployment, name
        self._cluster = cluster = deployment.cluster()
        with cluster.errors("listing topics"):
            listed = cluster.admin.list_topics(timeout=TIMEOUT).topics
        self._all = sorted(topic for topic in listed if topic.startswith(cluster.names.prefix))
        self._ledgers = [one for found in self._find(name) for one in ledgers.read(cluster, *found)]
        try:
            self._units = list(deployment.units([name], secrets=False).values())
        except ConfigError:
            if not self._ledgers or any(map(_is_unbound, self._ledgers)):
                raise
            self._units = []
        self._others: list[Unit] = []
        with suppress(ConfigError):
            self._others = [unit for unit in deployment.units(secrets=False).values() if not _within(unit.name, name)]
        self._data = self._own_topics()
        self._shares_letters = any(not _within(other, name) for other, _ in self._find(name.partition(".")[0]))

    def cost(self) -> Iterator[str]:
        full = self._cluster.names.topic
        yield f"{self._name}: its position and dead letters are deleted for good."
        yield from (f"The topic {topic} is deleted for good, with its schemas." for topic in self._data)
        for topic in (full(short) for unit in self._units for short in unit.outputs.values()):
            if topic in self._all and topic not in self._data:
                yield f"The topic {topic} stays: no position shows that it is {self._name}'s alone."
        for unit in self._others:
            if any(full(short) in self._data for short in unit.inputs):
                yield f"{unit.name} loses its input. What it has written stays until `feedline remove {unit.name}`."
        if self._shares_letters:
            yield "Dead letters share a topic with the file's other feeds, and leave the disk only as they expire."

    def carry_out(self) -> str:
        """Returns what is left to do. The ledgers go last, so that a removal which is cut short can be run again."""
        cluster, name = self._cluster, self._name
        running = {unit for copy in read_copies(cluster) if is_alive(copy, time.time()) for unit in copy.units}
        with ExitStack() as holds:
            for unit in {ledger.name for ledger in self._ledgers}:
                holds.enter_context(ledgers.holding(cluster, unit))
            ledgers.each(lambda ledger: ledgers.edit(ledger, _pause, discards=True), self._ledgers)
            for topic in self._data + ([] if self._shares_letters else [cluster.names.dead_letters(name)]):
                cluster.registry.forget(topic)
                topics.delete(cluster, topic)
            # A live copy would make a deleted ledger again, and start the feed over.
            kept = [ledger for ledger in self._ledgers if ledger.name in running]
            ledgers.each(lambda ledger: ledgers.edit(ledger, _empty), kept)
            for topic in {ledger.topic for ledger in self._ledgers if ledger.name not in running}:
                topics.delete(cluster, topic)
        where = self._units[0].path if self._units else "its file"
        undo = f"Take {name.partition('.')[2]} out of {where}" if "." in name else f"Delete {where}"
        if kept:
            return (
                f"A running copy still has {name}, so an empty, paused position is left. {undo} on every copy,"
                f" restart them, and run `feedline remove {name}` again."
            )
        return f"{undo}, or the next `feedline run` starts it anew." if self._units else ""

    def _find(self, name: str) -> list[tuple[str, str]]:
        """The name and kind of each unit that has a ledger."""
        stems = {"connector": self._cluster.names.offsets(""), "processor": self._cluster.names.state("")}
        named = [(t.removeprefix(stem), kind) for kind, stem in stems.items() for t in self._all if t.startswith(stem)]
        return [(unit, kind) for unit, kind in named if _within(unit, name)]

    def _own_topics(self) -> list[str]:
        """Those that a ledger is bound to as outputs. A name in a file is no proof: it may be somebody else's."""
        cluster = self._cluster
        bindings = [item for ledger in self._ledgers for item in ledger.position.get(BINDINGS, {}).items()]
        own = self._named({identity for what, identity in bindings if what.startswith((FEED_OUTPUT, PROCESSOR_OUTPUT))})
        unbound = {ledger.name for ledger in self._ledgers if _is_unbound(ledger)}
        own |= self._full(short for unit in self._units if unit.name in unbound for short in unit.outputs.values())
        own -= self._full(short for unit in self._units for short in unit.inputs)
        own -= self._full(short for unit in self._others for short in unit.outputs.values())
        for copy in read_copies(cluster):
            others = (unit for name, unit in copy.units.items() if not _within(name, self._name))
            own -= self._full(short for unit in others for short in unit.outputs if is_alive(copy, time.time()))
        return [topic for topic in self._all if topic in own]

    def _named(self, ids: set[str]) -> set[str]:
        if not ids:
            return set()
        with self._cluster.errors("describing topics"):
            asked = self._cluster.admin.describe_topics(TopicCollection(self._all), request_timeout=TIMEOUT)
            found = [call.result() for call in asked.values() if not self._cluster.refusal(call, among=_GONE)]
        return {topic.name for topic in found if str(topic.topic_id) in ids}

    def _full(self, shorts: Iterable[str]) -> set[str]:
        return set(map(self._cluster.names.topic, shorts))


def _within(unit: str, name: str) -> bool:
    return name in (unit, unit.partition(".")[0])


def _is_unbound(ledger: Ledger) -> bool:
    """An operator has told it to take on whatever its file names, and it has not run since."""
    return ledger.position.get(BINDINGS) == {} or RESET in ledger.position


def _pause(ledger: Ledger) -> None:
    ledger.commit({PAUSED: True})


def _empty(ledger: Ledger) -> None:
    state = {LAYOUT: None} if isinstance(ledger, StateLedger) else {}
    ledger.commit(
        dict.fromkeys(ledger.position.keys() - {FORMAT_KEY, PAUSED}) | state | write_off(ledger, lambda _: True)
    )
