"""Kafka takes a transaction for ended, though some of its partitions never got a marker."""

from contextlib import closing

import pytest

from feedline.errors import Retry
from feedline.kafka.reading import unsettled
from feedline.kafka.transactions import grouped
from feedline.processors.ledger import StateLedger
from tests.cluster.test_split_transactions import DATA_0, IN_ORDER, NOWHERE, POSITION, RECORDS, data, split
from tests.processors.topics import Source
from tests.support.brokers import lone_broker
from tests.support.deployment import Addresses, Folder


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It takes records for a partition that the coordinator has not heard of."""
    with lone_broker(
        tmp_path_factory.mktemp("kafka"), {"transaction.partition.verification.enable": "false"}
    ) as broker:
        yield broker


@pytest.fixture
def folder(tmp_path, broker, servers, prefix):
    return Folder(tmp_path, Addresses(broker.bootstrap_servers, servers.registry_url), prefix)


@pytest.mark.parametrize("committed", [NOWHERE, POSITION, DATA_0])
def test_the_next_owner_ends_it_whole_or_not_at_all(folder, proxy, take, committed):
    ledger, topic = take(), folder.prefix + "data"
    ledger.commit({"at": 1})
    ledger.read()  # waits for the marker, which the coordinator would otherwise have made the next write do
    proxy.forgets = True
    split(folder, proxy, committed)
    with pytest.raises(Retry):
        ledger.commit({"at": 2}, [(topic, *record) for record in RECORDS])
    proxy.forgets = False
    assert 1 in unsettled(folder.cluster, topic, [0, 1])
    assert (take().position["at"], data(folder)) == ((1, []) if committed == NOWHERE else (2, IN_ORDER))


@pytest.mark.parametrize("topic", ["out", "_feedline.dead-letters.out", "_feedline.state.out"])
def test_half_a_transaction_is_not_committed_with_the_next(folder, proxy, topic):
    source = Source(folder, "in")
    folder.write("processors/out.toml", {"input": "in"})
    folder.catch_up()
    with closing(StateLedger(folder.cluster, "out", 0)) as dead:
        dead.take()
        proxy.forgets = True
        dead.transactions.write(grouped([(folder.prefix + topic, b"\x80", b"orphan", 0)]))
        proxy.forgets = False
    source.send(("a", {"n": 1}), ("b", b"not Avro"))
    folder.catch_up()
    assert folder.keys("out") == ["a"]
    assert b"orphan" not in [message.key() for message in folder.messages(topic)]
