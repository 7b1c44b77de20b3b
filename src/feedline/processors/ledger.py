"""A processor partition's position and state, as a log of changes that is trimmed behind a snapshot."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
from confluent_kafka import Message

from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.ledger import FORMAT_KEY, Ledger
from feedline.kafka.reading import end_offsets, first_offsets
from feedline.kafka.receipts import Receipt
from feedline.kafka.transactions import Outgoing
from feedline.positions import apply
from feedline.processors.stores import Store

OFFSETS = "offsets"  # the next to read, by input
TIMES = "times"  # the latest record time, by input
LAYOUT = "layout"  # of the state that follows; writing it, even as None, empties the state

SLACK_BYTES = 4 * 2**20
_RECORD_COST = 200  # a small record takes as long to restore as this many bytes
_PIECES_PER_COMMIT = 16


class Checkpoint(msgspec.Struct, omit_defaults=True):
    """One record of the state topic, in MessagePack."""

    position: dict[str, Any] = {}  # the keys that change
    state: bytes = b""


_decode = msgspec.msgpack.Decoder(Checkpoint).decode


class StateLedger(Ledger):
    """Without a store, it follows the position alone."""

    def __init__(self, cluster: Cluster, name: str, partition: int, store: Store | None = None) -> None:
        super().__init__(cluster, name, cluster.names.state(name), partition)
        self.store = store
        self._logged = 0

    def trim(self) -> None:
        """Once the log is twice the state, writes all the state again and deletes what came before.

        A snapshot only repeats what the log already says, so a crash in the middle of one does no harm.
        """
        size = self.store.size if self.store is not None else 0
        if self._logged < 2 * size + SLACK_BYTES:
            return
        self._logged = 0
        if not topics.trim(self.cluster, self.topic, self.partition, 0):
            return  # where we may not delete, a snapshot would only add to the log
        start = end_offsets(self.cluster, self.topic, [self.partition])[self.partition]
        self.transactions.commit([self._record(Checkpoint({"snapshot": self.position}))])
        pieces = iter(self.store.whole() if self.store is not None else ())
        while records := [self._record(Checkpoint(state=piece)) for piece in islice(pieces, _PIECES_PER_COMMIT)]:
            self.transactions.commit(records)
        topics.trim(self.cluster, self.topic, self.partition, start)

    def _load(self, messages: Iterable[Message]) -> None:
        self.position, self._logged = {}, 0
        for message in messages:
            value = message.value() or b""
            self._logged += len(value) + _RECORD_COST
            try:
                checkpoint = _decode(value)
            except ValueError:
                raise self._not_ours() from None
            if "snapshot" in checkpoint.position:
                self.position = checkpoint.position["snapshot"]
            else:
                apply(self.position, checkpoint.position)
            if FORMAT_KEY not in self.position:
                raise self._start_lost()
            self._check_format(self.position[FORMAT_KEY])
            if self.store is not None and LAYOUT in checkpoint.position:
                self.store.clear()
            if self.store is not None and checkpoint.state and self.position.get(LAYOUT) == self.store.layout:
                self.store.apply(checkpoint.state)
        if not self.position and first_offsets(self.cluster, self.topic, [self.partition])[self.partition]:
            raise self._start_lost()

    def _beyond(self, receipt: Receipt, millis: int) -> Iterable[str]:
        return ()  # this log is never compacted

    def _changes_in(self, message: Message) -> Mapping[str, Any]:
        return _decode(value).position if (value := message.value()) else {}

    def _start_lost(self) -> Fatal:
        return Fatal(
            f"the start of {self.topic} was deleted, and state with it. Delete that topic, then run"
            f" `feedline offsets reset {self.name}`"
        )

    def _records(self, changes: Mapping[str, Any]) -> Iterator[Outgoing]:
        pieces = iter(self.store.changes() if self.store is not None else ())
        yield self._record(Checkpoint(dict(changes), next(pieces, b"")))
        for piece in pieces:
            yield self._record(Checkpoint(state=piece))

    def _record(self, checkpoint: Checkpoint) -> Outgoing:
        value = msgspec.msgpack.encode(checkpoint)
        self._logged += len(value) + _RECORD_COST
        return self.topic, value, None, self.partition
