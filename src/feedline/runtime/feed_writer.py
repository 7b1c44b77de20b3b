"""A connector's side of Kafka: its topics and schemas, and its entries as records."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import cast

import msgspec
from confluent_kafka import murmur2

from feedline.config.unit import Unit
from feedline.connectors.contract import Connector, DeadLetter, Entry, Position, Record
from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.dead_letters import DeadLetters, Letter
from feedline.kafka.ledger import BINDINGS, FEED_OUTPUT, RELOADING, RESET, Ledger
from feedline.kafka.reading import end_offsets
from feedline.kafka.topics import Topic
from feedline.kafka.writer import Work, Writer, size_limit, too_large
from feedline.records.encoder import Encoder

_SWEEP = 50_000
# Whole names only: routing_key=eu and routing_key=us are two sources.
_CREDENTIAL = re.compile(
    r"&((x-)?(api|app|access|auth|client|subscription)?[_-]?(key|token|secret)|password|signature|auth|jwt)=[^&\s]*",
    re.IGNORECASE,
)


def feed_ledger(cluster: Cluster, name: str) -> Ledger:
    return Ledger(cluster, name, cluster.names.offsets(name))


def own_keys(position: Position) -> Position:
    """The connector's part of a position."""
    return {key: value for key, value in position.items() if not key.startswith("_")}


def source_identity(connector: Connector) -> str:
    """A new key in a URL's query does not make it another source."""
    return _digest(_CREDENTIAL.sub("", connector.source().replace("?", "&")))


class FeedWriter:
    """Made once the ledger is taken."""

    def __init__(self, ledger: Ledger, unit: Unit, now: datetime, misfits: Counter[str] | None = None) -> None:
        cluster, self.connector = ledger.cluster, cast(Connector, unit.settings)
        self.ledger = ledger
        self.topics: dict[str, Topic] = {}
        self._encoders: dict[str, Encoder] = {}
        identities = {"the source": source_identity(self.connector)}
        for name, output in self.connector.outputs().items():
            short = unit.outputs[name]
            schema, full = output.type.schema(output.ids or short), cluster.names.topic(short)
            schema_id = cluster.registry.evolve(full, schema)  # first, so that a processor finds it with the topic
            topic = topics.ensure(cluster, topics.data_spec(full, self.connector.topic, table=output.table))
            self.topics[name] = topic
            self._encoders[name] = Encoder(output.type, schema_id, misfits)
            identities[f"{FEED_OUTPUT} {name}".strip()] = topic.id
            identities[f"the registry's id for schema {_digest(repr(schema))}"] = str(schema_id)
        letters = DeadLetters(cluster, unit.name, self.connector.dead_letter_retention)
        self.writer = Writer(ledger, letters, self.topics.values())
        changes = {} if BINDINGS in ledger.position else self._beginning(now)
        # With more partitions, a tombstone would no longer reach the value that it deletes.
        changes |= self.writer.fix({table: {"the partition count": table.partitions} for table in self.tables})
        if changes := changes | self.writer.bind(identities):
            ledger.commit(changes)

    @property
    def tables(self) -> list[Topic]:
        return [topic for topic in self.topics.values() if topic.is_table]

    def add(self, work: Work, entries: Iterable[Entry]) -> int:
        """Encodes entries into `work`, and returns how many bytes that took."""
        entries, records, routes, size, written = list(entries), work.records, {}, 0, 0
        items = [entry for entry in entries if isinstance(entry, Record)]
        for output in {item.output for item in items}:
            topic, own = self.topics[output], [item for item in items if item.output == output and item.raw is not None]
            values = self._encoders[output].encode([item.item for item in own], [item.raw or b"" for item in own])
            routes[output] = topic.name, topic.partitions, size_limit(topic), iter(values)
        for entry in entries:
            if isinstance(entry, Record):
                name, partitions, limit, encoded = routes[entry.output]
                key, value = entry.key.encode(), None if entry.raw is None else next(encoded)
                length = len(key) + len(value or b"")
                size += length + 200
                if length <= limit:
                    records.append((name, value, key, murmur2(key, partitions)))
                    written += 1
                    continue
                entry = DeadLetter(too_large(length, self.topics[entry.output]), entry.raw or key, entry.output)
            if isinstance(entry, DeadLetter):
                self.writer.reject(work, Letter(self.ledger.name, 0, entry.output, entry.reason, entry.payload))
                size += len(entry.payload) + 200
            else:
                work.gaps.append(entry.reason)
        work.written += written
        return size

    @property
    def reloading(self) -> bool:
        return RELOADING in self.ledger.position

    def finish_reload(self) -> None:
        """Deletes the keys that the load since a reset did not write again: the provider no longer has them."""
        for name, ends in self.ledger.position[RELOADING].items():
            if topic := self.topics.get(name):
                stale = set()
                for message in topics.read_whole(self.ledger.cluster, topic):
                    place = message.key(), message.partition() or 0
                    if message.value() is not None and (message.offset() or 0) < ends.get(str(place[1]), 0):
                        stale.add(place)
                    else:
                        stale.discard(place)
                deletions = [(topic.name, None, key, partition) for key, partition in stale]
                for start in range(0, len(deletions), _SWEEP):
                    self.ledger.commit({}, deletions[start : start + _SWEEP])
        self.ledger.commit({RELOADING: None})

    def _beginning(self, now: datetime) -> Position:
        cluster, name = self.ledger.cluster, self.ledger.name
        ends = {output: end_offsets(cluster, t.name, range(t.partitions)) for output, t in self.topics.items()}
        used = [output for output in ends if any(ends[output].values())]
        if used and not self.ledger.position.get(RESET):
            raise Fatal(
                f"{self.topics[used[0]].name} has records, but {name} has no position, so it would repeat them."
                f" Run `feedline offsets set {name} …` or `feedline offsets reset {name}`, or change topic.name"
            )
        outputs = self.connector.outputs()
        tables = {
            o: {str(p): end for p, end in ends[o].items()} for o in used if outputs[o].table and outputs[o].complete
        }
        begun: Position = msgspec.json.decode(msgspec.json.encode(self.connector.begin(now)))  # as a restart finds it
        return begun | {RESET: None, RELOADING: tables or None}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
