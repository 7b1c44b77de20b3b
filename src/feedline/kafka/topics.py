"""Makes the topics that are missing, and checks those that are not."""

import logging
import time
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from typing import Literal

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, ResourceType  # type: ignore[attr-defined]

from feedline.errors import Fatal, Retry
from feedline.kafka.cluster import TIMEOUT, Cluster
from feedline.kafka.reading import end_offsets, read_to_end
from feedline.settings import TopicSettings

log = logging.getLogger("feedline.kafka")

# describe_topics never frees the Uuid that it makes by this name, and every task calls it twice a minute.
confluent_kafka.Uuid = cache(confluent_kafka.Uuid)  # type: ignore[assignment, misc]

_HOUR, _DAY = 3_600_000, 86_400_000
_LEAST_MESSAGE_LIMIT = 1_000_000
_SMALL_SEGMENTS = {"segment.bytes": str(2**20), "min.cleanable.dirty.ratio": "0.1"}
_SETTING_REFUSED = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION)
_TRIM_REFUSED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION, KafkaError._UNSUPPORTED_FEATURE)
_CREATION_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_NOT_CREATED = (
    *_SETTING_REFUSED,
    *_CREATION_DENIED,
    KafkaError.TOPIC_ALREADY_EXISTS,
    KafkaError.INVALID_REPLICATION_FACTOR,
)
_UNCLEAN = "unclean.leader.election.enable"


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int = 1
    required: Mapping[str, str] = field(default_factory=dict)  # an existing topic must have these
    chosen: Mapping[str, str] = field(default_factory=dict)  # a new topic must have these
    wished: Mapping[str, str] = field(default_factory=dict)  # a cluster may refuse these
    at_most: Mapping[str, int] = field(default_factory=dict)  # an existing topic may not exceed these
    other_count: Literal["use", "warn", "refuse"] = "use"  # for an existing topic with other partitions


@dataclass(frozen=True)
class Topic:
    name: str
    id: str  # differs once the topic is deleted and made anew
    partitions: int
    config: Mapping[str, str] = field(hash=False)
    replicas: int = 1

    @property
    def is_table(self) -> bool:
        return "compact" in self.config["cleanup.policy"]


def durability(replicas: int) -> dict[str, str]:
    """What keeps a committed record when a broker is lost."""
    return ({_UNCLEAN: "false"} if replicas > 1 else {}) | ({"min.insync.replicas": "2"} if replicas > 2 else {})


def positions_spec(name: str) -> TopicSpec:
    """A restart reads the open segment whole, and every transaction marker until `delete.retention.ms` is over.

    There is no `segment.ms`: the marker that ends an outage would close the segment, and let an aborted receipt go.
    """
    quick = _SMALL_SEGMENTS | {"delete.retention.ms": "300000"}
    # Each partition gets an owner, and two owners of one connector would keep fencing each other.
    return TopicSpec(name, required={"cleanup.policy": "compact"}, wished=quick, other_count="refuse")


def state_spec(name: str, partitions: int) -> TopicSpec:
    """Processors trim it themselves: retention would go by the wall clock."""
    forever = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
    return TopicSpec(name, partitions, required=forever, wished={"segment.bytes": str(2**26)})


def status_spec(name: str) -> TopicSpec:
    """Retention forgets copies that are long gone."""
    chosen = {"cleanup.policy": "compact,delete", "retention.ms": str(7 * _DAY)}
    wished = _SMALL_SEGMENTS | {"segment.ms": "600000", "message.timestamp.type": "LogAppendTime"}
    return TopicSpec(name, chosen=chosen, wished=wished)


def dead_letters_spec(name: str, retention: timedelta) -> TopicSpec:
    """A letter lasts as long as the newest of its segment, so a retention under a day needs short segments."""
    chosen = {"retention.ms": str(_millis(retention))}
    if retention >= timedelta(days=1):
        return TopicSpec(name, required={"cleanup.policy": "delete"}, chosen=chosen)
    chosen["segment.ms"] = str(4 * _HOUR)
    limits = {setting: int(value) for setting, value in chosen.items()}
    return TopicSpec(name, required={"cleanup.policy": "delete"}, chosen=chosen, at_most=limits)


def data_spec(name: str, settings: TopicSettings, *, table: bool, partitions: int = 1) -> TopicSpec:
    own = settings.config
    spec = TopicSpec(name, settings.partitions or partitions, other_count="warn" if settings.partitions else "use")
    if not table:
        chosen = {"retention.ms": str(_millis(settings.retention) if settings.retention else -1)} | own
        return replace(spec, required={"cleanup.policy": "delete"}, chosen=chosen)
    # A reader that misses a tombstone is not told, so those stay long. What they delete must soon leave the disk.
    chosen = {"delete.retention.ms": str(90 * _DAY), "max.compaction.lag.ms": str(6 * _HOUR)} | own
    lag = chosen["max.compaction.lag.ms"]
    at_most = {"max.compaction.lag.ms": int(lag)} if lag.isdecimal() else {}
    return replace(spec, required={"cleanup.policy": "compact"}, chosen=chosen, at_most=at_most)


def describe(cluster: Cluster, name: str) -> Topic | None:
    with cluster.errors(f"describing the topic {name}"):
        try:
            asked = cluster.admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
            found = cluster.result(asked[name])
            config = _config(cluster, ConfigResource(ResourceType.TOPIC, name))
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise
    return Topic(name, str(found.topic_id), len(found.partitions), config, len(found.partitions[0].replicas))


def read_whole(cluster: Cluster, topic: Topic) -> Generator[Message]:
    return read_to_end(cluster, topic.name, dict.fromkeys(range(topic.partitions), 0))


def was_written(cluster: Cluster, name: str) -> bool:
    """Whether the topic exists, and has ever had a record."""
    topic = describe(cluster, name)
    return bool(topic and any(end_offsets(cluster, name, range(topic.partitions)).values()))


def ensure(cluster: Cluster, spec: TopicSpec) -> Topic:
    if not (topic := describe(cluster, spec.name)):
        _create(cluster, spec)
        deadline = time.monotonic() + TIMEOUT
        while not (topic := describe(cluster, spec.name)):  # brokers learn of it a moment after the controller
            if time.monotonic() > deadline:
                raise Retry(f"the new topic {spec.name} has not appeared yet")
            time.sleep(0.02)
    _check(topic, spec)
    return topic


def grow(cluster: Cluster, name: str, partitions: int) -> None:
    with cluster.errors(f"adding partitions to {name}"):
        asked = cluster.admin.create_partitions([NewPartitions(name, partitions)], request_timeout=TIMEOUT)
        cluster.result(asked[name])


def delete(cluster: Cluster, name: str) -> None:
    if describe(cluster, name):
        with cluster.errors(f"deleting the topic {name}"):
            cluster.result(cluster.admin.delete_topics([name], request_timeout=TIMEOUT)[name])


def trim(cluster: Cluster, name: str, partition: int, before: int) -> bool:
    """Deletes the records before an offset. Returns whether the cluster allows that."""
    with cluster.errors(f"trimming {name}"):
        asked = cluster.admin.delete_records([TopicPartition(name, partition, before)], request_timeout=TIMEOUT)
        refusal = cluster.refusal(next(iter(asked.values())), among=_TRIM_REFUSED)
    if refusal:
        _warn_once(
            f"Kafka will not let {name} be trimmed ({refusal.str()}), so it grows and restarts slow down;"
            " ask for the Delete ACL that `feedline requirements` prints"
        )
    return not refusal


def _create(cluster: Cluster, spec: TopicSpec) -> None:
    def refusal(wishes: Mapping[str, str], *, only_ask: bool = False) -> KafkaError | None:
        new = NewTopic(spec.name, spec.partitions, replicas, config={**wishes, **spec.required, **spec.chosen})
        asked = cluster.admin.create_topics([new], request_timeout=TIMEOUT, validate_only=only_ask)
        return cluster.refusal(asked[spec.name], among=_NOT_CREATED)

    with cluster.errors(f"creating the topic {spec.name}"):
        replicas = cluster.settings.replicas or _replicas(cluster)
        wishes = {**durability(replicas), **spec.wished}
        error = refusal(wishes)
        if error and error.code() in _SETTING_REFUSED:
            error = refusal({key: value for key, value in wishes.items() if not refusal({key: value}, only_ask=True)})
    if not error or error.code() == KafkaError.TOPIC_ALREADY_EXISTS:
        return
    refused = f"Kafka refused to create the topic {spec.name} ({error.str()})"
    if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
        raise Retry(f"{refused}; start the missing brokers, or set replicas under [kafka]")
    remedy = "get the Create ACL" if error.code() in _CREATION_DENIED else "change that setting under [topic]"
    raise Fatal(f"{refused}; {remedy}, or ask for the topics that `feedline requirements` prints")


@cache
def _replicas(cluster: Cluster) -> int:
    broker = cluster.result(cluster.admin.describe_cluster(request_timeout=TIMEOUT)).nodes[0].id
    try:
        config = _config(cluster, ConfigResource(ResourceType.BROKER, str(broker)))
    except KafkaException as exception:
        if exception.args[0].code() < 0:  # the client's own errors, such as a timeout, are no refusal to say
            raise
        return 3
    return int(config.get("transaction.state.log.replication.factor") or 3)


def _config(cluster: Cluster, resource: ConfigResource) -> dict[str, str]:
    entries = cluster.result(cluster.admin.describe_configs([resource], request_timeout=TIMEOUT)[resource])
    return {name: entry.value for name, entry in entries.items() if entry.value is not None}


def _check(topic: Topic, spec: TopicSpec) -> None:
    has = topic.config
    wrong = {name: value for name, value in spec.required.items() if has.get(name, value) != value}
    wrong |= {name: str(most) for name, most in spec.at_most.items() if not 0 <= int(has.get(name, 0)) <= most}
    if int(has.get("max.message.bytes", _LEAST_MESSAGE_LIMIT)) < _LEAST_MESSAGE_LIMIT:
        wrong["max.message.bytes"] = str(_LEAST_MESSAGE_LIMIT)
    if topic.replicas > 1 and has.get(_UNCLEAN) == "true":  # a replica that is behind could take over
        wrong[_UNCLEAN] = "false"
    if wrong:
        found = ", ".join(f"{name}={has[name]}" for name in wrong)
        needed = ", ".join(f"{name}={value}" for name, value in wrong.items())
        raise Fatal(f"the topic {topic.name} has {found}, which is not safe; set {needed} on it")
    wanted = {**durability(topic.replicas), **spec.chosen}
    differences = [f"{name}={has[name]}" for name, value in wanted.items() if has.get(name, value) != value]
    if topic.partitions != spec.partitions and spec.other_count == "refuse":
        raise Fatal(f"the topic {topic.name} has {topic.partitions} partitions; make it anew with {spec.partitions}")
    if topic.partitions != spec.partitions and spec.other_count == "warn":
        differences.append(f"{topic.partitions} partitions")
    if differences:
        _warn_once(f"the existing topic {topic.name} is left as it is, with {', '.join(differences)}")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _millis(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)
