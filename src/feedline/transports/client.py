"""Calls to one provider. Its credentials go to its own origin and nowhere else, whatever redirects or links say."""

import base64
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any
from urllib.parse import quote, urljoin

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from feedline.errors import Fatal, Retry
from feedline.proxies import proxy_for
from feedline.secrecy import conceal, public_url
from feedline.transports.limits import ANSWER_SECONDS, MAX_MESSAGE, MAX_PAGE, MAX_REDIRECTS, PAGE_SECONDS, too_large
from feedline.transports.network import Network, is_private, origin, translated
from feedline.transports.pacing import Pace
from feedline.transports.response import Response
from feedline.transports.sse import Event, EventParser
from feedline.transports.websocket import Socket

Headers = Mapping[str, str]
Check = Callable[[Response], object]

_REDIRECTS = {301, 302, 303, 307, 308}
_SECURE_HOST = re.compile(r"https://([^/?#:]+)(?::443)?(?=[/?#]|$)", re.IGNORECASE)
_PLAIN_HOST = re.compile(r"http://([^/?#:]+)(?::80)?(?=[/?#]|$)", re.IGNORECASE)


class Client:
    """URLs are sent exactly as given. Network faults raise Retry."""

    def __init__(self, network: Network, url: str, credentials: Headers, pace: Pace) -> None:
        self.credentials = credentials
        """Headers for `url`'s origin alone."""
        self.pace = pace
        self._network = network
        self._home = origin(_exact(url))

    async def get(self, url: str, headers: Headers = {}, *, patience: float = 0.0) -> Response:
        return await self.request("GET", url, headers, patience=patience)

    async def request(
        self, method: str, url: str, headers: Headers = {}, *, patience: float = 0.0, **body: Any
    ) -> Response:
        """The whole answer, whatever its status. `body` is `json=` or `data=`. Only a GET follows redirects.

        `patience` raises each limit on waiting to that many seconds.
        """
        async with self._open(method, url, headers, patience, **body) as answer:
            return await self._read(answer, patience)

    @asynccontextmanager
    async def events(
        self, url: str, headers: Headers = {}, *, silence: float, check: Check = Response.check
    ) -> AsyncIterator[AsyncIterator[list[Event]]]:
        """Opens an event stream, and gives events in the groups that they arrive in, until the server closes it.

        `check` is shown any answer that is not a stream. No bytes for `silence` seconds is a Retry.
        """
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache", **headers}
        async with self._open("GET", url, headers) as answer:
            if answer.status != 200 or answer.content_type != "text/event-stream":
                check(await self._read(answer))
                raise Retry(f"{public_url(url)} sent {answer.content_type} ({answer.status}), not an event stream")
            parser = EventParser()
            yield (events async for chunk in self._chunks(answer, silence) if (events := parser.feed(chunk)))

    @asynccontextmanager
    async def socket(
        self, url: str, *, silence: float, drop_when_full: bool = False, check: Check = Response.check
    ) -> AsyncIterator[Socket]:
        """Opens a WebSocket. `check` is shown a refused handshake, without its body. See Socket for the rest."""

        async def no_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
            if (answer := await send(request)).status in _REDIRECTS:  # aiohttp would take our credentials along
                answer.close()
                raise Fatal(f"{public_url(url)} redirects elsewhere; set url to the socket's own address")
            return answer

        target, clock = _exact(url), self._network.clock
        headers = self._headers(target, {})
        await self.pace.turn()
        shared = self._network.session
        async with aiohttp.ClientSession(
            connector=shared.connector, connector_owner=False, headers=shared.headers, middlewares=[no_redirects]
        ) as session:
            with translated(url):
                try:
                    async with clock.timeout(ANSWER_SECONDS):
                        connection = await session.ws_connect(
                            target,
                            headers=headers,
                            proxy=proxy_for(target),
                            autoping=False,
                            decode_text=False,
                            max_msg_size=MAX_MESSAGE,
                            timeout=aiohttp.ClientWSTimeout(ws_close=1),
                        )
                except aiohttp.WSServerHandshakeError as refusal:
                    check(Response(url, refusal.status, CIMultiDict(refusal.headers or {}), b"", clock.time()))
                    raise Retry(f"{public_url(url)} answered {refusal.status}, not with a WebSocket") from None
            async with Socket(connection, url, self._network, silence, drop_when_full) as socket:
                yield socket

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, headers: Headers, patience: float = 0.0, **body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        for _ in range(MAX_REDIRECTS + 1):
            target = _exact(url)
            sent = self._headers(target, headers)
            await self.pace.turn()
            with translated(url):
                async with self._network.clock.timeout(max(ANSWER_SECONDS, patience)):
                    answer = await self._network.session.request(
                        method, target, headers=sent, proxy=proxy_for(target), allow_redirects=False, **body
                    )
            async with answer:
                self._network.on_life()
                if method != "GET" or answer.status not in _REDIRECTS or "Location" not in answer.headers:
                    yield answer
                    return
                url = resolve(url, answer.headers["Location"])
        raise Retry(f"{public_url(url)} redirects more than {MAX_REDIRECTS} times")

    def _headers(self, target: URL, headers: Headers) -> Headers:
        credentials = self.credentials if origin(target) == self._home else {}
        # A query may hold a token, so a provider that we reach over TLS may not lead us off it.
        needs_privacy = credentials or self._home[0]
        if needs_privacy and not (is_private(target) or self._network.allow_http):
            raise Fatal(f"{public_url(str(target))} is not encrypted; use https, or set allow_http = true")
        return {**headers, **credentials}

    async def _read(self, answer: aiohttp.ClientResponse, patience: float = 0.0) -> Response:
        url, clock, body = str(answer.url), self._network.clock, BytesIO()
        longest = max(PAGE_SECONDS, patience)
        try:
            async with clock.timeout(longest):
                async for chunk in self._chunks(answer, max(ANSWER_SECONDS, patience)):
                    body.write(chunk)
                    if body.tell() > MAX_PAGE:
                        raise too_large(f"the page at {public_url(url)}", MAX_PAGE)
        except TimeoutError:
            raise Retry(f"{public_url(url)} took over {longest:g} s to send one page") from None
        return Response(url, answer.status, answer.headers, body.getvalue(), clock.time())

    async def _chunks(self, answer: aiohttp.ClientResponse, silence: float) -> AsyncIterator[bytes]:
        while True:
            with translated(str(answer.url)):
                async with self._network.clock.timeout(silence):
                    chunk = await answer.content.readany()
            if not chunk:
                return
            self._network.on_life()
            yield chunk


def basic(user: str, password: str, *, rotates: bool = False) -> str:
    """An Authorization header's value."""
    return "Basic " + conceal(base64.b64encode(f"{user}:{password}".encode()).decode(), rotates=rotates)


def resolve(base: str, link: str) -> str:
    """An absolute link is kept to the letter, except that a server behind a TLS proxy may call itself http."""
    secure, plain = _SECURE_HOST.match(base), _PLAIN_HOST.match(link)
    if secure and plain and secure[1].lower() == plain[1].lower():
        return secure[0] + link[plain.end() :]
    try:
        return link if link.lower().startswith(("http://", "https://")) else urljoin(base, link)
    except ValueError:
        raise Retry(f"{public_url(base)} sent a link that is not a URL") from None


def _exact(url: str) -> URL:
    """Escapes only what a request line cannot carry."""
    try:
        target = URL(quote(url, safe="".join(map(chr, range(33, 127)))), encoded=True)
        if target.scheme in ("http", "https", "ws", "wss") and target.host and target.port:
            return target.with_user(None)
    except ValueError:
        pass
    raise Retry(f"{public_url(url)} is not a URL that can be requested")
