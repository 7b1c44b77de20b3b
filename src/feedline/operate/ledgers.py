"""Reads and edits units' ledgers from outside, whether or not anything is running."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from feedline.config.unit import Unit
from feedline.errors import Fatal, Retry
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.ledger import Ledger
from feedline.processors.ledger import StateLedger
from feedline.runtime.board import nudge
from feedline.runtime.feed_writer import feed_ledger

T = TypeVar("T")
L = TypeVar("L")

HOLD_SECONDS = 60
_PAUSES = (0.1, 0.3, 1, 2)  # between tries
_AT_ONCE = 16


def existing(cluster: Cluster, name: str, kind: str) -> list[Ledger]:
    """Not read yet: a connector's one, or one for each partition of a processor. None before the first run."""
    if kind == "connector":
        return [feed_ledger(cluster, name)] if topics.describe(cluster, cluster.names.offsets(name)) else []
    state = topics.describe(cluster, cluster.names.state(name))
    return [StateLedger(cluster, name, partition) for partition in range(state.partitions if state else 0)]


def read(cluster: Cluster, name: str, kind: str) -> list[Ledger]:
    """Fences nobody."""
    ledgers = existing(cluster, name, kind)
    each(lambda ledger: ledger.read(), ledgers)
    return ledgers


def make(cluster: Cluster, unit: Unit, partitions: int = 1) -> list[Ledger]:
    """Makes the ledgers' topic if it is missing, and grows a processor's to that many partitions."""
    if unit.kind == "connector":
        topics.ensure(cluster, topics.positions_spec(cluster.names.offsets(unit.name)))
        return [feed_ledger(cluster, unit.name)]
    name = cluster.names.state(unit.name)
    state = topics.describe(cluster, name) or topics.ensure(cluster, topics.state_spec(name, partitions))
    if state.partitions < partitions:
        topics.grow(cluster, name, partitions)
    return [StateLedger(cluster, unit.name, partition) for partition in range(max(state.partitions, partitions))]


@contextmanager
def holding(cluster: Cluster, name: str) -> Iterator[None]:
    """Asks the unit's owners to keep off, and afterwards to begin afresh. Only fencing makes an edit safe."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(HOLD_SECONDS / 2):
            with suppress(Retry):
                nudge(cluster, name, hold=HOLD_SECONDS)

    renewal = threading.Thread(target=renew, daemon=True)
    renewal.start()
    try:
        nudge(cluster, name, hold=HOLD_SECONDS)
        yield
    finally:
        done.set()
        renewal.join()
        nudge(cluster, name)


def edit(ledger: Ledger, change: Callable[[Ledger], T], *, discards: bool = False) -> T:
    """Fences, reads, and lets `change` commit. It may be called again, even after a commit that went through.

    A change that `discards` the position goes ahead even if Kafka refuses us the topics that it last wrote.
    """

    def attempt() -> T:
        with closing(ledger):
            try:
                ledger.take()
            except Fatal:
                if not discards:
                    raise
                ledger.take(repair=False)
            return change(ledger)

    return persist(attempt)


def persist(attempt: Callable[[], T]) -> T:
    """An owner that has yet to hear of the hold may fence us in turn."""
    for pause in _PAUSES:
        try:
            return attempt()
        except Retry:
            time.sleep(pause)
    return attempt()


def each(function: Callable[[L], T], items: Sequence[L]) -> list[T]:
    """Side by side, since each is mostly waiting for Kafka."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, items))


def has_records(cluster: Cluster, unit: Unit) -> bool:
    return any(topics.was_written(cluster, cluster.names.topic(short)) for short in unit.outputs.values())


def lost_state(cluster: Cluster, unit: Unit) -> bool:
    """Only a missing or empty state topic tells of this, so nothing may be written there until it is dealt with."""
    state = cluster.names.state(unit.name)
    return unit.kind == "processor" and has_records(cluster, unit) and not topics.was_written(cluster, state)


def label(unit: Unit, ledger: Ledger) -> dict[str, str | int]:
    return {"name": unit.name} if unit.kind == "connector" else {"name": unit.name, "partition": ledger.partition}
