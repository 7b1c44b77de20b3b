"""What connectors and processors both do with a ledger: bind it, commit work to it, and look after their topics."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline.errors import Fatal, Retry
from feedline.kafka import topics
from feedline.kafka.dead_letters import DeadLetters, Letter
from feedline.kafka.ledger import BINDINGS, DEAD_LETTERS, FIXED, Ledger
from feedline.kafka.topics import Topic
from feedline.kafka.transactions import Outgoing

_CHECK_SECONDS = 30
_RECORD_OVERHEAD = 200  # of Kafka's batch and record headers


@dataclass
class Work:
    """One transaction's worth."""

    records: list[Outgoing] = field(default_factory=list)
    position: dict[str, Any] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    dead_letters: int = 0
    last_rejection: str = ""  # the reason of the last of them
    written: int = 0  # records of data

    def __bool__(self) -> bool:
        return bool(self.records or self.position or self.gaps)


class Writer:
    def __init__(
        self, ledger: Ledger, letters: DeadLetters, outputs: Collection[Topic], inputs: Collection[Topic] = ()
    ):
        self.ledger = ledger
        self._letters = letters
        self._watched = [*outputs, *inputs]
        self._checked_at = self._committed_at = time.monotonic()
        self._roll_at = {topic.name: 0.0 for topic in outputs if topic.is_table}
        self._interval = ledger.cluster.settings.commit_interval.total_seconds()
        for topic in outputs:
            ledger.transactions.learn(topic.name)
            ledger.transactions.settle(topic.name, range(topic.partitions))
        ledger.transactions.settle(letters.topic, [0])

    def bind(self, identities: Mapping[str, str]) -> dict[str, Any]:
        """Stops if the position was made for something else. Returns the change that ties it to all of these."""
        name, bound = self.ledger.name, self.ledger.position.get(BINDINGS, {})
        if changed := [what for what, identity in identities.items() if bound.get(what, identity) != identity]:
            raise Fatal(
                f"{' and '.join(changed)} changed since the position was saved (or was deleted and made anew). Undo"
                f" that, or run `feedline offsets reset {name}` to start over, or `feedline offsets set {name}` to"
                " carry on from the same position"
            )
        return {} if identities.items() <= bound.items() else {BINDINGS: {**bound, **identities}}

    def fix(self, facts: Mapping[Topic, Mapping[str, Any]]) -> dict[str, Any]:
        """Like `bind`, for what no reset could bring an output's records into line with."""
        fixed = self.ledger.position.get(FIXED, {})
        for topic, now in facts.items():
            if changed := [what for what, fact in now.items() if fixed.get(topic.id, {}).get(what, fact) != fact]:
                raise Fatal(
                    f"{' and '.join(changed)} changed, so what {topic.name} holds no longer fits. Undo that, or delete"
                    f" that topic or change topic.name, and run `feedline offsets reset {self.ledger.name}`"
                )
        merged = fixed | {topic.id: fixed.get(topic.id, {}) | dict(now) for topic, now in facts.items() if now}
        return {} if merged == fixed else {FIXED: merged}

    def reject(self, work: Work, letter: Letter) -> None:
        work.records += self._letters.records(letter)
        work.dead_letters += 1
        work.last_rejection = letter.reason

    def commit(self, work: Work) -> None:
        changes = work.position | self.ledger.with_gaps(work.gaps)
        if work.dead_letters:
            changes[DEAD_LETTERS] = self.ledger.position.get(DEAD_LETTERS, 0) + work.dead_letters
        self.ledger.commit(changes, work.records)
        self._committed_at = time.monotonic()

    def rest(self) -> float:
        """Seconds until `commit_interval` allows the next commit."""
        return max(self._committed_at + self._interval - time.monotonic(), 0)

    def upkeep_due(self) -> bool:
        return time.monotonic() >= min([self._checked_at + _CHECK_SECONDS, *self._roll_at.values()])

    def upkeep(self) -> None:
        """Notices replaced topics, and lets compaction reach the newest records of a quiet table."""
        for topic in self._watched:
            if time.monotonic() >= self._roll_at.get(topic.name, float("inf")):
                self.ledger.transactions.roll(topic)
                lag = int(topic.config["max.compaction.lag.ms"]) / 1000
                self._roll_at[topic.name] = time.monotonic() + min(lag / 2, 3600)
        if time.monotonic() >= self._checked_at + _CHECK_SECONDS:
            for topic in self._watched:
                now = topics.describe(self.ledger.cluster, topic.name)
                if not now or (now.id, now.partitions) != (topic.id, topic.partitions):
                    raise Retry(f"the topic {topic.name} was deleted or repartitioned")
            self._checked_at = time.monotonic()


def size_limit(topic: Topic) -> int:
    """The most bytes of key and value that the topic takes."""
    return min(int(topic.config["max.message.bytes"]), 64 * 2**20) - _RECORD_OVERHEAD


def too_large(size: int, topic: Topic) -> str:
    return f"the record is {size:,} bytes, more than {topic.name} takes; raise that topic's max.message.bytes"
