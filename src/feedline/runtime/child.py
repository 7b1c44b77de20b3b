"""The supervisor's hold on one worker process."""

import asyncio
import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from feedline.runtime.reports import Nudge, Report
from feedline.transports.pacing import HEALTHY_SECONDS, Backoff

_HUNG_BEATS = 120  # seconds of our own waiting, so that time spent frozen together does not count
_STOP_SECONDS = 8

log = logging.getLogger("feedline.run")


class Orders(msgspec.Struct):
    folder: str
    kind: Literal["connector", "processor"]
    names: list[str]
    identity: str  # the same after a restart
    servers: tuple[str, str]
    until_caught_up: bool
    log_level: str


class Word(msgspec.Struct):
    """What a worker says, about once a second."""

    reports: list[Report] = []
    digests: dict[str, str] = {}
    trouble: str | None = None


class Child:
    def __init__(self, orders: Orders, on_word: Callable[[], None]) -> None:
        self.orders = orders
        self.word = Word()
        self.restarts = 0
        self._on_word = on_word
        self._link: asyncio.StreamWriter | None = None

    def nudge(self, nudge: Nudge) -> None:
        if self._link and not self._link.is_closing():
            self._link.write(msgspec.json.encode(nudge) + b"\n")

    async def run(self) -> None:
        """Keeps the worker running. Cancel it for a clean stop."""
        backoff = Backoff(0.1, 10)
        while True:
            started = time.monotonic()
            status = await self._live()
            self.restarts += 1
            self.word = Word(trouble=f"a {self.orders.kind} worker ended with status {status}, and is being restarted")
            log.error("%s", self.word.trouble)
            self._on_word()
            if time.monotonic() - started > HEALTHY_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.next())

    async def _live(self) -> int:
        ours, theirs = socket.socketpair()
        reader, self._link = await asyncio.open_connection(sock=ours, limit=2**26)
        with theirs:
            # -P: a user's folder must not shadow a module. Its own session: Ctrl-C reaches the supervisor alone.
            command = sys.executable, "-P", "-m", "feedline.runtime.worker", str(theirs.fileno())
            process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.PIPE, pass_fds=[theirs.fileno()], start_new_session=True
            )
        try:
            assert process.stdin
            process.stdin.write(msgspec.json.encode(self.orders))
            process.stdin.close()
            await self._listen(reader)
        finally:
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                async with asyncio.timeout(_STOP_SECONDS):
                    await process.wait()
            with suppress(ProcessLookupError):
                process.kill()
            self._link.close()
        return await process.wait()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        silent = 0
        while silent < _HUNG_BEATS:
            try:
                async with asyncio.timeout(2):  # Python 3.11's wait_for can swallow a cancellation
                    line = await reader.readuntil()
            except TimeoutError:
                silent += 2
                if silent >= 10:
                    self.word.trouble = f"a {self.orders.kind} worker has been stuck for {silent} s"
                continue
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            silent, self.word = 0, msgspec.json.decode(line, type=Word)
            self._on_word()
