"""Items to Avro, in Confluent's wire format."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from types import NoneType
from typing import Any

# A batch at a time and column by column, this is several times as fast as schemaless_writer, which validates each value
# against each branch of its union. A property test holds the two to the same bytes.
from fastavro._write import write_data  # type: ignore[attr-defined]

from feedline.records.columns import KINDS, Column, RecordType

_NULL, _NOT_NULL = b"\0", b"\2"  # the branch of a ["null", T] union, as Avro writes it
_NONE: dict[str, Any] = {}
_LONGS = {"type": "array", "items": "long"}
_LONG = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")


def wire_header(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4)


class Encoder:
    def __init__(self, record_type: RecordType, schema_id: int, misfits: Counter[str] | None = None) -> None:
        self.misfits = Counter[str]() if misfits is None else misfits
        """By column, how many values were left out for having an unexpected type."""
        self._header = wire_header(schema_id)
        self._plan = [(column, _field(column), _underlying(KINDS[column.type].avro)) for column in record_type.columns]

    def encode(self, items: Sequence[dict[str, Any]], raws: Sequence[bytes]) -> list[bytes]:
        """A value for each item, given with its text."""
        columns = [_encoded(self._values(column, field, items), avro) for column, field, avro in self._plan]
        lengths = map(_length, map(len, raws))  # a string is its length and its UTF-8
        return list(map(b"".join, zip(repeat(self._header), *columns, lengths, raws)))

    def _values(self, column: Column, field: str | None, items: Sequence[dict[str, Any]]) -> list[Any]:
        given = [item.get(field) for item in items] if field else list(map(column.value, items))
        ready, convert = KINDS[column.type].ready, KINDS[column.type].convert
        if set(map(type, given)) <= {ready, NoneType}:
            return given
        values = [value if value is None or type(value) is ready else convert(value) for value in given]
        if None in values and (misfits := values.count(None) - given.count(None)):
            self.misfits[column.name] += misfits
        return values


def _encoded(values: list[Any], avro: str | dict[str, str]) -> Iterable[bytes]:
    """Many columns have only a few values, and each is written once."""
    # 0.0 and -0.0 are equal, but their bytes are not.
    if avro == "double" or len(distinct := dict.fromkeys(values)) == len(values):
        return _written(values, avro)
    return map(dict(zip(distinct, _written(distinct, avro), strict=True)).__getitem__, values)


def _written(values: Collection[Any], avro: str | dict[str, str]) -> list[bytes]:
    if avro == "string":
        return [_NULL if v is None else _length(len(text := v.encode()), _NOT_NULL) + text for v in values]
    if avro == "long":  # five times as fast in one array, cut apart again, less its count and its end
        longs = iter(_LONG.findall(_write(b"", array("q", [v for v in values if v is not None]), _LONGS))[1:-1])
        return [_NULL if value is None else _NOT_NULL + next(longs) for value in values]
    return [_NULL if value is None else _write(_NOT_NULL, value, avro) for value in values]


def _write(before: bytes, value: Any, avro: str | dict[str, str]) -> Any:
    write_data(out := bytearray(before), value, avro, _NONE, "", _NONE)
    return out


@lru_cache(4096)
def _length(size: int, before: bytes = b"") -> bytes:
    return bytes(_write(before, size, "long"))


def _field(column: Column) -> str | None:
    """The item's top-level field, if the column is no more than that."""
    source = column.source or column.name
    return source if isinstance(source, str) and "." not in source else None


def _underlying(avro: str | dict[str, str]) -> str | dict[str, str]:
    return avro["type"] if isinstance(avro, dict) and "logicalType" in avro else avro
