import asyncio
import json
import random
from contextlib import aclosing
from datetime import timedelta
from itertools import pairwise

import pytest
from aiohttp import web
from pydantic import ValidationError

from feedline import jsontext
from feedline.connectors.rpde import ITEM, Imin, Rpde
from feedline.errors import ConfigError, Fatal
from feedline.records.encoder import Encoder
from feedline.simulators.base import json_response
from feedline.simulators.imin import FIRST_CHANGE, IminSimulator, RpdeSimulator
from feedline.testing.clock import FastClock
from feedline.testing.memory import MemoryFeed
from tests.support.samples import SAMPLES, needs_samples
from tests.support.waiting import eventually

FEED = "session-series"


@pytest.fixture
def clock():
    return FastClock()


@pytest.fixture
async def imin(clock):
    async with IminSimulator(clock) as provider:
        provider.feeds, provider.page_size, provider.token_seconds = [FEED], 3, 10**9
        yield provider


@pytest.fixture
async def feed(imin, clock):
    async with MemoryFeed(Imin(**imin.settings()).parts()[FEED], clock) as feed:
        yield feed


@pytest.fixture
async def publisher(clock):
    async with RpdeSimulator(clock) as provider:
        yield provider


@pytest.fixture
async def plain(publisher, clock):
    async with MemoryFeed(Rpde(**publisher.settings()), clock) as feed:
        yield feed


def item(key, **data):
    return {"state": "updated", "kind": "SessionSeries", "id": key, "modified": 1, "data": data}


def put(provider, *keys):
    for key in keys:
        provider.put(item(key), provider.feeds[0])


def keys(feed):
    return "".join(record.key for record in feed.records)


def cdn_calls(imin):
    return [call for call in imin.calls if call.url.startswith(imin.cdn_url + "/")]


def columns(item):
    return {column.name: column.value(item) for column in ITEM.columns}


async def scripted(provider, pages):
    """Serves each page at the path and query that is its key, and returns the origin."""

    async def answer(request):
        return json_response(pages[request.raw_path])

    return await provider.serve([web.get("/{path:.*}", answer)])


async def test_the_empty_first_page_is_not_the_end(imin, feed):
    put(imin, *"abcdefg")
    await feed.catch_up()
    assert keys(feed) == "abcdefg"


async def test_an_expired_token_is_renewed_without_a_resync_or_a_false_end(imin, feed):
    put(imin, *"abcdefghijkl")
    await feed.read_until(lambda: imin.expire_tokens() if len(feed.records) == 3 else feed.caught_up)
    assert keys(feed) == "abcdefghijkl"
    assert len(imin.secrets()) == 3
    assert not feed.retries


async def test_only_the_last_page_is_waited_for(imin):
    class Unhurried(FastClock):
        async def sleep(self, seconds):
            assert not seconds
            await super().sleep(0)

    put(imin, *"abcdefghijkl")
    async with MemoryFeed(Imin(**imin.settings()), Unhurried()) as feed:
        await feed.read_until(lambda: imin.expire_tokens() if len(feed.records) == 3 else feed.caught_up)
    assert len(feed.records) == 12


async def test_the_last_page_is_polled_8_seconds_apart_through_faults_and_restarts(imin, feed):
    await feed.catch_up()
    await feed.read_until(lambda: len(cdn_calls(imin)) >= 4)
    await feed.read_until(lambda: imin.next_faults.append("500") or feed.retries)
    imin.next_faults.clear()
    await feed.catch_up()
    await feed.catch_up()
    assert any(call.fault for call in cdn_calls(imin))
    assert min(b.time - a.time for a, b in pairwise(cdn_calls(imin))) >= 8


async def test_an_idle_feed_changes_no_position(imin, feed):
    put(imin, "a")
    await feed.catch_up()
    async with aclosing(feed.connector.read(feed.position, feed.context)) as batches:
        for _ in range(2):
            batch = await anext(batches)
            assert (batch.caught_up, batch.position, batch.entries) == (True, {}, [])


async def test_the_next_page_is_fetched_while_a_batch_is_written(imin, feed):
    put(imin, *"abcdefghijkl")
    async with aclosing(feed.connector.read({}, feed.context)) as batches:
        assert len((await anext(batches)).entries) == 3
        await eventually(lambda: len(cdn_calls(imin)) == 2)
    assert not [task for task in asyncio.all_tasks() if "._fetch()" in repr(task)]


async def test_a_failure_ahead_does_not_lose_the_page_before_it(imin, feed):
    put(imin, *"abcdef")
    imin.next_faults.extend([None, None, "500"])
    await feed.read_until(lambda: feed.retries)
    assert keys(feed) == "abc"
    await feed.catch_up()
    assert keys(feed) == "abcdef"


async def test_a_token_loop_is_backed_off(imin, feed):
    put(imin, "a")
    imin.refuses_tokens = True
    await feed.read_until(lambda: feed.retries)
    assert "loop" in str(feed.retries[0])
    assert len(imin.calls) <= 7
    assert not feed.batches
    imin.refuses_tokens = False
    await feed.catch_up()
    assert keys(feed) == "a"


@pytest.mark.parametrize("redirects", [False, True])
async def test_the_key_goes_to_the_authentication_host_alone(imin, feed, redirects):
    imin.redirects = redirects
    put(imin, *"abcd")
    await feed.catch_up()
    assert keys(feed) == "abcd"
    assert {call.headers.get("X-API-KEY") for call in cdn_calls(imin)} == {None}


async def test_a_restart_resumes_through_the_authentication_host_with_no_saved_token(imin, feed):
    put(imin, *"abcd")
    await feed.catch_up()
    assert not any(secret in json.dumps(feed.position) for secret in imin.secrets())
    imin.calls.clear()
    await feed.catch_up()
    assert imin.calls[0].url == f"{imin.url}/firehose/standard/v2/{FEED}?afterChangeNumber={FIRST_CHANGE + 4}"
    assert keys(feed) == "abcd"


async def test_a_deletion_is_a_tombstone(imin, feed):
    imin.put({"state": "deleted", "kind": "SessionSeries", "id": 7, "modified": 2}, FEED)
    await feed.catch_up()
    assert [(record.key, record.raw) for record in feed.records] == [("7", None)]
    assert feed.connector.outputs()[""].table
    assert feed.connector.dead_letter_retention == timedelta(hours=12)


@pytest.mark.parametrize(
    ("change", "position", "message"),
    [
        ({"api_key": "not-the-right-key"}, "", "403: .*api_key"),
        ({"feeds": ["sesions"]}, "", "404: .*sesions"),
        ({}, "?afterChangeNumber=x", "400: .*offsets set"),
    ],
)
async def test_authentication_errors_stop_with_a_remedy(imin, clock, change, position, message):
    async with MemoryFeed(Imin(**imin.settings() | change), clock) as feed:
        feed.position = {"next": feed.connector.first_url() + position}
        with pytest.raises(Fatal, match=message):
            await feed.catch_up()


async def test_a_key_lost_on_the_way_is_named(imin, clock):
    async def move(request):
        raise web.HTTPFound(imin.url + request.path)

    url = await imin.serve([web.get("/{path:.*}", move)]) + "/firehose/standard/v2"
    async with MemoryFeed(Imin(**imin.settings() | {"url": url}), clock) as feed:
        with pytest.raises(Fatal, match="401: the key did not reach"):
            await feed.catch_up()


async def test_a_firewall_at_the_cdn_is_retried_and_no_token_is_shown(imin, feed):
    imin.cdn_status = 403
    await feed.read_until(lambda: feed.retries)
    assert "403" in str(feed.retries[0])
    assert "jwt" not in str(feed.retries[0])


@pytest.mark.parametrize("read", ["abc", "abcd"])
async def test_a_link_that_loses_its_place_never_starts_a_resync(imin, feed, read):
    put(imin, *read)
    await feed.catch_up()
    imin.links_back = True
    await feed.read_until(lambda: feed.retries)
    assert "links back" in str(feed.retries[0])
    assert keys(feed) == read


async def test_a_page_that_links_to_itself_is_delivered_once(imin, feed):
    imin.links_to_itself = True
    put(imin, "a")
    await feed.read_until(lambda: feed.retries)
    put(imin, "b")
    await feed.read_until(lambda: len(feed.retries) == 2)
    imin.links_to_itself = False
    put(imin, "c")
    await feed.catch_up()
    assert keys(feed) == "abc"
    assert "taken" not in feed.position


async def test_a_long_absence_is_a_gap_but_a_long_quiet_is_not(imin, feed, clock):
    put(imin, "a")
    for _ in range(4):
        await feed.catch_up()
        clock.advance(86400)
    assert not feed.gaps
    clock.advance(2 * 86400)
    await feed.catch_up()
    await feed.catch_up()
    assert ["3 days" in gap.reason for gap in feed.gaps] == [True]


async def test_a_position_is_shown_and_moved_by_change_number(imin, feed, clock):
    put(imin, *"abcd")
    feed.position = feed.connector.move({}, {"afterChangeNumber": str(FIRST_CHANGE + 2)}, clock.now())
    await feed.catch_up()
    assert keys(feed) == "cd"
    assert feed.connector.show(feed.position) == {"afterChangeNumber": str(FIRST_CHANGE + 4)}
    for wrong in [{}, {"afterChangeNumber": "1&x=2"}, {"afterTimestamp": "1", "afterId": "a"}]:
        with pytest.raises(ConfigError, match="afterChangeNumber"):
            feed.connector.move({}, wrong, clock.now())


async def test_a_sample_is_the_first_page(imin, feed):
    put(imin, *"abcd")
    assert [record.key for record in await feed.connector.sample(feed.context)] == list("abc")


def test_each_feed_is_a_part_whose_source_outlasts_keys_and_other_feeds():
    one = Imin(api_key="first-key", feeds=["slots"]).parts()
    two = Imin(api_key="second-key", feeds=["facility-uses", "slots"]).parts()
    assert one["slots"].source() == two["slots"].source() == "https://firehose.imin.co/firehose/standard/v2/slots"
    assert two["facility-uses"].source() != two["slots"].source()
    for wrong in [[], "slots", ["../slots"]]:
        with pytest.raises(ValidationError):
            Imin(api_key="first-key", feeds=wrong)


@pytest.mark.parametrize("seed", range(4))
async def test_restarts_from_any_earlier_batch_lose_and_repeat_nothing(imin, seed):
    chance = random.Random(seed)
    async with MemoryFeed(Imin(**imin.settings()), FastClock(5000)) as feed:
        for _ in range(25):
            for _ in range(chance.randrange(8)):
                imin.publish()
            position, count, stop = feed.position, len(feed.records), feed.batches + chance.randint(1, 3)
            await feed.read_until(lambda stop=stop: (chance.random() < 0.3 and imin.disturb()) or feed.batches >= stop)
            if chance.random() < 0.3:
                feed.position, feed.records = position, feed.records[:count]
        await feed.catch_up()
    audit = imin.audit({FEED: feed.delivered()[""]})
    assert audit.exact
    assert audit.delivered > 30


async def test_links_are_followed_to_the_letter_past_empty_pages(publisher, clock):
    links = ["/", *(f"/?afterId=%7e%3a{n}&afterTimestamp=5" for n in range(10))]
    pages = {here: {"next": there, "items": []} for here, there in pairwise([*links, links[-1]])}
    pages[links[-2]]["items"] = [item("a")]
    async with MemoryFeed(Rpde(url=await scripted(publisher, pages) + "/"), clock) as feed:
        await feed.catch_up()
        await feed.catch_up()
    assert keys(feed) == "a"
    assert not feed.retries
    assert feed.connector.show(feed.position) == {"afterId": "~:9", "afterTimestamp": "5"}


async def test_a_wholly_escaped_relative_link_is_understood(publisher, clock):
    link = "%2Fruns%3FafterId%3D1"
    pages = {"/runs": {"next": link, "items": [item("a")]}, "/runs?afterId=1": {"next": link, "items": []}}
    async with MemoryFeed(Rpde(url=await scripted(publisher, pages) + "/runs"), clock) as feed:
        await feed.catch_up()
    assert keys(feed) == "a"


@pytest.mark.parametrize(
    "page",
    [
        "No more items",
        {"items": []},
        {"next": "/"},
        {"next": "/", "items": None},
        {"next": 1, "items": []},
        {"next": "/?afterChangeNumber=4", "items": [item("a")]},
    ],
)
async def test_a_malformed_or_backward_page_is_retried_in_place(publisher, clock, page):
    url = await scripted(publisher, {"/?afterChangeNumber=5": page}) + "/?afterChangeNumber=5"
    async with MemoryFeed(Rpde(url=url), clock) as feed:
        await feed.read_until(lambda: feed.retries)
    assert not feed.batches


async def test_a_key_in_the_url_is_sent_but_not_saved(publisher, clock):
    publisher.needs_key = False
    put(publisher, "a")
    old, new = (Rpde(url=f"{publisher.url}/feed?sport=judo&key={key}") for key in ("old-secret", "new-secret"))
    async with MemoryFeed(old, clock) as feed:
        await feed.catch_up()
        assert "secret" not in json.dumps([feed.position, old.show({})])
        feed.connector = new
        await feed.catch_up()
    assert publisher.calls[-1].url == f"{new.url}&afterChangeNumber={FIRST_CHANGE + 1}"


async def test_a_repeated_parameter_keeps_each_value_after_a_restart(publisher, clock):
    put(publisher, "a")
    url = f"{publisher.url}/feed?kind=a&kind=b"
    async with MemoryFeed(Rpde(**publisher.settings() | {"url": url}), clock) as feed:
        await feed.catch_up()
        await feed.catch_up()
    assert publisher.calls[-1].url == f"{url}&afterChangeNumber={FIRST_CHANGE + 1}"


async def test_endless_empty_pages_are_paced(publisher, clock):
    waits = []

    async def empty(request):
        return json_response({"items": [], "next": f"?afterId={int(request.query.get('afterId', 0)) + 1}"})

    async def sleep(seconds):
        waits.append(seconds)

    clock.sleep = sleep
    async with MemoryFeed(Rpde(url=await publisher.serve([web.get("/", empty)]) + "/"), clock) as feed:
        await feed.read_until(lambda: feed.batches == 103)
    assert waits == [8] * 3


async def test_bad_items_become_dead_letters_among_good_ones(publisher, plain):
    put(publisher, "a")
    publisher.publish("no_id")
    publisher.put(item("x") | {"state": "archived"}, logged=False)
    publisher.put(item("b") | {"data": None})
    await plain.catch_up()
    assert keys(plain) == "ab"
    assert [letter.reason for letter in plain.dead_letters] == ["the item has no id", "its state is unknown"]


def test_columns_read_each_spelling():
    session = columns(item("a", superEvent={"id": "s1", "name": "Yoga"}, type="Event", remainingAttendeeCapacity=0))
    assert [session[name] for name in ("parent_id", "name", "type", "remaining")] == ["s1", "Yoga", "Event", 0]
    slot = columns(item("a", facilityUse="f1", location="Leeds", maximumUses=2))
    assert [slot[name] for name in ("parent_id", "name", "location_name", "capacity")] == ["f1", None, None, 2]


@needs_samples
async def test_every_public_sample_loads_unchanged(publisher, plain):
    texts = []
    for path in sorted(SAMPLES.glob("*.json")):
        text = path.read_bytes()
        texts.append(b'{"next": "", "items": [%s]}' % text if path.name.startswith("item-") else text)
        publisher.put_page(texts[-1])
    await plain.catch_up()
    items = [item for text in texts for item in json.loads(text)["items"]]
    assert len(items) > 500
    assert not plain.dead_letters
    assert plain.delivered()[""] == [(str(i["id"]), i if i["state"] == "updated" else None) for i in items]
    encoder, whole = Encoder(ITEM, 1), b"".join(texts)
    for record in plain.records:
        if record.raw:
            assert record.raw in whole
            encoder.encode([jsontext.parse(record.raw)], [record.raw])
    assert set(encoder.misfits) <= {"modified", "start_date", "end_date"}
