from contextlib import ExitStack

import http2_peer
import pytest


@pytest.fixture
def server2():
    with http2_peer.Server() as running:
        yield running


@pytest.fixture
def proxy2(proxy, server2):
    """Starts proxies that speak HTTP/2 to `server2`."""
    both = ["--upstream-protocol", "http2", "--workers", "1"]
    return lambda *flags: proxy(*both, *flags, upstream=server2.url)


@pytest.fixture
def connect(proxy):
    """Makes HTTP/2 clients, which close before their proxy stops."""
    with ExitStack() as clients:
        yield lambda *where, **how: clients.enter_context(http2_peer.Client(*where, **how))
