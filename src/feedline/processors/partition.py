"""One partition of a processor, on Kafka: partition N of each input, with its own producer, position and state.

It belongs to no consumer group. Its offsets live with its state, so neither can expire or move without the other.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from feedline.errors import Fatal
from feedline.kafka import topics
from feedline.kafka.dead_letters import DeadLetters, Letter
from feedline.kafka.ledger import INPUT, PROCESSOR_OUTPUT
from feedline.kafka.reading import end_offsets, first_offsets, poll
from feedline.kafka.registry import Refused, Schema
from feedline.kafka.topics import Topic
from feedline.kafka.writer import Work, Writer, size_limit, too_large
from feedline.processors.ledger import LAYOUT, OFFSETS, TIMES, StateLedger
from feedline.processors.plan import Input
from feedline.processors.settings import Rules
from feedline.processors.steps import Function, Sieve, Target
from feedline.processors.wiring import Wiring
from feedline.records.decoder import HEADER_SIZE, schema_id
from feedline.records.encoder import wire_header


@dataclass
class Fetched:
    messages: Sequence[Message]
    offsets: dict[str, int]  # the next to read after these


class Partition:
    """Take `ledger`, `open`, and then `poll`, `process` and `commit` in turn. Only `process` does no I/O."""

    def __init__(self, wiring: Wiring, number: int) -> None:
        self._wiring, self._cluster, self._number = wiring, wiring.cluster, number
        self._short = {topic.name: short for short, topic in wiring.topics.items() if number < topic.partitions}
        processor, inputs = wiring.processor, {wiring.topics[s.name].name: s for s in wiring.plan.inputs}
        self.step = Sieve(processor, wiring.plan) if isinstance(processor, Rules) else Function(processor, inputs)
        self.ledger = StateLedger(wiring.cluster, wiring.name, number, self.step.store)
        self._headers: set[bytes] = set()  # that the registry has been asked about
        self._consumer: Consumer | None = None
        self._ends: dict[str, int] = {}

    def open(self) -> None:
        cluster, wiring, processor = self._cluster, self._wiring, self._wiring.processor
        table, header = wiring.plan.table, b""
        if isinstance(processor, Rules):
            for schema in wiring.latest:
                self._declare(schema)
        else:
            schema_of_rows = processor.output.schema(processor.topic.name or wiring.name)
            header = wire_header(cluster.registry.evolve(wiring.output, schema_of_rows))
        count = wiring.plan.output_partitions
        output = topics.ensure(cluster, topics.data_spec(wiring.output, processor.topic, table=table, partitions=count))
        self._target = Target(
            output.name, output.partitions, size_limit(output), partial(too_large, topic=output), header
        )
        letters = DeadLetters(cluster, wiring.name, letter_retention(wiring.plan.inputs))
        self.writer = Writer(self.ledger, letters, [output], wiring.topics.values())
        # An agent's partitions may all write the same record. Rules pass on their own input's, which differ.
        self.ledger.may_foresee = isinstance(processor, Rules) or all(t.partitions == 1 for t in wiring.topics.values())
        if work := self._resumption(output):
            self.writer.commit(work)

    def _resumption(self, output: Topic) -> Work:
        wiring, position = self._wiring, self.ledger.position
        identities = {PROCESSOR_OUTPUT: output.id} | {f"{INPUT} {s}": t.id for s, t in wiring.topics.items()}
        if isinstance(wiring.processor, Rules) and wiring.plan.table:
            identities["the filter of this table"] = " ".join((wiring.processor.filter or "").split())
        elif isinstance(wiring.processor, Rules):
            identities["the dedupe rule"] = wiring.plan.dedupe
        work = Work(position=self.writer.fix({output: self._facts(output)}) | self.writer.bind(identities))
        if self.step.store is not None and position.get(LAYOUT) != self.step.store.layout:
            work.position[LAYOUT] = self.step.store.layout
        elif self.step.store is None and LAYOUT in position:
            work.position[LAYOUT] = None
        offsets = dict(position.get(OFFSETS, {}))
        for name, short in self._short.items():
            first = first_offsets(self._cluster, name, [self._number])[self._number]
            end = self._ends[short] = end_offsets(self._cluster, name, [self._number])[self._number]
            saved = offsets.get(short, first)
            if saved < first:
                work.gaps.append(f"offsets {saved} to {first - 1} of {short}[{self._number}] expired unread")
            if saved > end:
                raise Fatal(
                    f"{short}[{self._number}] ends at {end}, before the position {saved}, so Kafka has lost records."
                    f" Run `feedline offsets set {wiring.name} …` or `feedline offsets reset {wiring.name}`"
                )
            offsets[short] = max(saved, first)
        if offsets != position.get(OFFSETS, {}):
            work.position[OFFSETS] = offsets
        return work

    def _facts(self, output: Topic) -> dict[str, Any]:
        wiring, processor = self._wiring, self._wiring.processor
        facts: dict[str, Any] = {"the partition count": output.partitions} if output.is_table else {}
        if isinstance(processor, Rules) and wiring.plan.table:  # nothing would ever delete a former input's items
            facts["the input topics"] = sorted([topic.id, topic.partitions] for topic in wiring.topics.values())
        elif isinstance(processor, Rules) and self.step.store is not None and not processor.same_ids:
            facts["the provider of the input's ids"] = wiring.plan.inputs[0].ids
        return facts

    @property
    def offsets(self) -> dict[str, int]:
        """Committed, by Kafka's name for each input."""
        return {name: self.ledger.position[OFFSETS][short] for name, short in self._short.items()}

    @property
    def behind(self) -> int:
        return sum(max(end - self.ledger.position[OFFSETS][short], 0) for short, end in self._ends.items())

    def poll(self, timeout: float) -> Fetched:
        places = [TopicPartition(name, self._number, offset) for name, offset in self.offsets.items()]
        with self._cluster.errors("reading the input"):
            if not self._consumer:
                self._consumer = self._cluster.consumer({"enable.partition.eof": True, "fetch.wait.max.ms": 1000})
                self._consumer.assign(places)
            messages = poll(self._consumer, timeout, self.step.batch)
            # The consumer's own position also passes transaction markers, which are not delivered.
            reached = [(place.topic, place.offset) for place in self._consumer.position(places)]
            if any(map(Message.error, messages)):
                reached += [(m.topic() or "", m.offset() or 0) for m in messages if _is_end(m)]
                messages = [message for message in messages if not message.error()]
            reached += [(name, (last.offset() or 0) + 1) for name, last in self._last_of_each(messages).items()]
            for place in places if messages else ():
                short, (_, end) = self._short[place.topic], self._consumer.get_watermark_offsets(place, cached=True)
                self._ends[short] = max(self._ends[short], end)  # which is negative until the input is first fetched
        offsets = dict(self.ledger.position.get(OFFSETS, {}))
        for name, offset in reached:
            offsets[self._short[name]] = max(offsets[self._short[name]], offset)
        self.learn_schemas(messages)
        return Fetched(messages, offsets)

    def learn_schemas(self, messages: Sequence[Message]) -> None:
        headers = {value[:HEADER_SIZE] for value in map(Message.value, messages) if value}
        for header in headers - self._headers:
            id_ = schema_id(header)
            schema = self._cluster.registry.by_id(id_) if id_ is not None else None
            whole = schema and self._cluster.registry.whole(schema)
            if schema and isinstance(whole, dict) and whole.get("type") == "record":
                with suppress(ValueError):  # its records become dead letters
                    self.step.learn(header, whole)
                if isinstance(self.step, Sieve):
                    self._declare(schema)
            if id_ is not None:
                self._headers.add(header)

    def process(self, fetched: Fetched) -> Work:
        outcome, position = self.step.process(fetched.messages, self._target), self.ledger.position
        work = Work(outcome.records, written=len(outcome.records))
        for message, reason in outcome.rejected:
            origin = self._short[message.topic() or ""]
            self.writer.reject(work, Letter.of_message(self.ledger.name, origin, reason, message))
        if fetched.offsets != position.get(OFFSETS, {}):
            work.position[OFFSETS] = fetched.offsets
        if fetched.messages and self.step.store is not None:
            work.position[TIMES] = times = dict(position.get(TIMES, {}))
            for name, last in self._last_of_each(fetched.messages).items():
                short = self._short[name]
                times[short] = max(times.get(short, 0), min(last.timestamp()[1], int(time.time() * 1000)))
            # The slowest input sets the time, so that a replay forgets nothing sooner. One at its end is not slow.
            slow = [times.get(short, 0) for short, end in self._ends.items() if fetched.offsets[short] < end]
            self.step.store.expire(min(slow, default=max(times.values())))
        return work

    def commit(self, work: Work) -> None:
        if work:
            self.writer.commit(work)
            self.ledger.trim()

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _last_of_each(self, messages: Sequence[Message]) -> dict[str, Message]:
        return {message.topic() or "": message for message in (messages if len(self._short) > 1 else messages[-1:])}

    def _declare(self, schema: Schema) -> None:
        """Values pass with their own schema's id, which readers can look up even if the subject will not have it."""
        with suppress(Refused):
            self._cluster.registry.register(self._wiring.output, schema.text, schema.references)


def letter_retention(inputs: Sequence[Input]) -> timedelta:
    """An item deleted from a table must not live on as a dead letter."""
    return timedelta(hours=12) if any(source.table for source in inputs) else timedelta(days=30)


def _is_end(message: Message) -> bool:
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return bool(error)
