import json
import tomllib
from pathlib import Path

import fastavro
import pytest
from pydantic import ValidationError

from feedline.connectors.catalog import connector_class
from feedline.connectors.contract import DeadLetter
from feedline.connectors.generic.http import Http
from feedline.connectors.generic.sse import Sse
from feedline.errors import Fatal
from feedline.records.encoder import Encoder
from feedline.secrecy import redact
from feedline.simulators.http import HttpSimulator
from feedline.simulators.journal import TOKEN_SECONDS
from feedline.testing.clock import FastClock
from feedline.testing.memory import MemoryFeed

EXAMPLES = Path(__file__).parents[3] / "connectors/examples"


def sse(**settings):
    return Sse(**{"url": "https://example.com/stream", "id": "id", **settings})


def example(name):
    settings = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    return connector_class(settings.pop("type"))(**settings)


def feed_of(provider, **settings):
    return MemoryFeed(Http(**provider.settings() | {"token": None} | settings), provider.clock)


def oauth2(provider, **more):
    return {"token_url": f"{provider.url}/token", "client_id": "reader", "client_secret": provider.key, **more}


@pytest.fixture
async def provider():
    async with HttpSimulator(FastClock(50), style="url") as simulator:
        simulator.publish()
        yield simulator


def test_an_id_is_a_dotted_path():
    connector = sse(id="meta.ids.1")
    assert connector.record(b'{"meta": {"ids": [5, 0]}}').key == "0"
    assert isinstance(connector.record(b'{"meta": {"ids": [5]}}'), DeadLetter)


def test_compound_keys_are_unambiguous_and_need_every_part():
    connector = sse(id=["a", "b"])
    pairs = [(f"x{joint}y", "z") for joint in ',:|/"'] + [("x", f"y{joint}z") for joint in ',:|/"']
    keys = [connector.record(json.dumps({"a": a, "b": b}).encode()).key for a, b in pairs]
    assert [tuple(json.loads(key)) for key in keys] == pairs
    assert isinstance(connector.record(b'{"a": "x"}'), DeadLetter)


def test_columns_keep_their_order_and_the_record_keeps_its_name():
    columns = {"z": "Long", "author": {"path": "user.name", "type": "string"}, "a": "boolean"}
    schema = sse(columns=columns).outputs()[""].type.schema()
    assert [field["name"] for field in schema["fields"]] == ["z", "author", "a", "raw"]
    assert fastavro.parse_schema(schema)["name"] == "feedline.Item"
    assert example("usgs").outputs()[""].type.name == "Item"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"columns": {"raw": "string"}}, "raw always holds"),
        ({"columns": {"user.name": "string"}}, "not an Avro name"),
        ({"columns": {"1st": "string"}}, "not an Avro name"),
        ({"columns": {"é": "string"}}, "not an Avro name"),
        ({"columns": {"a": "varchar"}}, "'string'"),
        ({"id": "a..b"}, "not a path"),
        ({"id": []}, "at least 1"),
        ({"token": "t", "username": "u"}, "only one of"),
        ({"token": "t", "headers": {"authorization": "x"}}, "only one of"),
        ({"password": "p"}, "needs a username"),
        ({"headers": {"A": "x\r\nB: y"}}, "line break"),
        ({"headers": {"A b": "x"}}, "not a header's name"),
        ({"rate_limit": 0}, "greater than 0"),
        ({"start_after": 5, "last_event_id": False}, "needs a way to resume"),
    ],
)
def test_bad_settings_are_explained(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        sse(**settings)


def test_header_values_are_secret_unless_they_are_plainly_not():
    connector = sse(headers={"X-Key": "hidden-header-value", "Accept": "text/x-notices"})
    assert redact("hidden-header-value text/x-notices") == "*** text/x-notices"
    assert "hidden-header-value" not in repr(connector)


@pytest.mark.parametrize(
    "credentials",
    [
        lambda p: {"token": p.key},
        lambda p: {"username": "reader", "password": p.key},
        lambda p: {"headers": {"Authorization": f"Bearer {p.key}"}},
        lambda p: {"secret_query": {"key": p.key}},
        lambda p: {"oauth2": oauth2(p)},
        lambda p: {"oauth2": oauth2(p, secret_in_body=True)},
    ],
)
async def test_each_kind_of_credentials_gets_in_is_never_saved_and_can_be_revoked(provider, credentials):
    async with feed_of(provider, **credentials(provider)) as feed:
        await feed.catch_up()
        assert provider.audit(feed.delivered()).exact
        assert not any(secret in json.dumps([feed.position, feed.connector.source()]) for secret in provider.secrets())
        provider.revoke()
        with pytest.raises(Fatal, match="refused"):
            await feed.catch_up()


async def test_an_oauth2_token_is_reused_renewed_in_time_and_replaced_when_refused(provider):
    async with feed_of(provider, oauth2=oauth2(provider)) as feed:
        await feed.catch_up()
        await feed.catch_up()
        assert len(provider.tokens) == 1
        provider.clock.advance(TOKEN_SECONDS)
        await feed.catch_up()
        assert (len(provider.tokens), feed.retries) == (2, [])
        provider.expire_tokens()
        await feed.catch_up()
        assert (len(provider.tokens), len(feed.retries)) == (3, 1)
        assert redact(" ".join(provider.tokens)) == "*** *** ***"


async def test_the_rate_limit_holds_across_pages_and_restarts(provider):
    async with feed_of(provider, token=provider.key, rate_limit=0.5) as feed:
        started = provider.clock.time()
        await feed.catch_up()
        await feed.catch_up()
        assert len(provider.calls) == 3
        assert all(call.time - started >= 2 * n for n, call in enumerate(provider.calls, 1))


@pytest.mark.parametrize("name", ["sse", "http"])
def test_the_templates_load(name):
    assert example(name).record(b'{"id": 1}').key == "1"


QUAKE = {"mag": 2, "time": 1, "updated": 2, "tsunami": 0} | dict.fromkeys(["alert", "status", "type", "place"], "x")
CHANGE = {"namespace": 0, "bot": False, "minor": True, "timestamp": 1, "length": {"old": 1, "new": 2}}
CHANGE |= dict.fromkeys(["wiki", "type", "user", "title", "comment"], "x")


@pytest.mark.parametrize(
    ("name", "item"),
    [
        ("usgs", {"id": "k", "properties": QUAKE, "geometry": {"coordinates": [1.5, 2.5, 3]}}),
        ("wikimedia", {"id": None, "meta": {"id": "k", "domain": "x"}, **CHANGE}),
    ],
)
def test_an_item_of_the_documented_shape_fills_every_column_of_an_example(name, item):
    connector = example(name)
    record, record_type = connector.record(json.dumps(item).encode()), connector.outputs()[""].type
    encoder = Encoder(record_type, 1)
    encoder.encode([record.item], [record.raw])
    assert record.key == "k"
    assert not encoder.misfits
    assert [column.name for column in record_type.columns if column.value(item) is None] == []
