"""Kafka 4.3.1 splits a transaction by itself, with no forged request."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from feedline.kafka.ledger import Ledger
from feedline.kafka.transactions import Transactions
from tests.support.brokers import REPLICATED, Brokers
from tests.support.deployment import Addresses, Folder
from tests.support.kafka_proxy import END_TXN, KafkaProxy
from tests.support.waiting import until

SETTINGS = REPLICATED | {
    "transaction.state.log.num.partitions": "1",
    "broker.session.timeout.ms": "25000",  # so that a busy machine too restarts the broker before it is replaced
}
FETCH_SECONDS = 1.5  # until a follower's last request has been answered, with nothing


def await_write(node, topic, cause):
    (log,) = node.log_dir.glob(f"{topic}-0/*.log")
    size = log.stat().st_size
    cause()
    until(lambda: log.stat().st_size > size)


def crash_undecided(coordinator, followers, trap):
    """Kills the coordinator while it alone has the decision to commit."""
    for follower in followers:
        psutil.Process(follower.pid).suspend()
    time.sleep(FETCH_SECONDS)
    await_write(coordinator, "__transaction_state", lambda: trap.release.set_result(None))
    coordinator.kill()
    for follower in followers:
        psutil.Process(follower.pid).resume()


@pytest.mark.skipif(not os.environ.get("FEEDLINE_TEST_CHAOS"), reason="it is slow; `make chaos` runs it")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("committed", "before"), [("data", (1, ["a"])), ("position", (2, []))])
def test_a_coordinator_that_returns_at_once_splits_a_transaction_which_is_then_finished(tmp_path, committed, before):
    with Brokers(tmp_path, SETTINGS) as brokers, KafkaProxy(brokers.bootstrap_servers) as proxy:
        folder = Folder(tmp_path / "deployment", Addresses(brokers.bootstrap_servers, "http://127.0.0.1:1"), "")
        folder.admin = AdminClient({"bootstrap.servers": brokers.bootstrap_servers, "log_level": 0})
        folder.configure(kafka={"bootstrap_servers": proxy.bootstrap_servers})
        with closing(Transactions(folder.cluster, "first")) as first:
            first.fence("position")
        coordinator = brokers.metadata().topics["__transaction_state"].partitions[0].leader
        # The stale coordinator's markers reach the other brokers, but not itself: it does not serve yet.
        replicas = sorted(brokers.nodes, key=lambda id_: id_ != coordinator)
        for name in "position", "data":
            new = NewTopic(name, 1, replica_assignment=[replicas[::-1] if name == committed else replicas])
            folder.admin.create_topics([new])[name].result()
        until(lambda: all(folder.messages(name) == [] and name in folder.topics() for name in ("position", "data")))

        with closing(Ledger(folder.cluster, "feed", "position")) as ledger, ThreadPoolExecutor() as pool:
            ledger.take()
            ledger.commit({"at": 1})
            trap = proxy.trap("stall")
            committing = pool.submit(ledger.commit, {"at": 2}, [("data", b"", b"a", 0)])
            trap.sprung.result(60)
            proxy.cut_off.add(END_TXN)  # as if the worker had died too
            stale, *others = (brokers.nodes[id_] for id_ in replicas)
            crash_undecided(stale, others, trap)
            await_write(others[-1], committed, stale.start)
            stale.kill()  # or it would race its successor for the other partition, and sometimes win
            assert committing.exception(60)
        until(lambda: all(t.partitions[0].leader != coordinator for t in brokers.metadata().topics.values()))
        proxy.cut_off.clear()

        with closing(Ledger(folder.cluster, "feed", "position")) as ledger:
            ledger.read()
            assert (ledger.position["at"], folder.keys("data")) == before
            ledger.take()
            assert (ledger.position["at"], folder.keys("data")) == (2, ["a"])
