"""Replays a connector's dead letters."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast

from confluent_kafka import Message
from xxhash import xxh3_128_digest

from feedline import jsontext
from feedline.config.unit import Unit
from feedline.connectors.contract import DeadLetter, Record
from feedline.kafka import topics
from feedline.kafka.dead_letters import Letter, StoredLetter
from feedline.kafka.ledger import Ledger
from feedline.kafka.writer import Work, size_limit
from feedline.operate.decoding import decoder
from feedline.operate.replay import Replay, StillFails
from feedline.runtime.feed_writer import FeedWriter, own_keys

ARRIVED = "feedline-arrived"
"""A replayed record's header: when its letter was written, in milliseconds since the epoch."""

Place = tuple[str, bytes]
"""An output and a key."""


class FeedReplay(Replay):
    def __init__(self, ledger: Ledger, unit: Unit) -> None:
        self.ledger, self._unit = ledger, unit
        self._newest_letter: dict[Place, int] = {}  # its offset
        self._newest_record: dict[Place, tuple[int, bytes]] = {}  # of a table: its time and digest
        self._written: set[tuple[Place, bytes]] = set()  # of other topics: every digest
        self._uncommitted: list[Record] = []

    def survey(self, letters: Iterable[StoredLetter]) -> None:
        cluster = self.ledger.cluster
        self._feed = FeedWriter(self.ledger, self._unit, datetime.now(UTC))
        for stored in letters:
            with suppress(StillFails):
                self._newest_letter[_place(self._record(stored.letter))] = stored.offset
        decode = decoder(cluster.registry)
        for output in {output for output, _ in self._newest_letter}:
            topic = self._feed.topics[output]
            for message in topics.read_whole(cluster, topic):
                if (place := (output, message.key() or b"")) in self._newest_letter:
                    digest = b""
                    with suppress(ValueError, KeyError):  # a tombstone, or not a record of ours
                        digest = _digest(decode(message.value() or b"")["raw"].encode())
                    self._written.add((place, digest))
                    newest = self._newest_record.get(place, (0, b""))[0]  # a key moves if partitions are added
                    if _arrived(message) >= newest:
                        self._newest_record[place] = _arrived(message), digest

    def deliver(self, stored: StoredLetter, work: Work) -> bool:
        record = self._record(stored.letter)
        place, digest, topic = _place(record), _digest(record.raw), self._feed.topics[record.output]
        if topic.is_table:
            millis, latest = self._newest_record.get(place, (-1, None))
            if stored.offset < self._newest_letter[place] or millis >= stored.millis or latest == digest:
                return False
        elif (place, digest) in self._written:
            return False
        if stored.letter.masked:
            raise StillFails("a secret was masked in it, so it is no longer the provider's item")
        self._feed.add(own := Work(), [record])
        if own.dead_letters:
            raise StillFails(f"it is over the {size_limit(topic):,} bytes that {topic.name} takes (max.message.bytes)")
        work.records += [(*out, None, None, 0, [(ARRIVED, str(stored.millis))]) for out in own.records]
        self._written.add((place, digest))
        self._uncommitted.append(record)
        return True

    def commit(self, work: Work) -> None:
        records, self._uncommitted = self._uncommitted, []
        if records:
            work.position |= self._feed.connector.replayed(own_keys(self.ledger.position), records, datetime.now(UTC))
        self._feed.writer.commit(work)

    def _record(self, letter: Letter) -> Record:
        if letter.origin not in self._feed.topics:
            raise StillFails(f"the connector no longer has the output {letter.origin!r}")
        entry = self._feed.connector.record(letter.payload, letter.origin)
        if isinstance(entry, DeadLetter):
            raise StillFails(entry.reason)
        return entry


def _place(record: Record) -> Place:
    return record.output, record.key.encode()


def _digest(raw: bytes | None) -> bytes:
    """Whatever the spacing, in which a provider's stream and pages may differ."""
    if raw is None:
        return b""
    with suppress(ValueError, RecursionError):
        raw = jsontext.dump(jsontext.parse(raw))
    return xxh3_128_digest(raw)


def _arrived(message: Message) -> int:
    """An earlier replay's record is only as new as its letter was."""
    return int(dict(cast(Any, message.headers()) or ()).get(ARRIVED) or message.timestamp()[1])
