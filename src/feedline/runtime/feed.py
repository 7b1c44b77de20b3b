"""Runs one connector: it reads on into a bounded buffer while the last buffer is committed."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

import msgspec

from feedline.config.unit import Unit
from feedline.connectors.context import Context
from feedline.connectors.contract import Batch, Connector
from feedline.kafka.ledger import PAUSED
from feedline.kafka.writer import Work
from feedline.runtime.feed_writer import FeedWriter, feed_ledger, own_keys
from feedline.runtime.reports import Report
from feedline.runtime.task import Attempt, Host, Task
from feedline.secrecy import redact

BUFFER_BYTES = 8 * 2**20
_BEHIND_SECONDS = 5


@dataclass
class _Buffer:
    work: Work = field(default_factory=Work)
    size: int = 0
    caught_up: bool | None = None
    reached: datetime | None = None
    since: float | None = None  # when its first batch arrived
    taken: asyncio.Event = field(default_factory=asyncio.Event)
    committed: asyncio.Event = field(default_factory=asyncio.Event)


class FeedTask(Task):
    def __init__(self, host: Host, name: str) -> None:
        super().__init__(host, name)
        self._context: Context | None = None
        self._context_for: Connector | None = None
        self._misfits = Counter[str]()
        self._buffer = _Buffer()
        self._wake = asyncio.Event()
        self._behind_since: float | None = None

    def report(self) -> Report:
        report = super().report()
        report.misfits = dict(self._misfits)
        if context := self._context:
            report.last_life = context.last_life
            report.troubles += [redact(f"{subject}: {trouble}") for subject, trouble in context.troubles.items()]
        return report

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            if self._context:
                await self._context.close()

    async def attempt(self, unit: Unit, attempt: Attempt) -> None:
        connector, ledger = cast(Connector, unit.settings), feed_ledger(self.host.cluster, unit.name)
        await self.take(ledger, attempt)
        if ledger.position.get(PAUSED):
            return self.enter("paused")
        feed = await attempt.call(FeedWriter, ledger, unit, self.host.clock.now(), self._misfits)
        # The connector's part can be large, so it is handed over rather than copied.
        position = {key: ledger.position.pop(key) for key in own_keys(ledger.position)}
        self._buffer = _Buffer()
        reading = asyncio.create_task(
            self._read(connector.read(position, await self._lend(unit.name, connector)), feed)
        )
        reading.add_done_callback(lambda _: self._wake.set())
        try:
            while not reading.done() or self._buffer.since is not None:
                await self._commit_next(feed, attempt)
                if self.host.until_caught_up and self._report.state == "live":
                    reading.cancel()
                    self.enter("done")
                    await asyncio.Future()
            reading.result()
        finally:
            reading.cancel()
            with suppress(Exception, asyncio.CancelledError):
                await reading

    async def _read(self, batches: AsyncGenerator[Batch], feed: FeedWriter) -> None:
        # A table's batches are not merged, so that a replay can tell by time whether a dead letter is the newest.
        most = 1 if feed.tables else BUFFER_BYTES
        async with aclosing(batches):
            async for batch in batches:
                buffer = self._buffer
                try:
                    buffer.size += feed.add(buffer.work, batch.entries) + 100 * len(batch.position)
                    for key, value in batch.position.items():  # encoded now: the connector may go on changing it
                        buffer.work.position[key] = None if value is None else msgspec.Raw(msgspec.json.encode(value))
                except Exception:
                    self._buffer = _Buffer()  # half a batch must never be committed
                    raise
                buffer.caught_up = buffer.caught_up if batch.caught_up is None else batch.caught_up
                buffer.reached = batch.reached or buffer.reached
                buffer.since = buffer.since or time.monotonic()
                self._wake.set()
                if batch.durable or (batch.caught_up and (feed.reloading or self.host.until_caught_up)):
                    await buffer.committed.wait()
                elif buffer.size >= most:
                    await buffer.taken.wait()

    async def _commit_next(self, feed: FeedWriter, attempt: Attempt) -> None:
        """Commits at once when idle. Under load, the buffer grows for as long as the commit before it takes."""
        if feed.writer.upkeep_due():
            await attempt.call(feed.writer.upkeep)
        if not self._wake.is_set():
            alarm = asyncio.get_running_loop().call_later(5, self._wake.set)
            await self._wake.wait()
            alarm.cancel()
        if rest := feed.writer.rest():
            await asyncio.sleep(rest)
        self._wake.clear()
        buffer, self._buffer = self._buffer, _Buffer()
        buffer.taken.set()
        if buffer.work:
            await attempt.call(feed.writer.commit, buffer.work)
            self._report.delay = time.monotonic() - (buffer.since or 0)
        if buffer.caught_up and feed.reloading:
            await attempt.call(feed.finish_reload)
        buffer.committed.set()
        self.note(feed.ledger, buffer.work)
        if buffer.reached:
            self._report.reached = buffer.reached.timestamp()
        self._show_progress(buffer)

    def _show_progress(self, buffer: _Buffer) -> None:
        """A polled feed is behind for a moment after each poll that finds something, which is no change of state."""
        if buffer.caught_up:
            self._behind_since = None
            self.enter("live")
        elif self._report.state != "live":
            if buffer.caught_up is False or buffer.work.records:
                self.enter("catching up")
        elif buffer.caught_up is False:
            self._behind_since = self._behind_since or time.monotonic()
            if time.monotonic() - self._behind_since >= _BEHIND_SECONDS:
                self.enter("catching up")

    async def _lend(self, name: str, connector: Connector) -> Context:
        """The same context for as long as the settings stay the same, so that rate limits hold across attempts."""
        if not self._context or self._context_for != connector:
            if self._context:
                await self._context.close()
            self._context = Context(name, self.host.clock, allow_http=connector.allow_http, ca_file=connector.ca_file)
            self._context_for = connector
        return self._context
