import io
import json
import random
from collections import Counter
from datetime import UTC, datetime

import fastavro
import pytest

from feedline import jsontext
from feedline.records import Column, RecordType
from feedline.records.columns import KINDS
from feedline.records.encoder import Encoder

EVERY_KIND = RecordType(
    "EveryKind",
    "Each kind of column, as a field and by a path.",
    [Column(kind, kind, "Doc.") for kind in KINDS]
    + [Column(f"in_{kind}", kind, "Doc.", f"in.{kind}") for kind in KINDS],
)
SCHEMA = fastavro.parse_schema(json.loads(json.dumps(EVERY_KIND.schema())))  # as a registry gives it back
HEADER = b"\0\0\0\1\2"
MOMENT = datetime(2026, 3, 14, 9, 30, 0, 123000, tzinfo=UTC)


def encode(item):
    encoder, raw = Encoder(EVERY_KIND, 258), json.dumps(item).encode()
    return encoder.encode([jsontext.parse(raw)], [raw])[0], encoder.misfits


def random_value(chance, depth=1):
    makers = [
        lambda: chance.choice([None, True, False, 2**63 - 1, 2**63, -(2**63), 1e308, -0.0, 0.0, 0, 1]),
        lambda: chance.choice([1, -1]) * chance.getrandbits(chance.randrange(1, 70)),
        lambda: chance.uniform(-1, 1) * 10 ** chance.randrange(20),
        lambda: "".join(chance.choices("aé😀\0\ud83d", k=chance.choice([0, 3, 200]))),
        lambda: datetime.fromtimestamp(chance.uniform(-1e9, 4e9), UTC).isoformat(),
        lambda: ["x" * chance.randrange(3) for _ in range(chance.choice([0, 2, 70]))],
    ]
    if depth:
        makers += [lambda: [random_value(chance, 0)], lambda: {"k": random_value(chance, 0)}]
    return chance.choice(makers)()


def test_the_bytes_are_those_of_fastavros_own_writer():
    chance, filled, encoder = random.Random(1), Counter(), Encoder(EVERY_KIND, 258)
    cases = []
    for _ in range(600):
        fields = [{kind: random_value(chance) for kind in KINDS if chance.random() < 0.9} for _ in range(2)]
        raw = json.dumps(fields[0] | {"in": fields[1]}).encode()
        item, row = jsontext.parse(raw), {"raw": raw.decode()}
        for column in EVERY_KIND.columns:
            kind, value = KINDS[column.type], column.value(item)
            row[column.name] = value if value is None or type(value) is kind.ready else kind.convert(value)
        fastavro.schemaless_writer(expected := io.BytesIO(), SCHEMA, row, disable_tuple_notation=True)
        cases.append((item, raw, HEADER + expected.getvalue()))
        assert fastavro.schemaless_reader(io.BytesIO(expected.getvalue()), SCHEMA)["raw"] == raw.decode()
        filled.update(name for name, value in row.items() if value is not None)
    for size in [1] * 600 + [2, 3, 10, 200, 600] * 5:
        items, raws, values = zip(*chance.choices(cases, k=size), strict=True)
        assert encoder.encode(items, raws) == list(values)
    assert len(filled) == len(SCHEMA["fields"]) and min(filled.values()) > 5


@pytest.mark.parametrize(
    ("kind", "given", "read"),
    [
        ("string", "", ""),
        ("string", "cut \ud83d", "cut \ufffd"),
        ("string", None, None),
        ("id", 2**70, "1180591620717411303424"),
        ("long", 3.0, 3),
        ("long", -(2**63), -(2**63)),
        ("double", 3, 3.0),
        ("boolean", False, False),
        ("timestamp", "2026-03-14T10:30:00.123999+01:00", MOMENT),
        ("epoch_millis", 1773480600123, MOMENT),
        ("epoch_seconds", 1773480600.123, MOMENT),
        ("strings", [], []),
        ("json", {"b": 1, "a": [None]}, '{"a":[null],"b":1}'),
    ],
)
def test_a_value_that_fits_is_read_back(kind, given, read):
    value, misfits = encode({kind: given})
    assert fastavro.schemaless_reader(io.BytesIO(value[5:]), SCHEMA)[kind] == read
    assert not misfits


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *(("string", 1), ("id", True), ("id", 1.5), ("boolean", 1), ("strings", "a"), ("strings", ["a", None])),
        *(("long", value) for value in (True, "1", 1.5, 2**63, 1e18)),
        *(("double", value) for value in (True, "1.5", 2**53 + 1)),
        *(("timestamp", value) for value in ("2026-03-14T09:30:00", "soon", 5, "0001-01-01T00:00:00+01:00")),
        *(("epoch_seconds", value) for value in (True, "5", 1773480600123, 1e308)),
    ],
)
def test_a_value_that_does_not_fit_is_null_counted_and_kept_in_raw(kind, given):
    value, misfits = encode({kind: given})
    row = fastavro.schemaless_reader(io.BytesIO(value[5:]), SCHEMA)
    assert (row[kind], misfits, json.loads(row["raw"])) == (None, {kind: 1}, {kind: given})


def test_misfits_are_counted_one_by_one_in_a_batch():
    encoder, items = Encoder(EVERY_KIND, 258), [{"long": value} for value in (1, True, None, "1", 1.0, True)]
    values = encoder.encode(items, [b"{}"] * len(items))
    read = [fastavro.schemaless_reader(io.BytesIO(value[5:]), SCHEMA)["long"] for value in values]
    assert (read, encoder.misfits) == ([1, None, None, None, 1, None], {"long": 3})
