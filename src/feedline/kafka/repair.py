"""Finds the rest of a transaction that Kafka committed only in part.

A coordinator that comes back from a crash can commit a transaction on some partitions, while its successor aborts it on
the rest. Aborted records stay in the log, so whoever takes the ledger next can write them again.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from confluent_kafka import Message

from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import end_offsets, first_offsets, offsets_at, read_between, read_to_end
from feedline.kafka.receipts import Receipt, Span, checksum

_SPLIT = "Kafka committed only part of a transaction"


@dataclass
class Found:
    """A receipt in a ledger."""

    receipt: Receipt
    message: Message
    committed: bool


@dataclass
class Remainder:
    """What a transaction still owes."""

    records: list[Message] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def remainder(cluster: Cluster, newest_first: Iterable[Found]) -> Remainder:
    """Of the last transaction that was committed anywhere. An earlier try at finishing one counts like any other."""
    for found in newest_first:
        committed = set(_visible(cluster, found.receipt.spans, committed=True))
        if found.committed or committed:
            return _remainder(cluster, found, [span for span in found.receipt.spans if span not in committed])
    return Remainder()


def unaccounted(cluster: Cluster, spans: Collection[Span], millis: int) -> Iterator[str]:
    """Gap notices for committed records that came after these spans, which one writer alone wrote at that time."""
    for name, by_partition in _by_topic(spans).items():
        if topic := topics.describe(cluster, name):
            starts = offsets_at(cluster, name, range(topic.partitions), millis + 1)
            starts |= {number: span.last + 1 for number, span in by_partition.items() if number in starts}
            if newer := sum(1 for _ in read_to_end(cluster, name, starts)):
                yield f"{_SPLIT}, and its position is gone. The last {newer:,} records of {name} may be written again"


def _remainder(cluster: Cluster, found: Found, uncommitted: list[Span]) -> Remainder:
    own = [] if found.committed else _own_records(cluster, found)
    if not found.committed and len(own) < found.receipt.own:  # the old position will bring all of it again
        return Remainder(gaps=[f"{_SPLIT}, and its position is gone. The committed records may be written again"])
    owed = Remainder(own)
    # Only now, since a record that compaction takes between the two reads must not look aborted.
    aborted = set(_visible(cluster, uncommitted, committed=False))
    for span in uncommitted:
        records = _aborted_records(cluster, span) if span in aborted else []
        if len(records) == span.records:
            owed.records += records
        elif span in aborted or _was_cleaned_as_aborted(cluster, span, found.message.timestamp()[1]):
            owed.gaps.append(
                f"{_SPLIT}. Its {span.records:,} aborted records, at offsets {span.first} to {span.last} of"
                f" {span.topic}[{span.partition}], are gone or cannot be told from another writer's"
            )
    return owed


def _own_records(cluster: Cluster, found: Found) -> list[Message]:
    first, partition = (found.message.offset() or 0) - found.receipt.back, found.message.partition() or 0
    offsets = {partition: range(first, first + found.receipt.own)}
    return list(read_between(cluster, found.message.topic() or "", offsets, committed=False))


def _aborted_records(cluster: Cluster, span: Span) -> list[Message]:
    where = cluster, span.topic, {span.partition: range(span.first, span.last + 1)}
    others = {message.offset() for message in read_between(*where)}
    aborted = [message for message in read_between(*where, committed=False) if message.offset() not in others]
    if len(span.checksums) < span.records:
        return aborted
    ours: list[Message] = []
    for message in aborted:
        if span.checksums[len(ours) : len(ours) + 1] == (checksum(message.key(), message.value()),):
            ours.append(message)
    return ours


def _visible(cluster: Cluster, spans: Collection[Span], *, committed: bool) -> Iterator[Span]:
    """Those whose last record can be read. The offset alone is not enough: a topic may be made anew."""
    for name, by_partition in _by_topic(spans).items():
        count = topic.partitions if (topic := topics.describe(cluster, name)) else 0
        lasts = {number: range(span.last, span.last + 1) for number, span in by_partition.items() if number < count}
        for message in read_between(cluster, name, lasts, committed=committed):
            span = by_partition[message.partition() or 0]
            if checksum(message.key(), message.value()) == span.checksums[-1]:
                yield span


def _was_cleaned_as_aborted(cluster: Cluster, span: Span, millis: int) -> bool:
    """A committed record leaves a table only for a later one of its key, or as a deletion that has had its time."""
    topic = topics.describe(cluster, span.topic)
    if not (topic and topic.is_table and span.partition < topic.partitions):
        return False
    first, end = (ask(cluster, span.topic, [span.partition])[span.partition] for ask in (first_offsets, end_offsets))
    if time.time() * 1000 - millis >= int(topic.config["delete.retention.ms"]) or not first <= span.last < end:
        return False
    with closing(read_to_end(cluster, span.topic, {span.partition: span.last})) as later:
        return not any(checksum(message.key()) == span.last_key for message in later)


def _by_topic(spans: Iterable[Span]) -> dict[str, dict[int, Span]]:
    by_topic = defaultdict[str, dict[int, Span]](dict)
    for span in spans:
        by_topic[span.topic][span.partition] = span
    return by_topic
