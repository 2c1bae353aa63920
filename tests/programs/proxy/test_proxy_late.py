"""A late reply settles its key, and an operator or a web page can see what happened."""
import threading

import pytest
from proxied import MIB
from scripted import after, close, reply
from support import BUILD, output_of, wait_until

PAGE = "https://shop.example"


def settle(*arguments):
    output_of(BUILD / "bin/again-keys", "--store", "keys.db", *arguments)


@pytest.fixture
def timed_out(server, proxy):
    """A proxy whose key "k" has timed out, and whose upstream has just done `late`."""

    def start(late, meanwhile=lambda: None):
        go_on = threading.Event()
        server.script(after(go_on, late), reply(202))
        front = proxy("--store", "keys.db", "--timeout", "300ms")
        assert (front.post().status, front.post().problem) == (504, "key-in-doubt")
        wait_until(lambda: front.metrics().get("keys_total{state=left-in-doubt}") == 1)
        meanwhile()
        go_on.set()
        wait_until(lambda: front.metrics()["connections"] == 0)
        return front

    return start


def test_a_late_reply_completes_the_key(server, timed_out):
    front = timed_out(reply(201, b"made"))
    repeat = front.post()
    assert (repeat.status, repeat.body, repeat.is_replay) == (201, b"made", True)
    assert len(server.seen) == 1
    assert front.metrics()["late_replies_total"] == 1


@pytest.mark.parametrize(
    "late, problem", [(close, "key-in-doubt"), (reply(201, bytes(2 * MIB)), "reply-not-kept")]
)
def test_without_a_whole_late_reply_nothing_runs_again(timed_out, late, problem):
    assert timed_out(late).post().problem == problem


def test_a_late_status_that_did_no_work_frees_the_key(timed_out):
    assert timed_out(reply(429)).post().status == 202


def test_a_late_reply_does_not_overrule_the_operator(timed_out):
    front = timed_out(reply(201, b"late"), lambda: settle("complete", "k", "--result", "by hand"))
    assert front.post().body == b"by hand"


def test_the_gauge_counts_the_doubts_that_a_dead_proxy_left(server, proxy, sqlite_store):
    server.script(lambda request: request.connection.recv(1))
    dead = proxy("--store", sqlite_store.place)
    with dead.begin("POST", body=b"", key="k"):
        wait_until(lambda: server.seen)
        dead.kill()
    sqlite_store.pass_time(60)
    front = proxy("--store", sqlite_store.place)
    wait_until(lambda: front.metrics().get("keys_in_doubt") == 1)


def test_a_page_may_read_what_the_upstream_did_not_write(server, proxy):
    def allowed(answer):
        return answer.headers["Access-Control-Allow-Origin"]

    server.script(close, reply())
    front, origin = proxy("--store", "keys.db", "--cors-origin", PAGE), {"Origin": PAGE}
    failed = front.post(headers=origin)
    assert (failed.problem, allowed(failed)) == ("upstream-failed", PAGE)
    assert "X-Should-Retry" in failed.headers["Access-Control-Expose-Headers"]
    assert allowed(front.post(headers={"Origin": "https://other.example"})) is None
    settle("complete", "k", "--result", "by hand")
    assert allowed(front.post(headers=origin)) == PAGE
    assert [allowed(front.post("new", headers=origin)) for _ in range(2)] == [None, None]


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_keyed_request_is_not_resent_whatever_its_method(server, proxy, method):
    server.script(close)
    front = proxy("--store", "keys.db", "--key-methods", method)
    assert (front.ask(method, key="k").problem, len(server.seen)) == ("upstream-failed", 1)
