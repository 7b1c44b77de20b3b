"""The outbound proxy for a provider or the registry."""

import urllib.request
from contextlib import suppress

from yarl import URL

from feedline.errors import Fatal
from feedline.secrecy import is_loopback


def proxy_for(url: URL) -> URL | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY. aiohttp's own `trust_env` would also send ~/.netrc's passwords."""
    proxies = urllib.request.getproxies_environment()
    if not proxies or is_loopback(url.host) or urllib.request.proxy_bypass(url.host or ""):
        return None
    scheme = "https" if url.scheme in ("https", "wss") else "http"
    if not (setting := proxies.get(scheme)):
        return None
    with suppress(ValueError):
        proxy = URL(setting if "://" in setting else f"http://{setting}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise Fatal(f"{scheme.upper()}_PROXY is not the URL of an HTTP proxy; write it as http://HOST:PORT")
