"""What a processor makes of a batch. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import Message, murmur2

from feedline.agents import Agent, Record
from feedline.errors import Fatal
from feedline.filters import Filter
from feedline.filters.judge import Judge
from feedline.kafka.transactions import Outgoing
from feedline.processors.plan import Input, Plan
from feedline.processors.settings import Rules
from feedline.processors.stores import Seen, Values
from feedline.records.decoder import HEADER_SIZE, Decoder

_UNKNOWN_SCHEMA = "the value is not Avro in Confluent's wire format with a schema that the registry has"
_NO_KEY = "the record has no key"
_LAST_SECOND = 253402300799  # of the year 9999
_LONG_EMPTY = 200  # records, before a filter's column that was never filled counts as trouble


@dataclass
class Outcome:
    records: list[Outgoing] = field(default_factory=list)
    rejected: list[tuple[Message, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Target:
    topic: str
    partitions: int
    limit: int  # of a record's size
    too_large: Callable[[int], str]
    header: bytes = b""  # for values that a user's agent makes


class Sieve:
    """Filters, then dedupes, so that a story judged high only later is still told. Values pass through as bytes."""

    batch = 20_000

    def __init__(self, rules: Rules, plan: Plan) -> None:
        self._filter = Filter(rules.filter) if rules.filter else None
        self._judges: dict[bytes, Judge | None] = {}  # by wire header
        self._table, self._dedupe = plan.table, plan.dedupe
        # A table's state is its output's keys and values whatever the rule, so the rule can change.
        window = None if plan.table else rules.window
        keeps_state = plan.table or plan.dedupe != "off"
        self.store = Seen(values=plan.table or plan.dedupe == "change", window=window) if keeps_state else None
        self._looked_at = 0

    def learn(self, header: bytes, schema: dict[str, Any]) -> None:
        self._judges[header] = Judge(self._filter, schema) if self._filter else None

    def troubles(self) -> list[str]:
        judges = [judge for judge in self._judges.values() if judge]
        if not (self._filter and judges and self._looked_at >= _LONG_EMPTY):
            return []
        empty = ", ".join(sorted(self._filter.columns.difference(*(judge.filled for judge in judges))))
        return [f"the filter reads {empty}, which no record has filled; see `feedline check --live`"] if empty else []

    def process(self, messages: Sequence[Message], target: Target) -> Outcome:
        outcome, seen, judges = Outcome(), self.store, self._judges
        topic, partitions, limit, emit = target.topic, target.partitions, target.limit, outcome.records.append
        self._looked_at += len(messages)
        admit = self._rule()
        for message in messages:
            value = message.value()
            try:
                if value is not None:
                    if (header := value[:HEADER_SIZE]) not in judges:
                        raise ValueError(_UNKNOWN_SCHEMA)
                    if (judge := judges[header]) and not judge.matches(value, message):
                        if not (self._table and seen is not None and (message.key() or b"") in seen):
                            continue
                        value = None  # it has stopped matching
                key, millis = message.key(), message.timestamp()[1]
                if key is None and seen is not None:
                    raise ValueError(_NO_KEY)
                if value is None:
                    if seen is not None:
                        seen.forget(key or b"")
                elif (size := len(value) + len(key or b"")) > limit:
                    raise ValueError(target.too_large(size))
                elif admit and not admit(key or b"", value, millis):
                    continue
                partition = (message.partition() or 0) % partitions if key is None else murmur2(key, partitions)
                emit((topic, value, key, partition, None, None, millis if millis > 0 else 0, message.headers()))
            except ValueError as reason:
                outcome.rejected.append((message, str(reason)))
        return outcome

    def _rule(self) -> Callable[[bytes, bytes, int], bool] | None:
        if (seen := self.store) is None:
            return None
        if self._dedupe == "change" or not self._table:
            return seen.admit
        if self._dedupe == "id":
            return lambda key, value, millis: key not in seen and seen.admit(key, value, millis)
        return lambda key, value, millis: seen.admit(key, value, millis) or True


class Function:
    """A user's agent."""

    batch = 1000  # the function may be slow, and holds the worker's loop

    def __init__(self, agent: Agent[Any], inputs: Mapping[str, Input]) -> None:
        self.store = Values(agent.window) if agent.stateful else None
        self._decoders: dict[bytes, Decoder] = {}  # by wire header
        self._agent = agent
        self._inputs = inputs

    def learn(self, header: bytes, schema: dict[str, Any]) -> None:
        self._decoders[header] = Decoder(schema)

    def troubles(self) -> list[str]:
        return []

    def process(self, messages: Sequence[Message], target: Target) -> Outcome:
        outcome = Outcome()
        for message in messages:
            source = self._inputs[message.topic() or ""]
            try:
                record = self._record(message, source)
            except ValueError as reason:
                outcome.rejected.append((message, str(reason)))
                continue
            try:
                outcome.records += self._run(record, source, target, max(message.timestamp()[1], 0))
            except (Exception, SystemExit) as error:
                where = f"{source.name}, partition {message.partition()}, offset {message.offset()}"
                raise Fatal(
                    f"the agent raised {error!r} on the record with key {record.key!r} ({where}). Nothing is lost:"
                    " mend the file, and it carries on"
                ) from error
        return outcome

    def _record(self, message: Message, source: Input) -> Record:
        key, value = message.key(), message.value()
        if key is None and self.store is not None:
            raise ValueError(_NO_KEY)
        if value is not None and value[:HEADER_SIZE] not in self._decoders:
            raise ValueError(_UNKNOWN_SCHEMA)
        columns = None if value is None else self._decoders[value[:HEADER_SIZE]].decode(value)
        time = datetime.fromtimestamp(min(max(message.timestamp()[1], 0) / 1000, _LAST_SECOND), UTC)
        return Record(source.name, None if key is None else key.decode(errors="surrogateescape"), columns, time)

    def _run(self, record: Record, source: Input, target: Target, millis: int) -> list[Outgoing]:
        scope = _bytes(f"{source.ids}\0{record.key}")  # equal keys from two providers are not the same item
        outputs, state = self._agent.step(record, self.store.get(scope, millis) if self.store else None)
        if self.store:
            self.store.set(scope, state, millis)
        records = []
        for text, row in outputs:
            key, value = _bytes(text), None if row is None else target.header + self._agent.output.encode(row)
            if (size := len(key) + len(value or b"")) > target.limit:
                raise ValueError(target.too_large(size))
            records.append((target.topic, value, key, murmur2(key, target.partitions), None, None, millis))
        return records


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogateescape")
