"""A producer that is used only for as long as nothing has gone wrong with it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from feedline.errors import Retry
from feedline.kafka.cluster import TIMEOUT, Cluster
from feedline.kafka.reading import unsettled
from feedline.kafka.topics import Topic

Outgoing = tuple[Any, ...]
"""The arguments of Producer.produce: topic, value, key, partition and, if wanted, None, None, timestamp, headers."""

Place = tuple[str, int]
"""A topic and a partition."""

Groups = Mapping[Place, list[Outgoing]]


class Transactions:
    """After any error, close it and make another. A producer that aborts and carries on can commit a duplicate."""

    def __init__(self, cluster: Cluster, transactional_id: str) -> None:
        self._cluster = cluster
        self._id = transactional_id
        self._begun = self._coordinator_lost = False
        self._next: dict[Place, int] = {}  # the offset after our last commit marker
        self._shared: set[Place] = set()  # where somebody else has written too
        properties = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": int(TIMEOUT * 1000),  # how long a dead writer holds readers up
            "linger.ms": 500,  # a commit sends at once, so this only keeps batches full
            "retry.backoff.ms": 1,
            "retry.backoff.max.ms": 200,
        }
        self._producer = cluster.producer(properties, self._watch)

    def fence(self, topic: str) -> None:
        """Takes the transactional id. Whoever had it can commit no more, and their last transaction is settled."""
        # With no broker connected, librdkafka waits half a second to look for the coordinator.
        self.learn(topic)  # finds the brokers
        self.learn(topic)  # connects to one
        with self._cluster.errors(f"taking the transactional id {self._id}"):
            self._producer.init_transactions(TIMEOUT)

    def learn(self, topic: str) -> None:
        """Fetches a topic's metadata now, which spares its first commit a wait."""
        with self._cluster.errors(f"describing the topic {topic}"):
            self._producer.list_topics(topic, TIMEOUT)

    def foresee(self, groups: Groups) -> dict[Place, range] | None:
        """The offsets that `write` will give these records, if their partitions have had no other writer so far."""
        if not groups.keys() <= self._next.keys():
            return None
        return {place: range(self._next[place], self._next[place] + len(group)) for place, group in groups.items()}

    def write(self, groups: Groups) -> dict[Place, range]:
        """Stores records for the next `commit`, and gives offsets that hold them all, and end with the last."""
        reports: list[Message] = []

        def reported(record: Outgoing) -> Outgoing:
            return *record[:4], lambda _, message: reports.append(message), *record[5:]

        with self._cluster.errors("committing"):
            for place, (*before, last) in groups.items():
                # As few reports as will do, since each has to wait for the interpreter's lock.
                if before and place not in self._next:
                    before[0] = reported(before[0])
                self._produce(before)
                self._produce([reported(last)])
            self._flush()
            if any(map(Message.error, reports)):
                self._producer.commit_transaction(TIMEOUT)  # it cannot succeed, and names the first cause
        stored = _offsets(reports, self._next)
        for place, offsets in stored.items():
            if len(offsets) < len(groups[place]) or offsets.start < 0:
                raise Retry(f"Kafka gave no offsets for records of {place[0]}, or the topic was made anew")
            if len(offsets) > len(groups[place]):
                self._shared.add(place)
                self._next.pop(place, None)
            if place not in self._shared:
                self._next[place] = offsets.stop + 1
        return stored

    def commit(self, records: Iterable[Outgoing]) -> None:
        with self._cluster.errors("committing"):
            self._produce(records)
            self._producer.commit_transaction(2 * TIMEOUT)
        self._end()

    def roll(self, table: Topic) -> None:
        """Only a write closes a segment, and only closed ones lose deleted values."""
        self._abort_a_write(table.name, range(table.partitions))

    def settle(self, topic: str, partitions: Iterable[int]) -> None:
        """Aborts a transaction of this id that Kafka has forgotten to end, which it may do when all brokers restart.

        It would hold readers up, and then share the fate of our next one there. Other writers' are not affected.
        """
        if waiting := unsettled(self._cluster, topic, partitions):
            self._abort_a_write(topic, waiting)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        del self._producer  # its own close() would wait for ever to flush

    def _abort_a_write(self, topic: str, partitions: Iterable[int]) -> None:
        with self._cluster.errors(f"writing to {topic}"):
            self._produce((topic, None, b"", partition) for partition in partitions)
            self._flush()
            self._producer.abort_transaction(TIMEOUT)
        self._next.clear()
        self._end()

    def _produce(self, records: Iterable[Outgoing]) -> None:
        if not self._begun:
            self._producer.begin_transaction()
            self._begun = True
        produce = self._producer.produce
        for record in records:
            produce(*record)

    def _flush(self) -> None:
        deadline = time.monotonic() + 2 * TIMEOUT
        while self._producer.flush(0.1):  # a longer one goes on calling back after a fatal error, which garbles it
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _end(self) -> None:
        self._begun = False
        self._check_coordinator()

    def _watch(self, line: str) -> None:
        # Only the log tells: librdkafka reconnects and retries by itself. A request that times out logs no FAIL.
        # "nodename change" is how it first connects, and shows only if the user has set `debug`.
        if line.startswith(("FAIL", "REQTMOUT")) and "TxnCoordinator" in line and "nodename change" not in line:
            self._coordinator_lost = True  # for good, since librdkafka does not log a failure that repeats

    def _check_coordinator(self) -> None:
        """A commit request still travelling on a dropped connection would end the next transaction halfway."""
        self._producer.poll(0)
        if self._coordinator_lost:
            raise Retry("the connection to Kafka's transaction coordinator dropped")


def as_outgoing(message: Message) -> Outgoing:
    where = message.topic(), message.value(), message.key(), message.partition()
    return *where, None, None, max(message.timestamp()[1], 0), message.headers()


def grouped(records: Iterable[Outgoing]) -> dict[Place, list[Outgoing]]:
    groups = defaultdict[Place, list[Outgoing]](list)
    for record in records:
        groups[record[0], record[3]].append(record)
    return dict(groups)


def _offsets(reports: Iterable[Message], starts: Mapping[Place, int]) -> dict[Place, range]:
    found: dict[Place, range] = {}
    for report in reports:
        place, offset = (report.topic() or "", report.partition() or 0), report.offset()
        offset = -1 if offset is None else offset
        found[place] = range(found[place].start if place in found else starts.get(place, offset), offset + 1)
    return found
