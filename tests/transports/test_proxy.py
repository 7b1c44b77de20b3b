"""An outbound proxy on loopback, which alone knows where feed.invalid is."""

import asyncio
import base64
from contextlib import closing, suppress

import pytest
from aiohttp import web
from yarl import URL

from feedline.connectors.context import Context
from feedline.errors import FeedlineError
from feedline.kafka.registry import Registry
from feedline.kafka.settings import RegistrySettings
from feedline.proxies import proxy_for
from feedline.testing.clock import FastClock

KEY = "key-of-the-provider"
LOGIN = "me:proxy-password"


class Proxy:
    def __init__(self):
        self.target = None
        self.heads = []
        self.refuses = False

    async def handle(self, reader, writer):
        with closing(writer):
            self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            if self.refuses:
                writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
                return
            answers, target = await asyncio.open_connection("127.0.0.1", self.target)
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                target.write(head)
            await asyncio.gather(pipe(reader, target), pipe(answers, writer))


async def pipe(reader, writer):
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)


@pytest.fixture
async def proxy(monkeypatch):
    proxy, tasks = Proxy(), []
    server = await asyncio.start_server(
        lambda *streams: tasks.append(asyncio.create_task(proxy.handle(*streams))), "127.0.0.1", 0
    )
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://{LOGIN}@{proxy.address}")
    yield proxy
    server.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def greet(request):
    socket = web.WebSocketResponse()
    if not socket.can_prepare(request):
        return web.Response(text="hello")
    await socket.prepare(request)
    await socket.send_str("hello")
    await socket.receive()
    return socket


async def greeting(url, authority):
    async with Context("test", FastClock(), allow_http=True, ca_file=authority.file) as context:
        client = context.client(url, {"X-Api-Key": KEY})
        if url.startswith("http"):
            return (await client.get(url)).check().body
        async with client.socket(url, silence=60) as socket:
            return b"".join(await socket.receive())


@pytest.mark.parametrize("scheme", ["http", "https", "ws", "wss"])
async def test_calls_go_through_the_proxy(proxy, serve, authority, scheme):
    secure = scheme in ("https", "wss")
    provider = await serve(greet, authority.tls("feed.invalid") if secure else None)
    proxy.target = provider.port
    assert await greeting(f"{scheme}://feed.invalid/items", authority) == b"hello"
    (head,), (request,) = proxy.heads, provider.requests
    assert request.headers["X-Api-Key"] == KEY
    assert base64.b64encode(LOGIN.encode()) in head
    if secure:
        assert head.startswith(b"CONNECT feed.invalid:443 ") and KEY.encode() not in head
        assert "Proxy-Authorization" not in request.headers


@pytest.mark.parametrize("scheme", ["http", "https", "ws", "wss"])
async def test_a_refusal_names_the_proxy_but_not_its_password(proxy, authority, scheme):
    proxy.refuses = True
    with pytest.raises(FeedlineError, match="proxy") as failure:
        await greeting(f"{scheme}://feed.invalid/items", authority)
    assert "407" in str(failure.value) and "proxy-password" not in str(failure.value)


async def test_a_proxy_may_be_named_without_a_scheme(proxy, serve, authority, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    proxy.target = (await serve(greet, authority.tls("feed.invalid"))).port
    assert await greeting("https://feed.invalid/", authority) == b"hello"


@pytest.mark.parametrize("value", ["socks5://{login}@{address}", "http://{login}@["])
async def test_an_unusable_proxy_setting_is_named(proxy, authority, monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value.format(login=LOGIN, address=proxy.address))
    proxy.refuses = True
    with pytest.raises(FeedlineError, match="HTTPS_PROXY is not") as failure:
        await greeting("https://feed.invalid/", authority)
    assert not proxy.heads and "proxy-password" not in str(failure.value)


async def test_loopback_and_no_proxy_go_direct(proxy, serve, authority, monkeypatch):
    assert await greeting((await serve(greet)).url, authority) == b"hello"
    assert not proxy.heads
    monkeypatch.setenv("NO_PROXY", ".inside.invalid")
    assert proxy_for(URL("https://feed.inside.invalid")) is None
    assert proxy_for(URL("https://feed.outside.invalid"))


async def ask_registry(scheme, authority):
    settings = RegistrySettings(
        url=f"{scheme}://feed.invalid", username="me", password=KEY, allow_http=True, ca_file=authority.file
    )
    return await asyncio.to_thread(Registry(settings).by_id, 1)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_registry_is_called_through_the_proxy(proxy, serve, authority, scheme):
    async def schema(_):
        return web.json_response({"schema": '"long"'})

    registry = await serve(schema, authority.tls("feed.invalid") if scheme == "https" else None)
    proxy.target = registry.port
    assert (await ask_registry(scheme, authority)).text == '"long"'
    (head,), (request,) = proxy.heads, registry.requests
    assert base64.b64encode(LOGIN.encode()) in head
    if scheme == "https":
        assert request.headers["Authorization"].encode() not in head
        assert "Proxy-Authorization" not in request.headers


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("kind", ["http", "socks5"])
async def test_a_proxy_that_fails_the_registry_is_named(proxy, authority, monkeypatch, scheme, kind):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"{kind}://{LOGIN}@{proxy.address}")
    proxy.refuses = True
    with pytest.raises(FeedlineError, match=f"{scheme.upper()}_PROXY") as failure:
        await ask_registry(scheme, authority)
    assert "proxy-password" not in str(failure.value)
