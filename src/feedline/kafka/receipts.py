"""The record that ends a transaction, and says where its other records lie."""

import zlib
from collections.abc import Mapping

import msgspec

from feedline.kafka.transactions import Groups, Place

_MOST_CHECKSUMS = 50_000  # in one receipt, which has to fit a record


class Span(msgspec.Struct, array_like=True, frozen=True):
    """One transaction's records in one partition."""

    topic: str
    partition: int
    first: int
    last: int
    records: int
    last_key: int  # its checksum
    checksums: tuple[int, ...]  # of the last record, or of each if another writer's lie between them


class Receipt(msgspec.Struct, array_like=True):
    back: int  # how far before the receipt the ledger's own records begin
    own: int  # how many they are
    spans: list[Span]  # in other partitions


def checksum(key: bytes | None, value: bytes | None = None) -> int:
    return zlib.crc32(value or b"", zlib.crc32(key or b""))


def spans(groups: Groups, offsets: Mapping[Place, range]) -> list[Span]:
    fits, found = sum(map(len, groups.values())) <= _MOST_CHECKSUMS, []
    for place, records in groups.items():
        where = offsets[place]
        named = records if len(where) > len(records) and fits else records[-1:]
        checksums = tuple(checksum(key, value) for _, value, key, *_ in named)
        found.append(Span(*place, where[0], where[-1], len(records), checksum(records[-1][2]), checksums))
    return found
