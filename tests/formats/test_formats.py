"""Samples in the numbered folders are what that format stored. Never change one: add a folder for a new format."""

import json
from base64 import b64decode
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import Producer

from feedline.connectors.catalog import connector_class
from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.dead_letters import read_letters
from feedline.kafka.receipts import Receipt, spans
from feedline.kafka.transactions import grouped
from feedline.processors.ledger import StateLedger
from feedline.processors.stores import Seen, Values
from feedline.records.decoder import Decoder
from feedline.runtime.feed_writer import feed_ledger, own_keys, source_identity

HERE = Path(__file__).parent
CONNECTORS = {path.stem: json.loads(path.read_text()) for path in sorted(HERE.glob("1/connectors/*.json"))}
OTHERS = json.loads((HERE / "1/others.json").read_text())
THEN = 1798900000000


def connector(name):
    settings = dict(CONNECTORS[name]["settings"])
    (part,) = connector_class(settings.pop("type"))(**settings).parts().values()
    return part


def plain(value):
    return json.loads(msgspec.json.encode(value))


def restore(folder, topic, records):
    topics.ensure(folder.cluster, topics.TopicSpec(topic))
    producer = Producer({"bootstrap.servers": folder.servers.bootstrap_servers, "enable.idempotence": True})
    for key, value in records:
        producer.produce(topic, value, key)
    assert producer.flush(60) == 0


@pytest.mark.parametrize("name", CONNECTORS)
def test_a_record_reads_as_it_did_and_its_item_keeps_its_key_and_column_types(name):
    record = CONNECTORS[name]["record"]
    columns = Decoder(record["schema"]).decode(b64decode(record["value"]))
    assert plain(columns) == record["columns"]
    assert connector(name).record(columns["raw"].encode(), record["output"]).key == record["key"]
    schema = connector(name).outputs()[record["output"]].type.schema()
    assert schema["name"] == record["schema"]["name"]
    types = {field["name"]: field["type"] for field in schema["fields"]}
    assert [types.get(field["name"]) for field in record["schema"]["fields"]] == [
        field["type"] for field in record["schema"]["fields"]
    ]


def test_positions_mean_what_they_did(folder):
    for name, sample in CONNECTORS.items():
        ledger = feed_ledger(folder.cluster, name)
        restore(folder, ledger.topic, sample["position"])
        ledger.read()
        assert plain(connector(name).show(own_keys(ledger.position))) == sample["shown"]
        assert ledger.position["_bindings"]["the source"] == source_identity(connector(name))


def test_processor_state_and_dead_letters_mean_what_they_did(folder):
    stores = {"id": Seen(values=False), "change": Seen(values=True), "total": Values()}
    for name, store in stores.items():
        ledger = StateLedger(folder.cluster, name, 0, store)
        restore(folder, ledger.topic, [(None, b64decode(value)) for value in OTHERS[name]])
        ledger.read()
        assert ledger.position["offsets"] == {"in": 3}
    value = b64decode(OTHERS["input"])
    tries = [(b"a", value), (b"a", b"changed"), (b"b", value)]
    assert [stores["id"].admit(*pair, THEN) for pair in tries] == [False, False, True]
    assert [stores["change"].admit(*pair, THEN) for pair in tries] == [False, True, True]
    assert [stores["total"].get(key, THEN) for key in (b"in\0a", b"in\0b")] == [b"1", None]

    restore(folder, folder.cluster.names.dead_letters("sse"), [("k", b64decode(v)) for v in OTHERS["dead letter"]])
    (stored,) = read_letters(folder.cluster, "sse")
    assert stored.letter.reason == "the item has no id"
    assert "id" not in json.loads(stored.letter.payload)


def test_a_receipt_means_what_it_did():
    stored = msgspec.json.decode((HERE / "1/receipt.json").read_bytes(), type=Receipt)
    groups = grouped([("out", b"value", b"a", 0), ("out", None, b"b", 0), ("out", b"value", None, 1)])
    assert stored == Receipt(back=3, own=2, spans=spans(groups, {("out", 0): range(7, 10), ("out", 1): range(4, 5)}))


def test_a_newer_format_is_refused_and_left_alone(folder):
    feed, state = feed_ledger(folder.cluster, "feed"), StateLedger(folder.cluster, "state", 0)
    restore(folder, feed.topic, [("_format", "2"), ("place", b"\xff not JSON")])
    restore(folder, state.topic, [(None, msgspec.msgpack.encode({"position": {"_format": 2}, "novelty": 1}))])
    for ledger in (feed, state):
        with pytest.raises(Fatal, match="format 2, from a newer feedline"):
            ledger.take()
        ledger.close()
    assert len(folder.messages("_feedline.offsets.feed")) == 2
    assert len(folder.messages("_feedline.state.state")) == 1
