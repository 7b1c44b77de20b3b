"""The parts that need no worker. tests/examples runs a whole app."""

import json
from contextlib import asynccontextmanager

import faust
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from faust.types import TP, Message
from hypothesis import given
from hypothesis import strategies as st

from feedline import faust_support
from feedline.errors import ConfigError, Fatal
from feedline.faust_support import Avro, Progress
from feedline.records import Column, RecordType
from feedline.records.encoder import Encoder

PARTITION = TP("stories", 0)
TYPES = {
    1: RecordType("Story", "Old.", [Column("title", "string", "Its title.")]),
    2: RecordType("Story", "New.", [Column("words", "long", "Its length."), Column("title", "string", "Its title.")]),
}


def story(version):
    return Encoder(TYPES[version], version).encode([{"title": "Tides", "words": 7}], [b"{}"])[0]


@asynccontextmanager
async def reader(outages=0, scheme="feedline", **options):
    """Decodes as an app's topic does, with a registry that fails its first calls. The app never connects."""
    statuses = [503] * outages

    async def answer(request):
        if statuses:
            return web.Response(status=statuses.pop())
        return web.json_response({"schema": json.dumps(TYPES[int(request.match_info["id"])].schema())})

    registry = web.Application()
    registry.router.add_get("/schemas/ids/{id}", answer)
    async with Server(registry) as server:
        app = faust.App("test", broker=f"{scheme}://127.0.0.1:{server.port}")
        topic = app.topic("stories", schema=Avro(str(server.make_url(""))), **options)
        yield lambda value: topic.decode(Message("stories", 0, 5, 0, 0, [], "clé".encode(), value, None))


async def test_each_record_is_read_with_its_own_schema_once_the_registry_is_back(monkeypatch):
    monkeypatch.setattr(faust_support, "RETRY_SECONDS", 0)
    async with reader(outages=3) as read:
        events = [await read(value) for value in (story(1), story(2), None)]
    assert {event.key for event in events} == {"clé"}
    old = {"title": "Tides", "raw": "{}"}
    assert [event.value for event in events] == [old, old | {"words": 7}, None]


async def test_a_model_gets_its_fields_and_deletions_still_pass():
    class Story(faust.Record):
        title: str

    async with reader(value_type=Story) as read:
        assert (await read(story(2))).value.title == "Tides"
        assert (await read(None)).value is None


@pytest.mark.parametrize("value", [b"{}", b"", story(1)[:7]])
async def test_bad_bytes_raise_an_error_that_faust_does_not_skip(value):
    async with reader() as read:
        with pytest.raises(Fatal, match="offset 5 of stories"):
            await read(value)


async def test_the_stock_transport_is_refused():
    async with reader(scheme="kafka") as read:
        with pytest.raises(ConfigError, match="feedline://"):
            await read(story(1))


@given(st.sets(st.integers(0, 10**12), min_size=1, max_size=8).map(sorted).flatmap(st.permutations))
def test_progress_stops_at_the_first_unfinished_record_whatever_the_gaps_and_the_order(offsets):
    progress, end, committed = Progress(), max(offsets) + 2, 0
    progress.fetched(None, PARTITION, offsets, end)
    for n, offset in enumerate(offsets, 1):
        committed = progress.advance(PARTITION, {offset}, committed)
        assert committed == min(offsets[n:], default=end)


def test_progress_keeps_unfinished_records_until_a_new_assignment_fetches_afresh():
    progress, old, new = Progress(), object(), object()
    progress.fetched(old, PARTITION, [3, 4], 6)
    progress.fetched(old, PARTITION, [], 6)
    assert progress.advance(PARTITION, set(), 0) == 3
    progress.fetched(new, PARTITION, [4], 6)  # 3 has been compacted away
    assert progress.advance(PARTITION, {4}, 3) == 6
