"""A position in Kafka, and the transactions that move it together with the records that it accounts for."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from confluent_kafka import Message

from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import end_offsets, read_between, read_to_end
from feedline.kafka.receipts import Receipt, spans
from feedline.kafka.repair import Found, Remainder, remainder, unaccounted
from feedline.kafka.transactions import Outgoing, Transactions, as_outgoing, grouped
from feedline.positions import apply
from feedline.secrecy import redact
from feedline.times import iso

FORMAT = 1
_GAPS_KEPT = 20

# The runtime's own keys in a position.
FORMAT_KEY = "_format"
PAUSED = "_paused"
RESET = "_reset"  # an operator has allowed a new beginning
RELOADING = "_reloading"  # after a reset: where each table ended, until a load reaches the head
BINDINGS = "_bindings"  # what the position belongs to; set when it begins
FIXED = "_fixed"  # by an output topic's id, what may not change for as long as that topic exists
GAPS = "_gaps"
DEAD_LETTERS = "_dead_letters"  # how many
REPLAYED = "_replayed"
RECEIPT = "_receipt"  # where a transaction's records lie

# How the names of topics' bindings begin. They are stored, as well as shown.
FEED_OUTPUT, PROCESSOR_OUTPUT, INPUT = "the topic", "the output topic", "the input"

log = logging.getLogger("feedline.kafka")


class Ledger:
    """A map of JSON values in a compacted topic, one record for each key."""

    def __init__(self, cluster: Cluster, name: str, topic: str, partition: int = 0) -> None:
        self.cluster = cluster
        self.name = name
        self.topic = topic
        self.partition = partition
        self.position: dict[str, Any] = {}
        self.may_foresee = True
        """Whether a record that is just like one of ours, at the offset where ours was due, must be ours."""
        self._transactions: Transactions | None = None
        self._last: Message | None = None  # of the committed records that were read
        self._latest_receipt: Any = None

    @property
    def transactions(self) -> Transactions:
        assert self._transactions, "take() comes first"
        return self._transactions

    def take(self, *, repair: bool = True) -> None:
        """Fences, then reads: in that order, nobody can move the position after we have seen it."""
        self.close()
        self._transactions = Transactions(self.cluster, self.cluster.names.transactional_id(self.name, self.partition))
        self._transactions.fence(self.topic)
        self._transactions.settle(self.topic, [self.partition])
        self.read()
        try:
            if repair:
                self._finish_last_transaction()
        except Fatal as refusal:
            raise Fatal(
                f"{refusal}. That is needed to see that the last transaction of {self.name} is whole; to do without,"
                f" run `feedline offsets reset {self.name}`"
            ) from None

    def read(self) -> None:
        def noting(messages: Iterable[Message]) -> Iterator[Message]:
            for self._last in messages:
                yield self._last

        self._last = None
        self._load(noting(read_to_end(self.cluster, self.topic, {self.partition: 0})))
        self._latest_receipt = self.position.pop(RECEIPT, None)

    def commit(self, changes: Mapping[str, Any], records: Sequence[Outgoing] = ()) -> None:
        """One transaction. A change to None removes the key."""
        # A transaction that gains a partition late waits for Kafka once more, so the ledger always has something.
        if FORMAT_KEY not in self.position or not changes:
            changes = {FORMAT_KEY: FORMAT, **changes}
        if records:
            self._commit_with_receipt(records, list(self._records(changes)))
        else:
            self.transactions.commit(self._records(changes))
        apply(self.position, changes)

    def with_gaps(self, reasons: Sequence[str]) -> dict[str, Any]:
        """The change that adds these gap notices, if there are any."""
        if not reasons:
            return {}
        gaps, now = self.position.get(GAPS, {"count": 0, "latest": []}), iso(datetime.now(UTC))
        latest = gaps["latest"] + [{"at": now, "reason": redact(reason)[:1000]} for reason in reasons]
        return {GAPS: {"count": gaps["count"] + len(reasons), "latest": latest[-_GAPS_KEPT:]}}

    def close(self) -> None:
        if self._transactions:
            self._transactions.close()
            self._transactions = None

    def _commit_with_receipt(self, records: Iterable[Outgoing], own: list[Outgoing]) -> None:
        """Where offsets can be foreseen, the receipt goes with the records, and a second follows if it was wrong."""
        transactions, groups, here = self.transactions, grouped(records), (self.topic, self.partition)
        own = [*groups.pop(here, ()), *own]
        count = len(own)
        if foreseen := self.may_foresee and transactions.foresee(groups):
            own += self._records({RECEIPT: Receipt(count, count, spans(groups, foreseen))})
        stored = transactions.write(groups | {here: own})
        if foreseen and foreseen.items() <= stored.items():
            transactions.commit(())
        else:
            transactions.commit(self._records({RECEIPT: Receipt(len(own), count, spans(groups, stored))}))

    def _finish_last_transaction(self) -> None:
        owed = self._remainder()
        if not (owed.records or owed.gaps):
            return
        own = [message for message in owed.records if message.topic() == self.topic]
        for message in own:  # new notices go after those of the transaction itself
            if gaps := self._changes_in(message).get(GAPS):
                self.position[GAPS] = gaps
        self.commit(self.with_gaps(owed.gaps), [as_outgoing(message) for message in owed.records])
        for notice in owed.gaps or ["Kafka had committed only part of a transaction; the rest is now written"]:
            log.warning("%s: %s", self.name, notice)
        if own:
            self.read()

    def _remainder(self) -> Remainder:
        """Goes by the ledger's last committed record, and the aborted ones after it."""
        cluster, last = self.cluster, self._last
        start = 0 if last is None else (last.offset() or 0) + 2  # past its commit marker
        after = range(start, end_offsets(cluster, self.topic, [self.partition])[self.partition])
        aborted = list(read_between(cluster, self.topic, {self.partition: after}, committed=False))
        found = [
            Found(msgspec.convert(receipt, Receipt), message, committed=message is last)
            for message in [*reversed(aborted), last]
            if message is not None and (receipt := self._changes_in(message).get(RECEIPT))
        ]
        for name in {span.topic for each in found for span in each.receipt.spans}:
            if topic := topics.describe(cluster, name):
                self.transactions.settle(name, range(topic.partitions))
        owed = remainder(cluster, found)
        if after and not aborted and last is not None and self._latest_receipt:
            owed.gaps += self._beyond(msgspec.convert(self._latest_receipt, Receipt), last.timestamp()[1])
        return owed

    def _beyond(self, receipt: Receipt, millis: int) -> Iterable[str]:
        """Compaction may have taken a split transaction's receipt. A connector shares only its dead letters' topic."""
        letters = self.cluster.names.dead_letters(self.name)
        return unaccounted(self.cluster, [span for span in receipt.spans if span.topic != letters], millis)

    def _changes_in(self, message: Message) -> Mapping[str, Any]:
        value = message.value()
        return {(message.key() or b"").decode(): value and msgspec.json.decode(value)}

    def _load(self, messages: Iterable[Message]) -> None:
        latest = {message.key() or b"": message.value() for message in messages}
        try:
            self._check_format(int(latest.get(FORMAT_KEY.encode()) or FORMAT))
            self.position = {key.decode(): msgspec.json.decode(value) for key, value in latest.items() if value}
        except ValueError:
            raise self._not_ours() from None

    def _records(self, changes: Mapping[str, Any]) -> Iterable[Outgoing]:
        return [
            (self.topic, None if value is None else msgspec.json.encode(value), key.encode(), self.partition)
            for key, value in changes.items()
        ]

    def _check_format(self, version: int) -> None:
        if version > FORMAT:
            raise Fatal(f"{self.topic} is in format {version}, from a newer feedline, and is left alone; upgrade")

    def _not_ours(self) -> Fatal:
        return Fatal(f"{self.topic} holds a record that feedline did not write; find out what did, and delete it")
