import json
import random
from collections import Counter
from contextlib import aclosing
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from feedline.connectors.feedfm import FeedFm
from feedline.connectors.feedfm.connector import STATION
from feedline.errors import Fatal
from feedline.records.encoder import Encoder
from feedline.simulators.feedfm import FeedFmSimulator
from feedline.testing.clock import FastClock
from feedline.testing.memory import MemoryFeed


class SkippingClock(FastClock):
    """Moves only when slept on or advanced, so a loaded machine cannot let an error's minute run out."""

    def __init__(self):
        super().__init__(speed=1)
        self._now = 1_800_000_000.0

    def time(self):
        return self._now

    def advance(self, seconds):
        self._now += seconds

    async def sleep(self, seconds):
        self.advance(max(seconds, 0))
        await super().sleep(0)


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def fm(clock):
    async with FeedFmSimulator(clock) as provider:
        yield provider


@pytest.fixture
def connect(fm, clock):
    return lambda **settings: MemoryFeed(FeedFm(**fm.settings() | {"poll_interval": "30s"} | settings), clock)


@pytest.fixture
async def feed(connect):
    async with connect() as feed:
        yield feed


@pytest.fixture
async def probing(connect):
    async with connect(probe=True) as feed:
        yield feed


def add(fm, count):
    return [fm.add() for _ in range(count)]


def removed(feed):
    return [record.key for record in feed.records if record.raw is None]


def outcomes(feed):
    return [(key, item and item["outcome"]) for key, item in feed.delivered().get("playability", [])]


def routes(fm):
    return Counter(f"{call.method} {urlsplit(call.url).path.split('/')[3]}" for call in fm.calls)


def most_errors_in_a_minute(fm):
    times = [reservation.time for reservation in fm.reservations if reservation.code]
    return max(sum(start <= time <= start + 60 for time in times) for start in times)


async def run_for(feed, seconds):
    end = feed.context.clock.time() + seconds
    await feed.read_until(lambda: feed.context.clock.time() >= end)


async def test_additions_edits_and_removals_arrive_once(fm, feed):
    first, second, _ = add(fm, 3)
    await feed.catch_up()
    fm.edit(first, name="Renamed")
    fm.remove(second)
    await feed.catch_up()
    await feed.catch_up()
    assert feed.delivered() == fm.log
    assert feed.connector.show(feed.position) == {"stations": 2}
    assert routes(fm).keys() == {"GET station"}


async def test_an_unchanged_catalogue_changes_no_position(fm, feed):
    [key] = add(fm, 1)
    await feed.catch_up()
    fm.stations[key] = dict(reversed(fm.stations[key].items()), last_play_start="2027-01-01T00:00:00Z")
    async with aclosing(feed.connector.read(feed.position, feed.context)) as batches:
        batch = await anext(batches)
    assert (batch.caught_up, batch.position, batch.entries) == (True, {}, ())


@pytest.mark.parametrize("gives_total", [True, False])
@pytest.mark.parametrize(("first_page", "page_zero"), [(0, "same"), (1, "same"), (1, "empty"), (1, "refused")])
async def test_every_page_is_read_however_pages_are_counted(fm, feed, first_page, page_zero, gives_total):
    fm.first_page, fm.page_zero, fm.gives_total, fm.largest_page = first_page, page_zero, gives_total, 3
    add(fm, 10)
    await feed.catch_up()
    assert feed.delivered() == fm.log


@pytest.mark.parametrize("gives_total", [True, False])
async def test_paging_that_has_no_effect_is_reported_and_can_be_mended(fm, feed, connect, gives_total):
    fm.page_parameter, fm.largest_page, fm.gives_total = "p", 20, gives_total
    add(fm, 25)
    await feed.read_until(lambda: feed.retries or feed.caught_up)
    assert "[paging]" in str(feed.retries[0])
    async with connect(paging={"page_parameter": "p"}) as mended:
        await mended.catch_up()
    assert len(mended.records) == 25


@pytest.mark.parametrize("status", [400, 404, 422, 500])
@pytest.mark.parametrize(("count", "size"), [(7, 3), (6, 3), (2, 100)])
async def test_a_pager_that_refuses_pages_outside_the_catalogue_is_read(fm, connect, status, count, size):
    fm.first_page, fm.no_page_status = 1, status
    keys = add(fm, count)
    async with connect(paging={"size": size}) as feed:
        await feed.catch_up()
        fm.remove(keys[0])
        await feed.catch_up()
    assert (feed.delivered(), feed.retries) == (fm.log, [])


async def test_without_a_total_a_refused_page_proves_the_end_only_after_a_short_one(fm, feed, connect):
    fm.first_page, fm.no_page_status, fm.gives_total, fm.largest_page = 1, 404, False, 3
    keys = add(fm, 7)
    await feed.read_until(lambda: feed.retries)
    assert "first_page = 1" in str(feed.retries[0])
    async with connect(paging={"first_page": 1}) as mended:
        await mended.catch_up()
        fm.remove(keys[0])
        await mended.read_until(lambda: len(mended.retries) == 3)
        assert not removed(mended)
        fm.remove(keys[1])
        await mended.catch_up()
    assert sorted(removed(mended)) == sorted(keys[:2])


async def test_a_lasting_doubt_is_looked_into_soon_only_once(fm, feed):
    fm.page_parameter, fm.largest_page = "p", 2
    add(fm, 3)
    await feed.read_until(lambda: len(feed.retries) == 3)
    assert [retry.after for retry in feed.retries] == [10, 30, 30]
    fm.page_parameter = "page"
    await feed.catch_up()
    assert "doubted" not in feed.position


async def test_a_station_that_single_scans_miss_is_not_removed(fm, feed):
    key, _ = add(fm, 2)
    await feed.catch_up()
    fm.hidden = [{key}, set(), {key}, set()]
    await feed.read_until(lambda: not fm.hidden)
    assert len(feed.records) == 2


@pytest.mark.parametrize("fault", ["failed", "no music", "failed with 200", "partial", "empty", "html"])
async def test_a_bad_scan_removes_nothing(fm, feed, fault):
    fm.largest_page = 2
    keys = add(fm, 5)
    await feed.catch_up()
    fm.catalogue_error = {"failed": 18, "no music": 19, "failed with 200": 9}.get(fault)
    fm.page_parameter = "p" if fault == "partial" else "page"
    fm.hidden = [set(keys)] * 9 if fault == "empty" else []
    fm.lasting_fault = "html" if fault == "html" else None
    if fault == "no music":
        with pytest.raises(Fatal, match="403"):
            await feed.catch_up()
    else:
        await feed.read_until(lambda: len(feed.retries) == 3 or feed.caught_up)
    assert not feed.caught_up
    assert not removed(feed)


async def test_a_station_with_no_uuid_is_one_dead_letter_and_is_then_forgotten(fm, feed):
    odd, _ = fm.add("no_id"), fm.add()
    await feed.catch_up()
    await feed.catch_up()
    assert [letter.output for letter in feed.dead_letters] == ["stations"]
    del fm.stations[odd]
    await feed.catch_up()
    await feed.catch_up()
    assert len(feed.position) == len(feed.records) == 1


async def test_odd_stations_are_delivered_unchanged(fm, feed):
    for oddity in ("wrong_type", "lone_surrogate", "big_integer"):
        fm.publish(oddity)
    await feed.catch_up()
    assert feed.delivered() == fm.log
    encoder = Encoder(STATION, 1)
    for record in feed.records:
        encoder.encode([record.item], [record.raw])
    assert encoder.misfits == {fm.odd_column: 1}


@pytest.mark.parametrize("header", ["Authorization", "X-Authorization"])
async def test_credentials_go_in_exactly_one_header(fm, connect, header):
    add(fm, 1)
    async with connect(auth_header=header, access_ttl="1h", probe=True) as feed:
        await feed.catch_up()
    assert len(routes(fm)) == 5
    assert all([name for name in call.headers if "Authorization" in name] == [header] for call in fm.calls)


@pytest.mark.parametrize("settings", [{}, {"access_ttl": "1h"}])
async def test_a_wrong_secret_stops_after_one_call(fm, connect, settings):
    async with connect(secret="not-the-right-secret", **settings) as feed:
        with pytest.raises(Fatal, match=r"401: .*token and secret"):
            await feed.catch_up()
    assert len(fm.calls) == 1


async def test_credentials_are_not_sent_unencrypted_off_this_machine(fm, feed, monkeypatch):
    monkeypatch.setattr("feedline.transports.network.is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(Fatal, match="not encrypted"):
        await feed.catch_up()
    assert not fm.calls


async def test_access_pairs_are_renewed_before_they_expire_and_all_revoked(fm, connect):
    add(fm, 1)
    async with connect(access_ttl="5m") as feed:
        await run_for(feed, 600)
    assert routes(fm)["POST access_token"] == routes(fm)["DELETE access_token"] == 3
    assert list(fm.credentials) == [fm.token]
    consumer = fm.calls[0].headers["Authorization"]
    assert all((call.headers["Authorization"] == consumer) == ("access_token" in call.url) for call in fm.calls)
    assert not any(secret in json.dumps(feed.position) for secret in fm.secrets())


async def test_an_access_pair_that_ends_early_is_minted_again(fm, connect):
    add(fm, 1)
    async with connect(access_ttl="1h") as feed:
        await feed.read_until(lambda: fm.disturb() or feed.batches == 3)
    assert routes(fm)["POST access_token"] == 2
    assert not feed.retries


async def test_an_access_pair_can_read_but_not_mint(fm, connect):
    token, secret = fm.issue(minted_by=fm.token)
    add(fm, 1)
    async with connect(token=token, secret=secret) as feed:
        await feed.catch_up()
    assert feed.records
    async with connect(token=token, secret=secret, access_ttl="1h") as feed:
        with pytest.raises(Fatal, match=r"403: .*are an access pair"):
            await feed.catch_up()


@pytest.mark.parametrize(("code", "cause"), [(6, "another consumer"), (17, "an access pair and not"), (18, "500")])
async def test_a_refused_revocation_is_explained_without_the_token(fm, connect, caplog, code, cause):
    fm.revocation_error = code
    caplog.set_level("DEBUG")
    async with connect(access_ttl="1h") as feed:
        await feed.catch_up()
    assert "not revoked" in caplog.text
    assert cause in caplog.text
    assert not any(secret in caplog.text for secret in fm.secrets())


async def test_a_sample_mints_and_reserves_nothing(fm, connect):
    keys = add(fm, 2)
    async with connect(access_ttl="1h", probe=True) as feed:
        assert [record.key for record in await feed.connector.sample(feed.context)] == keys
    assert routes(fm).keys() == {"GET station"}


async def test_the_probe_records_outcomes_and_never_reports_a_play(fm, probing):
    keys = add(fm, 5)
    fm.play_errors = dict(zip(keys[1:], [9, 24, 19, 6], strict=True))
    await probing.catch_up()
    expected = ["playable", "exhausted", "format_unavailable", "no_music", "refused"]
    assert sorted(outcomes(probing)) == sorted(zip(keys, expected, strict=True))
    assert {urlsplit(call.url).path for call in fm.calls} == {
        f"/api/v3/{end}" for end in ("station", "session", "play")
    }
    assert "audio" not in json.dumps([probing.delivered(), probing.position])


async def test_an_outcome_is_rechecked_daily_and_written_only_when_it_changes(fm, probing, clock):
    key, _ = add(fm, 2)
    await run_for(probing, 120)
    assert len(fm.reservations) == 2
    fm.play_errors[key] = 19
    clock.advance(86400)
    await probing.catch_up()
    fm.remove(key)
    await probing.catch_up()
    assert len(fm.reservations) == 4
    assert outcomes(probing)[2:] == [(key, "no_music"), (key, None)]


async def test_an_exhausted_station_is_left_alone_until_its_music_changes(fm, probing, clock):
    [key] = add(fm, 1)
    fm.play_errors[key] = 9
    await probing.catch_up()
    clock.advance(3 * 86400)
    fm.edit(key, name="Renamed", id="1")
    await probing.catch_up()
    assert len(fm.reservations) == 1
    fm.play_errors.clear()
    fm.edit(key)
    await probing.catch_up()
    assert outcomes(probing) == [(key, "exhausted"), (key, "playable")]


async def test_a_client_id_is_minted_once_for_each_connector(fm, connect):
    for _ in range(2):
        async with connect(probe=True) as feed:
            for _ in range(2):
                fm.add()
                await feed.catch_up()
    assert routes(fm)["POST session"] == len({reservation.client_id for reservation in fm.reservations}) == 2


async def test_a_client_id_may_have_23_characters_but_not_24(fm, connect):
    fm.add()
    async with connect(probe=True, client_id="x" * 23) as feed:
        await feed.catch_up()
    assert [reservation.client_id for reservation in fm.reservations] == ["x" * 23]
    with pytest.raises(ValidationError, match="23 characters"):
        connect(client_id="x" * 24)


@pytest.mark.parametrize("wrong", [{"token": "token:secret"}, {"access_ttl": "1s"}, {"auth_header": "both"}])
async def test_unusable_settings_are_refused(connect, wrong):
    with pytest.raises(ValidationError, match=next(iter(wrong))):
        connect(**wrong)


async def test_twelve_exhausted_stations_cause_no_throttle_across_restarts(fm, probing):
    fm.play_errors = dict.fromkeys(add(fm, 12), 9)
    while len(outcomes(probing)) < 12:
        count = len(outcomes(probing))
        await probing.read_until(lambda count=count: len(outcomes(probing)) > count)
    assert [reservation.code for reservation in fm.reservations] == [9] * 12
    assert most_errors_in_a_minute(fm) == 5


async def test_errors_count_even_if_every_answer_is_lost_in_a_crash(fm, probing):
    fm.play_errors = dict.fromkeys(add(fm, 2), 9)
    committed = {}
    for _ in range(12):
        asked = len(fm.reservations)
        async with aclosing(probing.connector.read(dict(committed), probing.context)) as batches:
            async for batch in batches:
                if len(fm.reservations) > asked:
                    break
                if batch.durable:
                    committed |= batch.position
    assert len(fm.reservations) == 12
    assert most_errors_in_a_minute(fm) <= 5


async def test_a_throttle_is_waited_out_across_restarts_while_scans_go_on(fm, probing):
    fm.add()
    await probing.catch_up()
    fm.throttle(probing.position["client_id"])
    fm.add()
    await probing.read_until(lambda: "throttled_until" in probing.connector.show(probing.position))
    late = fm.add()
    await run_for(probing, 100)
    assert probing.records[-1].key == late
    await probing.catch_up()
    assert [reservation.code for reservation in fm.reservations] == [None, 22, None, None]
    assert fm.reservations[2].time - fm.reservations[1].time >= 300
    assert routes(fm)["POST session"] == 1


async def test_a_station_whose_probe_always_fails_holds_up_no_other_and_no_removal(fm, probing):
    failing, other, *_ = add(fm, 6)
    fm.play_errors[failing] = 18
    await probing.read_until(lambda: len(outcomes(probing)) == 5 and len(probing.retries) > 10)
    fm.remove(other)
    await probing.read_until(lambda: removed(probing) == [other, other], timeout=20)
    assert most_errors_in_a_minute(fm) <= 5


@pytest.mark.parametrize("seed", range(4))
async def test_restarts_from_any_earlier_batch_lose_and_repeat_nothing(fm, feed, seed):
    chance, fm.largest_page = random.Random(seed), 10
    for _ in range(25):
        position, count, stop = feed.position, len(feed.records), feed.batches + chance.randint(1, 4)

        def done(stop=stop):
            for _ in range(chance.randrange(4)):
                fm.publish()
            return feed.batches >= stop

        await feed.read_until(done)
        if chance.random() < 0.3:
            feed.position, feed.records = position, feed.records[:count]
    await feed.catch_up()
    assert removed(feed)
    assert fm.audit(feed.delivered()).exact
