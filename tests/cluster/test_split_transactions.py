"""Kafka commits a transaction on some of its partitions, and aborts it on the rest."""

import asyncio
from contextlib import closing
from itertools import combinations

import msgspec
import pytest

from feedline.errors import Retry
from feedline.kafka import topics
from feedline.kafka.ledger import GAPS, Ledger
from feedline.kafka.receipts import Receipt
from feedline.kafka.repair import Found, remainder
from feedline.kafka.transactions import Transactions, grouped
from feedline.simulators.databank import DatabankSimulator
from tests.processors.topics import Source
from tests.support.waiting import eventually, until

POSITION, DATA_0, DATA_1 = PLACES = ("position", 0), ("data", 0), ("data", 1)
NOWHERE = "nowhere", 0
PARTS = [*combinations(PLACES, 1), *combinations(PLACES, 2)]
EAGER = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0.0"}
RECORDS = [
    (b"one", b"a", 0, None, None, 1001, [("from", b"here")]),
    (b"two", b"b", 1, None, None, 1002, None),
    (None, b"a", 0, None, None, 1003, None),
    (b"four", None, 0, None, None, 1004, None),
]
IN_ORDER = sorted(RECORDS, key=lambda record: record[2])


@pytest.fixture
def other(folder, take):
    """Another writer of the same topics."""
    with closing(Transactions(folder.cluster, folder.prefix + "other")) as other:
        other.fence(folder.prefix + "data")
        yield other


def split(folder, proxy, *committed):
    """Has only these committed, of the next transaction that moves the position."""
    position, *chosen = ((folder.prefix + topic, partition) for topic, partition in (POSITION, *committed))
    return proxy.trap("split", lambda places: chosen if position in places else [])


def commit_in_part(folder, proxy, ledger, *committed):
    ledger.commit({"at": 1, "old": True})
    trap = split(folder, proxy, *committed)
    with pytest.raises(Retry, match="fenced"):
        ledger.commit({"at": 2, "old": None}, [(folder.prefix + "data", *record) for record in RECORDS])
    assert trap.delivered.result()


def data(folder):
    found = sorted(folder.messages("data"), key=lambda message: message.partition())
    return [(m.value(), m.key(), m.partition(), None, None, m.timestamp()[1], m.headers()) for m in found]


def assert_whole(folder, take):
    for _ in range(2):  # a second look must not write anything again
        assert take().position == {"_format": 1, "at": 2}
        assert data(folder) == IN_ORDER


@pytest.mark.parametrize("committed", PARTS)
def test_the_next_owner_writes_the_aborted_part(folder, proxy, take, committed):
    commit_in_part(folder, proxy, take(), *committed)
    assert_whole(folder, take)


@pytest.mark.parametrize(("committed", "at", "records"), [(POSITION, 2, 0), (DATA_0, 1, 3)])
def test_without_that_records_are_lost_or_repeated(folder, proxy, take, monkeypatch, committed, at, records):
    monkeypatch.setattr(Ledger, "_finish_last_transaction", lambda _: None)
    commit_in_part(folder, proxy, take(), committed)
    assert (take().position["at"], len(data(folder))) == (at, records)


@pytest.mark.parametrize(("first", "second"), [(DATA_0, POSITION), (DATA_0, DATA_1), (POSITION, DATA_0)])
def test_a_repair_that_is_split_in_turn_is_finished(folder, proxy, take, first, second):
    commit_in_part(folder, proxy, take(), first)
    split(folder, proxy, second)
    with pytest.raises(Retry):
        take()
    assert_whole(folder, take)


@pytest.mark.parametrize("committed", [POSITION, DATA_0])
def test_a_repair_that_is_aborted_is_made_again(folder, proxy, take, committed):
    commit_in_part(folder, proxy, take(), committed)
    split(folder, proxy, NOWHERE)
    with pytest.raises(Retry):
        take()
    assert_whole(folder, take)


def test_a_transaction_that_is_aborted_everywhere_stays_aborted(folder, proxy, take):
    ledger = take()
    ledger.commit({"at": 1}, [(folder.prefix + "data", *RECORDS[0])])
    split(folder, proxy, NOWHERE)
    with pytest.raises(Retry):
        ledger.commit({"at": 2}, [(folder.prefix + "data", *RECORDS[0])])
    assert (take().position["at"], data(folder)) == (1, RECORDS[:1])


def test_an_aborted_record_in_a_topic_made_anew_is_not_taken_for_ours(folder, take, other):
    topic = folder.prefix + "data"
    take().commit({"at": 1}, [(topic, *RECORDS[0])])
    topics.delete(folder.cluster, topic)
    until(lambda: "data" not in folder.topics())
    assert take().position["at"] == 1
    made = topics.ensure(folder.cluster, topics.TopicSpec(topic))
    other.roll(made)
    assert (take().position["at"], data(folder)) == (1, [])


@pytest.mark.parametrize("others_commit", [True, False])
def test_another_writers_records_among_ours_are_not_copied(folder, proxy, take, other, monkeypatch, others_commit):
    topic, ledger = folder.prefix + "data", take()
    producer = ledger.transactions._producer

    def produce_in_turns(records):
        for record in records:
            Transactions._produce(ledger.transactions, [record])
            if record[2] == b"first":
                producer.flush(60)
                other.write(grouped([(topic, b"", b"other", 0)]))
                other.commit([]) if others_commit else other.roll(topics.describe(folder.cluster, topic))

    monkeypatch.setattr(ledger.transactions, "_produce", produce_in_turns)
    split(folder, proxy, POSITION)
    with pytest.raises(Retry):
        ledger.commit({"at": 1}, [(topic, b"", key, 0) for key in (b"first", b"last")])
    assert take().position == {"_format": 1, "at": 1}
    assert folder.keys("data") == ["other"] * others_commit + ["first", "last"]


@pytest.mark.parametrize("is_foreseen_rightly", [True, False])
@pytest.mark.parametrize("committed", [POSITION, DATA_0, NOWHERE])
def test_a_receipt_that_is_sent_with_its_records_is_as_good(folder, proxy, take, other, committed, is_foreseen_rightly):
    topic, ledger = folder.prefix + "data", take()
    ledger.commit({"at": 1}, [(topic, b"", b"before", partition) for partition in (0, 1)])
    if not is_foreseen_rightly:
        other.commit([(topic, b"", b"before", 1)])
    before = len(folder.keys("data"))
    split(folder, proxy, committed)
    with pytest.raises(Retry):
        ledger.commit({"at": 2}, [(topic, *record) for record in RECORDS])
    position = take().position
    receipts = [m for m in folder.messages("position", "read_uncommitted") if m.key() == b"_receipt"]
    assert len(receipts) == 1 + (1 if is_foreseen_rightly else 2) + (committed != NOWHERE)
    written = [record for record in data(folder) if record[1] != b"before"]
    assert (position["at"], written) == ((1, []) if committed == NOWHERE else (2, IN_ORDER))
    assert len(data(folder)) == before + len(written)


def test_aborted_records_that_were_deleted_are_a_gap(folder, proxy, take):
    commit_in_part(folder, proxy, take(), POSITION)
    topics.trim(folder.cluster, folder.prefix + "data", 0, 1)
    for _ in range(2):
        assert take().position[GAPS]["count"] == 1
        assert data(folder) == RECORDS[1:2]


def test_a_repairs_gap_is_added_to_one_that_the_transaction_itself_reports(folder, proxy, take):
    ledger, topic = take(), folder.prefix + "data"
    split(folder, proxy, DATA_1)
    with pytest.raises(Retry):
        ledger.commit(ledger.with_gaps(["the provider's"]), [(topic, *record) for record in RECORDS])
    topics.trim(folder.cluster, topic, 0, 1)
    gaps = take().position[GAPS]
    assert (gaps["count"], gaps["latest"][0]["reason"]) == (2, "the provider's")


def test_if_part_of_the_position_is_gone_nothing_is_copied_since_it_will_all_come_again(folder, proxy, take):
    commit_in_part(folder, proxy, take(), DATA_1)
    abort_the_rest(folder, "feed")
    message = folder.messages("position", "read_uncommitted")[-1]
    receipt = msgspec.json.decode(message.value(), type=Receipt)
    assert len(remainder(folder.cluster, [Found(receipt, message, committed=False)]).records) == 2 + 3
    longer = Receipt(receipt.back + 1, receipt.own + 1, receipt.spans)  # no record is at that offset
    owed = remainder(folder.cluster, [Found(longer, message, committed=False)])
    assert (owed.records, len(owed.gaps)) == ([], 1)


def abort_the_rest(folder, name):
    """As the transaction's timeout would, with no copy running."""
    with closing(Transactions(folder.cluster, folder.cluster.names.transactional_id(name, 0))) as transactions:
        transactions.fence(folder.prefix + "nothing")


def test_aborted_records_that_a_table_has_compacted_away_are_a_gap_but_replaced_ones_are_not(
    folder, proxy, take, other
):
    table = topics.ensure(folder.cluster, topics.TopicSpec(folder.prefix + "table", 1, EAGER)).name

    def values():
        return [message.value() for message in folder.messages("table", "read_uncommitted")]

    take().commit({"at": 1}, [(table, b"ours", b"key", 0)])
    until(lambda: other.commit([(table, b"theirs", b"key", 0)]) or b"ours" not in values())
    ledger = take()
    assert GAPS not in ledger.position

    split(folder, proxy, POSITION)
    with pytest.raises(Retry):
        ledger.commit({"at": 2}, [(table, b"lost", b"key", 0)])
    abort_the_rest(folder, "feed")
    until(lambda: b"lost" not in values())
    other.commit([(table, b"theirs", b"another key", 0)])
    assert "1 aborted records" in take().position[GAPS]["latest"][0]["reason"]


def choosing(is_position):
    def choose(places):
        chosen = [place for place in places if ("_feedline." in place[0]) == is_position]
        return chosen if len(chosen) < len(places) else []

    return choose


@pytest.mark.parametrize("is_position", [True, False])
def test_a_processor_keeps_its_records_offsets_and_state_together(folder, proxy, is_position):
    source = Source(folder, "in")
    folder.write("processors/out.toml", {"input": "in", "dedupe": "id"})
    source.send(("a", {"n": 1}), ("b", {"n": 2}))
    trap = proxy.trap("split", choosing(is_position))
    assert "the rest is now written" in folder.catch_up().stderr
    assert trap.delivered.result(0)
    source.send(("a", {"n": 3}), ("c", {"n": 4}))
    folder.catch_up()
    assert folder.keys("out") == ["a", "b", "c"]


@pytest.mark.parametrize("is_position", [True, False])
async def test_a_connector_keeps_its_records_and_position_together(folder, proxy, is_position):
    async with DatabankSimulator() as databank:
        for _ in range(5):
            databank.publish()
        folder.connect("databank", databank, start="1h")
        trap = proxy.trap("split", choosing(is_position))
        await asyncio.to_thread(folder.catch_up)
        assert trap.delivered.result(0)
        assert folder.audit("databank", databank).exact


async def test_records_whose_aborted_position_was_compacted_away_are_reported(folder, proxy):
    offsets = "_feedline.offsets.databank"
    topics.ensure(folder.cluster, topics.TopicSpec(folder.prefix + offsets, 1, EAGER))
    async with DatabankSimulator() as databank:
        databank.publish()
        folder.connect("databank", databank, start="1h")
        await asyncio.to_thread(folder.catch_up)
        databank.publish()
        trap, copy = proxy.trap("split", choosing(is_position=False)), folder.start()
        trap.sprung.add_done_callback(lambda _: copy.kill())
        await asyncio.wrap_future(trap.delivered)
        abort_the_rest(folder, "databank")
        await eventually(lambda: len(folder.messages(offsets, "read_uncommitted")) == len(folder.messages(offsets)))
    folder.command("pause", "databank")  # whoever takes the position first must keep the news
    assert "The last 1 records of" in folder.command("gaps", "list", "databank").stdout
