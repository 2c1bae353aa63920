"""libagain-curl against an HTTP/2 server, where libcurl has more reasons to resend by itself."""
import pytest
from faulty_http2 import (
    CANCEL,
    INTERNAL_ERROR,
    NO_ERROR,
    REFUSED_STREAM,
    FaultyServer,
    answer,
    begin_answer,
    die,
    die_with_tcp_reset,
    go_away,
    reset_with,
)

FAULTS = {
    "close": die,
    "TCP reset": die_with_tcp_reset,
    "close after the head": lambda stream: begin_answer(stream) or die(stream),
    "CANCEL": reset_with(CANCEL),
    "INTERNAL_ERROR": reset_with(INTERNAL_ERROR),
    "NO_ERROR": reset_with(NO_ERROR),
    "REFUSED_STREAM": reset_with(REFUSED_STREAM),
    "GOAWAY": go_away(NO_ERROR),
    "GOAWAY with an error": go_away(INTERNAL_ERROR),
    "GOAWAY below the stream": go_away(NO_ERROR, disowns_stream=True),
}


@pytest.fixture
def server(certificate):
    with FaultyServer(certificate) as running:
        yield running


def after_each_fault(call, server, certificate, **request):
    """Each fault comes on a new connection, and on one that was used before."""
    for name, fault in FAULTS.items():
        for is_warm in True, False:
            server.script(answer if is_warm else die)
            call(url=server.url, cacert=certificate, policy="attempts=1")
            got = call(url=server.script(fault, answer), cacert=certificate, **request)
            assert (server.seen[0].id > 1) == is_warm
            yield (name, is_warm), got


def test_an_unkeyed_write_is_sent_once(call, server, certificate):
    for case, got in after_each_fault(call, server, certificate, method="POST", body="pay"):
        assert (got.reason, got.maybe_applied, len(server.seen)) == ("unsafe", 1, 1), case


def test_a_keyed_write_is_sent_again_whole(call, server, certificate):
    for case, got in after_each_fault(
        call, server, certificate, method="POST", body="pay", key="k"
    ):
        assert (got.reason, got.body) == ("succeeded", "pay"), case
        assert [one.body for one in server.seen] == [b"pay"] * 2, case
        assert got.attempts == 2 or not case[1], case
