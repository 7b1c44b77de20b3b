"""Finishes a transaction that Kafka committed only in part.

A coordinator that comes back from a crash can commit a transaction on some partitions, while its successor aborts it on
the rest. Aborted records stay in the log. So each transaction ends with a receipt that says where its records lie, and
whoever takes the ledger next writes the aborted ones again.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from confluent_kafka import Message

from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import end_offsets, first_offsets, read_between, read_to_end


class Span(NamedTuple):
    """One transaction's records in one partition. Another writer's may lie between them."""

    topic: str
    partition: int
    first: int
    last: int
    records: int
    checksum: int  # of the last, since a topic that is made anew has the same offsets again


@dataclass
class Receipt:
    own: Span  # the ledger's
    others: set[Span]
    millis: int
    committed: bool  # the receipt itself, and so the ledger's span

    @classmethod
    def of(cls, message: Message, stored: Iterable[Sequence[Any]], *, committed: bool) -> Self:
        spans = {(span[0], span[1]): Span(*span) for span in stored}
        own = spans.pop((message.topic(), message.partition()))
        return cls(own, set(spans.values()), message.timestamp()[1], committed)


@dataclass
class Remainder:
    """What a transaction still owes."""

    records: list[Message] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def recover(self, cluster: Cluster, span: Span) -> None:
        where = cluster, span.topic, {span.partition: range(span.first, span.last + 1)}
        others = {message.offset() for message in read_between(*where)}
        found = [message for message in read_between(*where, committed=False) if message.offset() not in others]
        if len(found) == span.records:
            self.records += found
        else:
            self.give_up(span, "some were deleted" if len(found) < span.records else "another writer's lie among them")

    def give_up(self, span: Span, why: str) -> None:
        self.gaps.append(
            f"Kafka committed only part of a transaction. Its {span.records:,} aborted records, at offsets"
            f" {span.first} to {span.last} of {span.topic}[{span.partition}], cannot be written again: {why}"
        )


def checksum(message: Message) -> int:
    return zlib.crc32(message.value() or b"", zlib.crc32(message.key() or b""))


def remainder(cluster: Cluster, newest_first: Iterable[Receipt]) -> Remainder:
    """Of the last transaction that was committed anywhere. An earlier try at finishing one counts like any other."""
    owed = Remainder()
    for receipt in newest_first:
        committed = set(_visible(cluster, receipt.others, committed=True))
        if receipt.committed or committed:
            # In this order, since a record that compaction takes between the two reads must not look aborted.
            aborted = set(_visible(cluster, receipt.others - committed, committed=False))
            for span in aborted if receipt.committed else [*aborted, receipt.own]:
                owed.recover(cluster, span)
            for span in receipt.others - committed - aborted:
                if _was_cleaned_as_aborted(cluster, span, receipt.millis):
                    owed.give_up(span, "compaction has removed them")
            break
    return owed


def _visible(cluster: Cluster, spans: Collection[Span], *, committed: bool) -> Iterator[Span]:
    """Those whose last record can be read."""
    by_topic = defaultdict[str, dict[int, Span]](dict)
    for span in spans:
        by_topic[span.topic][span.partition] = span
    for name, by_partition in by_topic.items():
        count = topic.partitions if (topic := _describe(cluster, name)) else 0
        lasts = {number: range(span.last, span.last + 1) for number, span in by_partition.items() if number < count}
        for message in read_between(cluster, name, lasts, committed=committed):
            if checksum(message) == (span := by_partition[message.partition() or 0]).checksum:
                yield span


def _was_cleaned_as_aborted(cluster: Cluster, span: Span, millis: int) -> bool:
    """A committed record leaves a table only for a later one, or as a deletion that has had its time."""
    topic = _describe(cluster, span.topic)
    if not (topic and topic.is_table and span.partition < topic.partitions):
        return False
    first, end = (ask(cluster, span.topic, [span.partition])[span.partition] for ask in (first_offsets, end_offsets))
    if time.time() * 1000 - millis >= int(topic.config["delete.retention.ms"]) or not first <= span.last < end:
        return False
    with closing(read_to_end(cluster, span.topic, {span.partition: span.first})) as later:
        return next(later, None) is None


def _describe(cluster: Cluster, name: str) -> topics.Topic | None:
    with suppress(Fatal):  # a former output may be closed to us, and a present one stops the task before it commits
        return topics.describe(cluster, name)
    return None
