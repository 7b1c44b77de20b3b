"""Shares work among workers through a consumer group: whoever is assigned a ledger's partition runs its task.

The group only spreads the work. Safety comes from fencing, and would hold even if two workers believed in one task.
"""

import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from feedline.errors import FeedlineError, Retry
from feedline.kafka.cluster import TIMEOUT, Cluster
from feedline.kafka.transactions import Place

_UNSETTLED = {  # the next poll tells what we own now
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError._ASSIGNMENT_LOST,
}

log = logging.getLogger("feedline.kafka")


class Ownership:
    """`on_change` is called, in a thread of ours, with all that is owned. It returns once the rest has stopped."""

    def __init__(self, cluster: Cluster, group: str, worker: str, on_change: Callable[[set[Place]], None]) -> None:
        self._cluster = cluster
        self._group = cluster.names.group(group)
        self._worker = worker
        self._on_change = on_change
        self._topics: list[str] = []
        self._owned: set[Place] = set()
        self._questions: SimpleQueue[tuple[Place, Future[bool]]] = SimpleQueue()  # one thread may use the consumer
        self._leaving = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.trouble: Exception | None = None
        """Why we are not in the group, if we have been told."""

    def offer(self, topics: Collection[str]) -> None:
        """Asks for a share of these topics."""
        self._topics = sorted(topics)
        if not self._thread.ident:
            self._thread.start()

    def confirm(self, place: Place) -> None:
        """Asks the group whether we still own this. A copy that was frozen may not have heard yet that it does not."""
        deadline, answer = time.monotonic() + TIMEOUT, self._ask(place)
        while place in self._owned:  # a revocation waits for the caller, so it must not wait for an answer
            if wait([answer], 0.1).done:
                if answer.result():
                    return
                time.sleep(0.1)
                answer = self._ask(place)
            if time.monotonic() > deadline:
                raise Retry(f"the group {self._group} does not answer; check that Kafka is up")
        raise Retry("handing over to another copy")

    def leave(self, timeout: float) -> None:
        self._leaving = True
        if self._thread.ident:
            self._thread.join(timeout)

    def _ask(self, place: Place) -> Future[bool]:
        answer: Future[bool] = Future()
        self._questions.put((place, answer))
        return answer

    def _run(self) -> None:
        while not self._leaving:
            try:
                self._take_part(self._topics)
            except Exception as trouble:
                self._note(trouble)
                time.sleep(1)

    def _take_part(self, topics: list[str]) -> None:
        # A static member that comes back gets its work again at once, but the group would not notice a new list of
        # topics. So each list has a member of its own.
        instance = hashlib.sha256(repr((self._worker, topics)).encode()).hexdigest()[:24]
        properties = {
            "group.id": self._group,
            "group.instance.id": f"feedline-{instance}",
            "group.protocol": "classic",
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": 6000,  # the least that brokers allow by default
            "heartbeat.interval.ms": 750,
            "max.poll.interval.ms": 60_000,
            "topic.metadata.refresh.interval.ms": 10_000,
        }
        with closing(self._cluster.consumer(properties)) as consumer:
            try:
                consumer.subscribe(topics, on_assign=self._gain, on_revoke=self._lose, on_lost=self._lose)
                while not self._leaving and topics == self._topics:
                    self._answer(consumer)
                    if not self._poll(consumer, 0):
                        self._worker = secrets.token_hex(8)  # another process may have our instance id
                        return
                self._resign(consumer)
            finally:
                self._lose(consumer, [TopicPartition(*place) for place in self._owned])

    def _resign(self, consumer: Consumer) -> None:
        """close() keeps a static member in the group, and even calls off a leave that has not been sent yet."""
        deadline = time.monotonic() + TIMEOUT

        def poll_until(condition: Callable[[], object]) -> None:
            while not condition() and time.monotonic() < deadline and self._poll(consumer, 0.02):
                pass

        poll_until(lambda: consumer.memberid() or self.trouble)  # a join under way cannot be taken back
        consumer.unsubscribe()
        poll_until(lambda: not consumer.memberid())

    def _answer(self, consumer: Consumer) -> None:
        """Waits a moment for questions, and answers them all with one request."""
        questions = []
        with suppress(Empty):
            questions.append(self._questions.get(timeout=0.2 if self._owned else 0.05))
            while True:
                questions.append(self._questions.get_nowait())
        owned = {place for place, _ in questions} & self._owned
        try:
            with self._cluster.errors(f"confirming membership of the group {self._group}"):
                vouched = bool(owned) and _vouch(consumer, owned)
        except FeedlineError as failure:
            for _, answer in questions:
                answer.set_exception(failure)
        else:
            for place, answer in questions:
                answer.set_result(vouched and place in owned)

    def _poll(self, consumer: Consumer, timeout: float) -> bool:
        """Returns whether the consumer can go on."""
        error: KafkaError | None = None
        try:
            with self._cluster.errors(f"joining the group {self._group}"):
                message = consumer.poll(timeout)
                if message is not None and (error := message.error()):
                    raise KafkaException(error)
        except Exception as trouble:
            self._note(trouble)
        return not (error and error.code() == KafkaError._FATAL)

    def _note(self, trouble: Exception) -> None:
        is_news = not isinstance(trouble, Retry) and str(trouble) != str(self.trouble)
        log.log(logging.ERROR if is_news else logging.DEBUG, "%s", trouble)
        self.trouble = trouble

    def _gain(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            partition.offset = OFFSET_END
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)
        self.trouble = None
        self._owned = self._owned | {(p.topic, p.partition) for p in partitions}
        self._on_change(self._owned)

    def _lose(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = self._owned - {(p.topic, p.partition) for p in partitions}
        self._on_change(self._owned)


def _vouch(consumer: Consumer, places: set[Place]) -> bool:
    """The coordinator takes offsets only from a member of its current generation."""
    try:
        for committed in consumer.commit(offsets=[TopicPartition(*place, 0) for place in places], asynchronous=False):
            if committed.error:
                raise KafkaException(committed.error)
    except KafkaException as refusal:
        if refusal.args[0].code() in _UNSETTLED:
            return False
        raise
    return True
