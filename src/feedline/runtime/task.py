"""The one recovery path: after any failure, drop everything, wait, and begin again from what Kafka holds."""

import asyncio
import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from feedline.config.unit import Unit
from feedline.errors import ConfigError, FeedlineError, Retry
from feedline.kafka.cluster import Cluster
from feedline.kafka.ledger import DEAD_LETTERS, GAPS, Ledger
from feedline.kafka.transactions import Place
from feedline.kafka.writer import Work
from feedline.runtime import memory
from feedline.runtime.reports import Nudge, Report, State
from feedline.secrecy import redact
from feedline.times import Clock
from feedline.transports.pacing import FAILED_SECONDS, HEALTHY_SECONDS, Backoff

T = TypeVar("T")

_WATCH_SECONDS = 3  # how often a failed task looks for a mended file or secret
_PAUSED_SECONDS = 30  # in case a nudge was missed
_QUIET_SECONDS = 60  # between two log lines that say the same
_LONG_RUN = 10  # of dead letters


@dataclass
class Host:
    """What a worker lends its tasks."""

    cluster: Cluster
    load: Callable[[str, bool], Unit]  # by name, and whether to read its file and secrets afresh
    confirm: Callable[[Place], None] = lambda _: None
    on_change: Callable[[], None] = lambda: None
    clock: Clock = field(default_factory=Clock)
    until_caught_up: bool = False


class Attempt:
    """A thread for one try's Kafka calls. They run in order, so a commit under way ends before anything is closed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self.cleanup = ExitStack()

    def call(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def close(self) -> None:
        closed = self.call(self.cleanup.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)


class Task(ABC):
    """One connector, or one partition of a processor, for as long as this worker owns it."""

    def __init__(self, host: Host, name: str, partition: int | None = 0, partitions: int = 1) -> None:
        self.host = host
        self.log = logging.getLogger(f"feedline.{name}" + (f"[{partition}]" if partitions > 1 else ""))
        self._report = Report(name, partition, "starting", time.time(), partitions)
        self._backoff = Backoff()
        self._nudged = asyncio.Event()
        self._held_until = 0.0
        self._unit: Unit | None = None
        self._complaint = "", 0.0
        self._progress_logged_at = time.monotonic()
        self._dead_in_a_row = 0
        self._last_rejection = ""

    @abstractmethod
    async def attempt(self, unit: Unit, attempt: Attempt) -> None:
        """Runs until it fails, is paused, or needs a routine restart."""

    def report(self) -> Report:
        run = f"the last {self._dead_in_a_row} items were all dead letters ({self._last_rejection})"
        remedy = f"see `feedline dead-letters list {self._report.name}`"
        self._report.troubles = [f"{run}; {remedy}"] if self._dead_in_a_row >= _LONG_RUN else []
        return self._report

    def nudge(self, nudge: Nudge) -> None:
        self._held_until = time.monotonic() + nudge.hold
        self._nudged.set()

    async def run(self) -> None:
        afresh = False
        while True:
            self._nudged.clear()
            if (held := self._held_until - time.monotonic()) > 0:
                await Clock().wait(self._nudged, held)
                continue
            round_ = asyncio.create_task(self._round(afresh))
            nudged = asyncio.create_task(self._nudged.wait())
            try:
                await asyncio.wait([round_, nudged], return_when=asyncio.FIRST_COMPLETED)
            finally:
                round_.cancel()
                nudged.cancel()
                await asyncio.wait([round_])
            memory.release()
            afresh = self._nudged.is_set() or self._report.state == "failed"

    async def _round(self, afresh: bool) -> None:
        """One attempt, and the wait that follows it."""
        clock, attempt, least = self.host.clock, Attempt(), 0.0
        started, records, failures = clock.time(), self._report.records, self._report.failures
        try:
            self._unit = None
            self._unit = self.host.load(self._report.name, afresh)
            await self.attempt(self._unit, attempt)
        except Retry as failure:
            self._fail("retrying", failure)
            least = failure.after
        except FeedlineError as failure:
            self._fail("failed", failure)
        except Exception as bug:
            self._fail("retrying", bug)
        finally:
            await attempt.close()
        if self._report.state == "failed" and self._report.failures > failures:  # not one that has since been mended
            await self._await_mending()
            return
        if self._report.records > records or clock.time() - started >= HEALTHY_SECONDS:
            self._backoff.reset()
        await clock.sleep(_PAUSED_SECONDS if self._report.state == "paused" else max(self._backoff.next(), least))

    async def _await_mending(self) -> None:
        for _ in range(FAILED_SECONDS // _WATCH_SECONDS):
            await self.host.clock.sleep(_WATCH_SECONDS)
            with suppress(ConfigError):
                if self.host.load(self._report.name, True) != self._unit:
                    return

    async def take(self, ledger: Ledger, attempt: Attempt) -> None:
        attempt.cleanup.callback(ledger.close)
        await attempt.call(self.host.confirm, (ledger.topic, ledger.partition))
        await attempt.call(ledger.take)
        self.note(ledger, Work())

    def enter(self, state: State, cause: str | None = None) -> None:
        report = self._report
        if (state, cause) != (report.state, report.cause):
            if state != report.state:
                report.since = time.time()
            was_logged = self._complaint[1] > self._progress_logged_at
            if not cause and (was_logged or report.state not in ("retrying", "failed")):
                self.log.info("%s", state)
                self._progress_logged_at = time.monotonic()
            report.state, report.cause = state, cause
            self.host.on_change()

    def note(self, ledger: Ledger, work: Work) -> None:
        """Counts what has been committed."""
        report, gaps = self._report, ledger.position.get(GAPS)
        report.gaps, report.latest_gap = (gaps["count"], gaps["latest"][-1]) if gaps else (0, None)
        report.dead_letters = ledger.position.get(DEAD_LETTERS, 0)
        report.commits += bool(work)
        if work.written:
            report.records += work.written
            report.last_record = time.time()
        self._dead_in_a_row = 0 if work.written else min(self._dead_in_a_row + work.dead_letters, report.dead_letters)
        for reason in work.gaps:
            self._complain(logging.WARNING, f"gap: {reason}")
        if work.dead_letters:
            self._last_rejection = redact(work.last_rejection)[:200]
            self._complain(logging.WARNING, f"dead letter: see `feedline dead-letters list {report.name}`")
        if report.state == "catching up" and time.monotonic() - self._progress_logged_at > 10:
            self._progress_logged_at = time.monotonic()
            self.log.info("catching up: %s records so far", f"{report.records:,}")

    def _fail(self, state: State, failure: Exception) -> None:
        expected = isinstance(failure, FeedlineError)
        cause = redact(str(failure) if expected else f"unexpected {failure!r}; please report it")[:2000]
        self._report.failures += 1
        level = logging.WARNING if state == "retrying" and expected else logging.ERROR
        self._complain(level, f"{state}: {cause}", failure.__cause__ if expected else failure)
        self.enter(state, cause)

    def _complain(self, level: int, message: str, trace: BaseException | None = None) -> None:
        gist, (last, when) = re.sub(r"\d+|\(.*\)", "", message), self._complaint
        if gist != last or time.monotonic() - when > _QUIET_SECONDS:
            self._complaint = gist, time.monotonic()
            self.log.log(level, "%s", message, exc_info=trace)
