import pytest

from feedline.kafka import topics
from feedline.kafka.ledger import Ledger
from tests.support.kafka_proxy import KafkaProxy


@pytest.fixture
def proxy(folder):
    with KafkaProxy(folder.servers.bootstrap_servers) as proxy:
        folder.configure(kafka={"bootstrap_servers": proxy.bootstrap_servers})
        yield proxy


@pytest.fixture
def take(folder, proxy):
    """Takes the one ledger afresh, as the runtime does after any failure."""
    cluster, taken = folder.cluster, []
    topics.ensure(cluster, topics.positions_spec(folder.prefix + "position"))
    topics.ensure(cluster, topics.TopicSpec(folder.prefix + "data", 2, {"retention.ms": "-1"}))

    def take():
        taken.append(ledger := Ledger(cluster, "feed", folder.prefix + "position"))
        ledger.take()
        return ledger

    yield take
    for ledger in taken:
        ledger.close()
