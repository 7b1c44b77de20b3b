import gc
from dataclasses import replace
from datetime import timedelta

import pytest
from confluent_kafka.admin import NewTopic

from feedline.errors import Fatal, Retry
from feedline.kafka import topics
from feedline.settings import TopicSettings
from tests.support.waiting import until


def make(folder, name, partitions=1, config={}):
    folder.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
    until(lambda: topics.describe(folder.cluster, name))


@pytest.mark.parametrize(
    ("spec", "config", "remedy"),
    [
        (topics.positions_spec(""), {}, "cleanup.policy=compact"),
        (topics.positions_spec(""), {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact"),
        (topics.state_spec("", 1), {}, "retention.ms=-1"),
        (topics.state_spec("", 1), {"retention.ms": "-1", "retention.bytes": "1000000"}, "retention.bytes=-1"),
        (topics.data_spec("", TopicSettings(), table=False), {"cleanup.policy": "compact"}, "cleanup.policy=delete"),
        (topics.data_spec("", TopicSettings(), table=False), {"max.message.bytes": "999"}, "max.message.bytes=1000000"),
        (
            topics.data_spec("", TopicSettings(), table=True),
            {"cleanup.policy": "compact"},
            "max.compaction.lag.ms=21600000",
        ),
        (
            topics.dead_letters_spec("", timedelta(hours=12)),
            {"retention.ms": "-1", "segment.ms": "3600000"},
            "retention.ms=43200000",
        ),
    ],
)
def test_an_unsafe_existing_topic_is_refused_and_left_alone(folder, prefix, spec, config, remedy):
    make(folder, prefix + "old", config=config)
    before = topics.describe(folder.cluster, prefix + "old")
    with pytest.raises(Fatal, match=f"not safe; set {remedy} on it"):
        topics.ensure(folder.cluster, replace(spec, name=prefix + "old"))
    assert topics.describe(folder.cluster, prefix + "old") == before


def test_a_safe_existing_topic_is_used_as_it_is_with_one_warning(folder, prefix, caplog):
    make(folder, prefix + "old", 3, {"retention.ms": "86400000"})
    for _ in range(2):
        topic = topics.ensure(
            folder.cluster, topics.data_spec(prefix + "old", TopicSettings(partitions=2), table=False)
        )
    assert topic.partitions == 3
    assert caplog.text.count("is left as it is, with retention.ms=86400000, 3 partitions") == 1


def test_any_partition_count_will_do_for_data_but_not_for_positions(folder, prefix, caplog):
    spec = topics.data_spec(prefix + "old", TopicSettings(), table=True)
    make(folder, spec.name, 6, spec.required | spec.chosen)
    assert topics.ensure(folder.cluster, spec).partitions == 6
    assert "left as it is" not in caplog.text
    with pytest.raises(Fatal, match="has 6 partitions; make it anew with 1"):
        topics.ensure(folder.cluster, topics.positions_spec(spec.name))


def test_only_the_wish_that_the_cluster_refuses_is_dropped(folder, prefix):
    spec = topics.positions_spec(prefix + "positions")
    topic = topics.ensure(folder.cluster, replace(spec, wished={**spec.wished, "segment.bytes": "1"}))
    assert topic.is_table
    assert topic.config["delete.retention.ms"] == spec.wished["delete.retention.ms"]
    assert topic.config["segment.bytes"] == str(2**30)


@pytest.mark.parametrize("config", [{"segment.bytes": 1}, {"retension.ms": 5}])
def test_a_refused_setting_of_the_users_is_named_and_nothing_is_made(folder, prefix, config):
    with pytest.raises(Fatal, match=rf"{next(iter(config))}.*change that setting under \[topic\]"):
        topics.ensure(folder.cluster, topics.data_spec(prefix + "new", TopicSettings(config=config), table=False))
    assert folder.topics() == []


def test_replicas_follow_the_transaction_log(folder, prefix):
    assert topics.ensure(folder.cluster, topics.TopicSpec(prefix + "new")).replicas == 1


def test_too_few_brokers_is_a_reason_to_wait_and_not_to_keep_fewer_replicas(folder, prefix):
    folder.configure(kafka={"replicas": 3})
    with pytest.raises(Retry, match=r"start the missing brokers, or set replicas under \[kafka\]"):
        topics.ensure(folder.cluster, topics.TopicSpec(prefix + "new"))
    assert folder.topics() == []


def test_a_topic_that_is_made_anew_has_another_id(folder, prefix):
    spec = topics.TopicSpec(prefix + "again")
    first = topics.ensure(folder.cluster, spec)
    topics.delete(folder.cluster, spec.name)
    until(lambda: not topics.describe(folder.cluster, spec.name))
    assert topics.ensure(folder.cluster, spec).id != first.id


def test_describing_a_topic_again_and_again_keeps_no_memory(folder):
    def uuids():
        return sum(type(each).__name__ == "Uuid" for each in gc.get_objects())

    name = topics.ensure(folder.cluster, topics.TopicSpec(folder.prefix + "watched")).name
    before = uuids()
    for _ in range(20):
        topics.describe(folder.cluster, name)
    assert uuids() == before > 0
