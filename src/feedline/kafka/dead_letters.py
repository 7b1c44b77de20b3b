"""What could not be read, kept whole: a payload too large for one record is split over several."""

import io
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self, cast

import fastavro
from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import read_to_end
from feedline.kafka.transactions import Outgoing
from feedline.records.decoder import HEADER_SIZE
from feedline.records.encoder import wire_header
from feedline.secrecy import mask_known, redact

_PIECE = 500_000

_HEADER = {
    "type": "record",
    "name": "Header",
    "fields": [{"name": "name", "type": "string"}, {"name": "value", "type": ["null", "bytes"]}],
}
SCHEMA: dict[str, Any] = {
    "type": "record",
    "namespace": "feedline",
    "name": "DeadLetter",
    "doc": "An item that could not be recorded. The pieces of one letter share their key, and come in order.",
    "fields": [
        {"name": "name", "type": "string", "doc": "The connector or processor."},
        {"name": "partition", "type": "int", "doc": "The processor's partition; 0 for a connector."},
        {"name": "origin", "type": "string", "doc": "The connector's output, or the processor's input topic."},
        {"name": "reason", "type": "string", "doc": "Why it could not be recorded."},
        {"name": "input_key", "type": ["null", "bytes"], "default": None, "doc": "For a processor, the record's key."},
        {"name": "input_offset", "type": ["null", "long"], "default": None, "doc": "For a processor, its offset."},
        {"name": "input_time", "type": ["null", "long"], "default": None, "doc": "For a processor, its timestamp."},
        {"name": "input_headers", "type": {"type": "array", "items": _HEADER}, "doc": "For a processor, its headers."},
        {"name": "masked", "type": "boolean", "doc": "Whether a secret was taken out of the payload."},
        {"name": "size", "type": "long", "doc": "The bytes of the whole payload."},
        {"name": "more", "type": "boolean", "doc": "Whether the payload goes on in another record."},
        {"name": "payload", "type": "bytes", "doc": "The item as it arrived."},
    ],
}
_PARSED = fastavro.parse_schema(SCHEMA)


@dataclass(frozen=True)
class Letter:
    name: str
    partition: int
    origin: str
    reason: str
    payload: bytes
    input_key: bytes | None = None
    input_offset: int | None = None
    input_time: int | None = None
    input_headers: Sequence[dict[str, Any]] = ()
    masked: bool = False

    @classmethod
    def of_message(cls, name: str, origin: str, reason: str, message: Message) -> Self:
        """A processor's letter."""
        headers = [{"name": key, "value": value} for key, value in cast(Any, message.headers()) or ()]
        where = message.key(), message.offset(), message.timestamp()[1]
        return cls(name, message.partition() or 0, origin, reason, message.value() or b"", *where, headers)

    def as_message(self, topic: str) -> Message:
        return Message(
            topic=topic,
            partition=self.partition,
            offset=self.input_offset,
            key=self.input_key,
            value=self.payload,
            headers=[(header["name"], header["value"]) for header in self.input_headers] or None,
            timestamp=(TIMESTAMP_CREATE_TIME, self.input_time or 0),
        )


@dataclass(frozen=True)
class StoredLetter:
    offset: int
    millis: int
    letter: Letter


class DeadLetters:
    def __init__(self, cluster: Cluster, name: str, retention: timedelta) -> None:
        self.topic = cluster.names.dead_letters(name)
        self._header = wire_header(cluster.registry.evolve(self.topic, SCHEMA))
        topics.ensure(cluster, topics.dead_letters_spec(self.topic, retention))

    def records(self, letter: Letter) -> Iterator[Outgoing]:
        if letter.input_offset is None:  # a processor's payload is in Kafka already, and masking would break its Avro
            letter = _masked(letter)
        key, payload = uuid.uuid4().hex.encode(), letter.payload
        fields = vars(letter) | {"reason": redact(letter.reason)[:1000], "size": len(payload)}
        for start in range(0, len(payload) or 1, _PIECE):
            piece = {"payload": payload[start : start + _PIECE], "more": start + _PIECE < len(payload)}
            value = io.BytesIO()
            fastavro.schemaless_writer(value, _PARSED, fields | piece)
            yield self.topic, self._header + value.getvalue(), key, 0


def read_letters(cluster: Cluster, name: str) -> Iterator[StoredLetter]:
    """All that the topic holds, oldest first, replayed or not."""
    topic = cluster.names.dead_letters(name)
    if not topics.describe(cluster, topic):
        return
    begun: dict[bytes | None, list[bytes]] = {}
    for message in read_to_end(cluster, topic, {0: 0}):
        value = io.BytesIO((message.value() or b"")[HEADER_SIZE:])
        fields = cast(dict[str, Any], fastavro.schemaless_reader(value, _PARSED))
        begun.setdefault(message.key(), []).append(fields["payload"])
        if not fields.pop("more"):
            fields["payload"] = b"".join(begun.pop(message.key()))
            if fields.pop("size") == len(fields["payload"]):  # or its first pieces have expired
                yield StoredLetter(message.offset() or 0, message.timestamp()[1], Letter(**fields))


def _masked(letter: Letter) -> Letter:
    """A provider's error may echo our key."""
    payload = mask_known(letter.payload.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return replace(letter, payload=payload, masked=payload != letter.payload)
