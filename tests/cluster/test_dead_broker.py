"""A client that knew a broker as the controller and as a leader must not keep waiting for it once it is gone."""

from functools import partial

import pytest

from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import end_offsets
from feedline.kafka.settings import KafkaSettings, RegistrySettings
from feedline.operate.ledgers import persist
from tests.support.brokers import REPLICATED, Brokers
from tests.support.waiting import until

SOON_MISSED = {"broker.session.timeout.ms": "5000", "broker.heartbeat.interval.ms": "500"}
DOOMED, PARTITIONS = 1, range(3)


def client(brokers):
    long_memory = {"metadata.max.age.ms": 180_000}  # as some managed services advise
    settings = KafkaSettings(bootstrap_servers=brokers.bootstrap_servers, replicas=2, client=long_memory)
    return Cluster(settings, RegistrySettings(url="http://127.0.0.1:1"))


def acquainted(brokers, topic):
    """It is connected to every broker, since a new connection would bring it news."""
    end_offsets(cluster := client(brokers), topic, PARTITIONS)
    # Each answer names a controller at random. Asking for one topic would make the client follow it from then on.
    until(lambda: cluster.admin.list_topics(timeout=30).controller_id == DOOMED)
    return cluster


def await_leaders(brokers, names):
    """A new one takes a moment to serve."""
    for name in names:
        persist(partial(end_offsets, client(brokers), name, PARTITIONS))


@pytest.mark.kafka
@pytest.mark.timeout(300)
def test_every_admin_call_works_at_once_beside_a_broker_that_stays_dead(tmp_path):
    with Brokers(tmp_path, REPLICATED | SOON_MISSED) as brokers:
        names = "described", "made", "grown", "deleted", "measured", "trimmed"
        for name in names:
            topics.ensure(client(brokers), topics.TopicSpec(name, len(PARTITIONS)))
        await_leaders(brokers, names)
        clusters = {name: acquainted(brokers, name) for name in names}
        led = brokers.metadata().topics["trimmed"].partitions.values()
        (partition,) = (partition.id for partition in led if partition.leader == DOOMED)
        brokers.kill(DOOMED)
        until(lambda: DOOMED not in brokers.metadata().brokers)
        await_leaders(brokers, names)

        assert end_offsets(clusters["measured"], "measured", PARTITIONS) == {0: 0, 1: 0, 2: 0}
        assert topics.trim(clusters["trimmed"], "trimmed", partition, 0)
        assert topics.describe(clusters["described"], "described").partitions == 3
        assert topics.ensure(clusters["made"], topics.TopicSpec("new")).replicas == 2
        topics.grow(clusters["grown"], "grown", 4)
        topics.delete(clusters["deleted"], "deleted")
        until(lambda: "deleted" not in (now := brokers.metadata().topics) and len(now["grown"].partitions) == 4)
