"""Reads records, and the offsets of partitions."""

import sys
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from feedline.errors import Retry
from feedline.kafka.cluster import TIMEOUT, Cluster

_BATCH = 10_000
_PATIENCE = 3 * TIMEOUT  # a dead writer's transaction holds readers up until it times out


def first_offsets(cluster: Cluster, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    return _offsets(cluster, topic, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]


def end_offsets(cluster: Cluster, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """The true ends. A committed reader's own idea of the end stops at any open transaction."""
    return _offsets(cluster, topic, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]


def unsettled(cluster: Cluster, topic: str, partitions: Iterable[int]) -> list[int]:
    """Those in which a transaction is open."""
    ends = end_offsets(cluster, topic, partitions)
    stable = _offsets(cluster, topic, ends, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)  # type: ignore[no-untyped-call]
    return [partition for partition, end in ends.items() if stable[partition] < end]


def offsets_at(cluster: Cluster, topic: str, partitions: Iterable[int], millis: int) -> dict[int, int]:
    """Of the first records at or after a time, or the ends."""
    ends = end_offsets(cluster, topic, partitions)
    found = _offsets(cluster, topic, ends, OffsetSpec.for_timestamp(millis))
    return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}


def _offsets(
    cluster: Cluster,
    topic: str,
    partitions: Iterable[int],
    spec: OffsetSpec,
    level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
) -> dict[int, int]:
    wanted = {TopicPartition(topic, partition): spec for partition in partitions}

    def ask() -> dict[int, int]:
        asked = cluster.admin.list_offsets(wanted, isolation_level=level, request_timeout=TIMEOUT)
        found = {where.partition: cluster.result(answer).offset for where, answer in asked.items()}
        # If a leader's connection drops, librdkafka reports no error. Taken for an end, this would hide a position.
        if OFFSET_INVALID in found.values():
            raise KafkaException(KafkaError(KafkaError._TRANSPORT))
        return found

    with cluster.errors(f"finding offsets in {topic}"):
        try:
            return ask()
        except KafkaException as failure:
            if failure.args[0].code() in (KafkaError._TIMED_OUT, KafkaError._AUTHENTICATION):
                raise
            cluster.admin.list_topics(topic, TIMEOUT)  # only this refreshes the client's partitions and leaders
            return ask()


def poll(consumer: Consumer, timeout: float, most: int = _BATCH) -> list[Message]:
    """Whatever has arrived, as soon as anything has."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most - 1, 0)]


def read_to_end(cluster: Cluster, topic: str, starts: Mapping[int, int]) -> Generator[Message]:
    """Each record of these partitions, from its start (or its first), until all that was written by now is read."""
    return read_between(cluster, topic, {partition: range(start, sys.maxsize) for partition, start in starts.items()})


def read_between(
    cluster: Cluster, topic: str, offsets: Mapping[int, range], *, committed: bool = True
) -> Generator[Message]:
    """What each partition now holds at these offsets. Unless `committed`, that includes aborted records."""
    if not any(offsets.values()):
        return
    ends = {p: min(end, offsets[p].stop) for p, end in end_offsets(cluster, topic, offsets).items()}
    if not (ends := {p: end for p, end in ends.items() if end > offsets[p].start}):
        return
    starts = {p: max(first, offsets[p].start) for p, first in first_offsets(cluster, topic, ends).items()}
    properties = {"enable.partition.eof": True, "fetch.wait.max.ms": 5}
    isolation = {} if committed else {"isolation.level": "read_uncommitted"}
    with cluster.errors(f"reading {topic}"), closing(cluster.consumer(properties | isolation)) as consumer:
        consumer.assign([TopicPartition(topic, partition, start) for partition, start in starts.items()])
        deadline = time.monotonic() + _PATIENCE
        while ends:
            for message in poll(consumer, 0.2):
                error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if partition in ends and offset >= ends[partition]:
                    del ends[partition]
                elif partition in ends and not error:
                    yield message
                    deadline = time.monotonic() + _PATIENCE
                    if offset + 1 == ends[partition]:  # what follows may wait behind an open transaction
                        del ends[partition]
            if time.monotonic() > deadline:
                raise Retry(
                    f"Kafka sent nothing more of {topic} for {_PATIENCE:.0f} s; check that it is up, and that"
                    " `kafka-transactions.sh find-hanging` finds nothing"
                )
