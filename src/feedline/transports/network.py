"""A connector's connections: TLS, proxies, and the translation of their failures."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import aiohttp
from yarl import URL

from feedline.errors import Fatal, Retry
from feedline.secrecy import is_loopback, public_url
from feedline.times import Clock


class Network:
    def __init__(
        self, clock: Clock, on_life: Callable[[], None], *, allow_http: bool = False, ca_file: Path | None = None
    ) -> None:
        self.clock = clock
        self.on_life = on_life
        """Called whenever the provider sends anything."""
        self.allow_http = allow_http
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_trusting(ca_file) if ca_file else True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # the clock sets all limits
            headers={"User-Agent": "feedline"},
        )

    async def close(self) -> None:
        await self.session.close()


@cache
def _trusting(ca_file: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Fatal(f"ca_file {ca_file} cannot be used ({error}); name a file of PEM certificates") from None


def is_private(url: URL) -> bool:
    """Whether what is sent there is hidden from the network."""
    return url.scheme in ("https", "wss") or is_loopback(url.host)


def origin(url: URL) -> tuple[bool, str | None, int | None]:
    """A WebSocket shares its origin with the HTTP server beside it."""
    return url.scheme in ("https", "wss"), url.host and url.host.lower(), url.port


@contextmanager
def translated(url: str) -> Iterator[None]:
    """Turns the library's errors into ours. Its own messages are not passed on whole: they quote the query."""
    try:
        yield
    except aiohttp.ClientConnectorCertificateError as error:
        cause = getattr(error.certificate_error, "verify_message", "")
        raise Retry(
            f"{public_url(url)} has a certificate that is not trusted ({cause}); for a private CA, set ca_file"
        ) from None
    except aiohttp.ClientHttpProxyError as error:
        raise Retry(f"the proxy answered {error.status} for {public_url(url)}; check HTTPS_PROXY") from None
    except TimeoutError:
        raise Retry(f"{public_url(url)} fell silent") from None
    except aiohttp.ClientConnectorError as error:
        cause = error.os_error.strerror or type(error.os_error).__name__
        raise Retry(f"cannot reach {public_url(url)} at {error.host}:{error.port}: {cause}") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise Retry(f"the connection to {public_url(url)} broke ({type(error).__name__})") from None
