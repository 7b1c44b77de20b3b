"""Ways in which a transactional producer can still write twice, or write half."""

from contextlib import closing

import pytest

from feedline.errors import Retry
from feedline.kafka.transactions import Transactions, grouped
from tests.support.kafka_proxy import LIST_OFFSETS


def records(folder, *keys):
    return [(folder.prefix + "data", b"value", key.encode(), 0) for key in keys]


def die_halfway(folder, ledger, trap):
    """Writes a transaction's first record, lets the delayed commit arrive, and never writes the position."""
    ledger.transactions.write(grouped(records(folder, "second")))
    trap.release.set_result(None)
    trap.delivered.result(60)


@pytest.mark.parametrize("action", ["hold", "reset"])
def test_a_delayed_commit_cannot_end_the_next_transaction(folder, proxy, take, action):
    ledger, trap = take(), proxy.trap(action)
    with pytest.raises(Retry, match="coordinator dropped"):
        ledger.commit({"at": 1}, records(folder, "first"))
    die_halfway(folder, take(), trap)
    assert take().position["at"] == 1
    assert folder.keys("data") == ["first"]


def test_without_the_check_a_delayed_commit_does_end_the_next_transaction(folder, proxy, take, monkeypatch):
    monkeypatch.setattr(Transactions, "_check_coordinator", lambda _: None)
    ledger, trap = take(), proxy.trap("hold")
    ledger.commit({"at": 1}, records(folder, "first"))
    die_halfway(folder, ledger, trap)
    assert take().position["at"] == 1
    assert folder.keys("data") == ["first", "second"]  # which a restart from that position would repeat


def test_a_failure_that_repeats_is_noticed_each_time(folder, proxy, take):
    for at in range(3):
        ledger, traps = take(), [proxy.trap("hold") for _ in range(3)]
        with pytest.raises(Retry, match="coordinator dropped"):
            ledger.commit({"at": at})
        assert all(trap.sprung.done() for trap in traps)


def test_a_commit_that_gets_no_answer_ends_its_producer(folder, proxy, take):
    folder.cluster.settings.client["socket.timeout.ms"] = "3000"
    ledger, trap = take(), proxy.trap("stall")
    with pytest.raises(Retry, match="coordinator dropped"):
        ledger.commit({"at": 1}, records(folder, "first"))
    die_halfway(folder, take(), trap)
    assert take().position["at"] == 1
    assert folder.keys("data") == ["first"]


def test_librdkafkas_debug_lines_are_not_taken_for_failures(folder, take):
    folder.cluster.settings.client["debug"] = "broker"
    take().commit({"at": 1}, records(folder, "first"))
    assert folder.keys("data") == ["first"]


@pytest.mark.parametrize("action", ["drop request", "drop answer"])
def test_after_an_unknown_outcome_records_and_position_agree(folder, proxy, take, action):
    ledger = take()
    proxy.trap(action)
    with pytest.raises(Retry):
        ledger.commit({"at": 1}, records(folder, "first"))
    assert (take().position.get("at"), folder.keys("data")) in [(1, ["first"]), (None, [])]


def test_a_fenced_writer_commits_nothing_however_often_it_tries(folder, take):
    old = take()
    old.commit({"at": 1}, records(folder, "first"))
    take().commit({"at": 2}, records(folder, "second"))
    for _ in range(2):
        with pytest.raises(Retry):
            old.commit({"at": 2}, records(folder, "second"))
    assert folder.keys("data") == ["first", "second"]


def test_taking_over_aborts_a_dead_owners_open_transaction(folder, proxy, take):
    with closing(Transactions(folder.cluster, folder.cluster.names.transactional_id("feed", 0))) as dead:
        dead.fence(folder.prefix + "data")
        dead.write(grouped(records(folder, "never committed")))
        take().commit({"at": 1}, records(folder, "first"))
        assert folder.keys("data") == ["first"]


def test_a_position_whose_end_cannot_be_asked_for_is_not_taken_for_empty(proxy, take):
    take().commit({"at": 1})
    proxy.cut_off.add(LIST_OFFSETS)
    with pytest.raises(Retry):
        take()
