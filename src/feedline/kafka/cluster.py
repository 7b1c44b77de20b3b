"""Makes Kafka clients, and turns their errors into ours."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from feedline.errors import ConfigError, Fatal, FeedlineError, Retry
from feedline.kafka.names import Names
from feedline.kafka.registry import Registry
from feedline.kafka.settings import KafkaSettings, RegistrySettings

T = TypeVar("T")

TIMEOUT = 10.0
_SLOW = 0.5  # seconds, of an admin call
log = logging.getLogger("feedline.kafka")

_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_REFUSED = {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError._INVALID_ARG,
    KafkaError._UNSUPPORTED_FEATURE,
}
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}
_NO_ANSWER = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._TRANSPORT, KafkaError._MSG_TIMED_OUT}

_DEFAULTS = {
    "client.id": "feedline",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "reconnect.backoff.max.ms": 1000,
    "connections.max.idle.ms": 240_000,  # before the broker would: a close of our own is not logged as a failure
    "enable.metrics.push": False,
}
_PRODUCER = {
    "compression.type": "lz4",
    "batch.size": 512 * 1024,
    "message.max.bytes": 100_000_000,  # each topic's own limit is checked before producing
    "queue.buffering.max.messages": 0,  # callers bound what they produce
    "enable.idempotence": True,
}
# It asks a dead leader for as long as it remembers one. A topic that list_topics has named is refreshed this often too.
_ADMIN = {"metadata.max.age.ms": 3000}
_CONSUMER = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
}


class _LibraryLog(logging.Logger):
    """librdkafka's lines are for debugging: what matters in them also reaches us as an error."""

    def __init__(self, watch: Callable[[str], None] | None) -> None:
        super().__init__("librdkafka")
        self._watch = watch

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        line = str(msg) % args
        log.debug("%s", line)
        if self._watch:
            self._watch(line)


class Cluster:
    """One for each process."""

    def __init__(self, kafka: KafkaSettings, registry: RegistrySettings) -> None:
        self.settings = kafka
        self.names = Names(kafka.topic_prefix)
        self.registry = Registry(registry)
        self._last_fault: tuple[float, KafkaError] | None = None
        self._looked_at = 0.0

    def producer(self, properties: dict[str, Any], watch: Callable[[str], None] | None = None) -> Producer:
        """`watch` is shown librdkafka's log lines, during calls to the producer."""
        return self._client(Producer, _PRODUCER | properties | self.settings.client, watch)

    def consumer(self, properties: dict[str, Any]) -> Consumer:
        ours = _CONSUMER | {"group.id": self.names.group("readers")} | properties
        return self._client(Consumer, ours | self.settings.client)

    @cached_property
    def admin(self) -> AdminClient:
        return self._client(AdminClient, self.settings.client | _ADMIN)

    def result(self, future: Future[T]) -> T:
        """Waits for an admin call. A refused login is raised at once, where the call would only time out."""
        began = time.monotonic()
        while not wait([future], 0.1).done:
            self.admin.poll(0)
            if (fault := self._recent_fault()) and fault.code() == KafkaError._AUTHENTICATION:
                raise KafkaException(fault)
            if time.monotonic() > max(began, self._looked_at) + _SLOW:
                self._look_for_controller()
        self.admin.poll(0)
        return future.result()

    def refusal(self, future: Future[Any], among: Collection[int]) -> KafkaError | None:
        """The error of an admin call, if it is one of those. Any other is raised."""
        try:
            self.result(future)
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            if error.code() not in among:
                raise
            return error
        return None

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            raise self._translate(exception.args[0], doing) from None

    def _look_for_controller(self) -> None:
        """Calls wait for the broker last named as the controller, even a dead one. Any metadata names a live one."""
        self._looked_at = time.monotonic()
        with suppress(KafkaException):
            self.admin.list_topics(self.names.status(), _SLOW)

    def _translate(self, error: KafkaError, doing: str) -> FeedlineError:
        if error.code() in _NO_ANSWER:
            error = self._recent_fault() or error
        code, said = error.code(), error.str()
        if code == KafkaError._AUTHENTICATION:
            return Fatal(f"Kafka refused the login ({said}); check the sasl.* settings under [kafka.client]")
        if code == KafkaError._SSL:
            return Retry(f"TLS to Kafka failed ({said}); check security.protocol and ssl.* under [kafka.client]")
        if code in _DENIED:
            return Fatal(f"Kafka denied {doing} ({said}); ask for the ACLs that `feedline requirements` prints")
        if code in _REFUSED:
            return Fatal(f"Kafka refused {doing} ({said}); change that setting, here or on the cluster")
        if code in _FENCED:
            return Retry(f"fenced while {doing}: another copy or a command took over, or the commit was late", after=2)
        if code in _NO_ANSWER or code == KafkaError._RESOLVE:
            where = self.settings.bootstrap_servers
            return Retry(f"Kafka at {where} did not answer while {doing} ({said}); check that it is up")
        return Retry(f"Kafka failed while {doing} ({said})")

    def _client(self, kind: Callable[..., T], own: dict[str, Any], watch: Callable[[str], None] | None = None) -> T:
        fixed = {"bootstrap.servers": self.settings.bootstrap_servers, "allow.auto.create.topics": False}
        hooks = {"error_cb": self._note_fault, "logger": _LibraryLog(watch)}
        with self.errors("the settings under [kafka.client]"):
            return kind(_DEFAULTS | own | fixed | hooks)

    def _note_fault(self, error: KafkaError) -> None:
        """A call that fails for want of a connection only times out. The cause comes here."""
        if error.code() == KafkaError._AUTHENTICATION and "Local: " in error.str():
            # A connection that drops during the login has the code of a refusal. Only the text tells them apart.
            error = KafkaError(KafkaError._TRANSPORT, error.str())
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = time.monotonic(), error

    def _recent_fault(self) -> KafkaError | None:
        when, error = self._last_fault or (0, None)
        return error if time.monotonic() - when < 2 * TIMEOUT else None


def check_properties(properties: dict[str, str]) -> None:
    """Has librdkafka vet names and values. With no brokers named, it connects to nothing."""
    transactional = {"transactional.id": "check", "transaction.timeout.ms": int(TIMEOUT * 1000)}
    try:
        Producer(_PRODUCER | transactional | properties | {"logger": _LibraryLog(None)})
    except (KafkaException, TypeError, ValueError) as error:
        said = error.args[0].str() if isinstance(error, KafkaException) else error
        raise ConfigError(f"{said}; change it under [kafka.client] (see librdkafka's CONFIGURATION.md)") from None
