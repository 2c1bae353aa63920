"""What 0.3 stored opens whole. write_fixtures.py says how each file was made."""
import json
import shutil
from dataclasses import replace

import format_2 as sent
import pytest
from fleet_records import THROTTLED_CALLER, fleet_flags, restore_fleet
from format_2 import TOOL, run_once, send_in_http2
from old_requests import NEW_TOKEN, REPLY_HEADERS
from old_stores import FIXTURES, little_endian, restore
from proxied import log_lines
from servers import free_port, redis
from support import output_of, runs, wait_until


@pytest.fixture
def place(store):
    return restore(store, "0.3", "keys").place


def assert_replayed(front, request):
    answer, trailers = send_in_http2(front, request, request.body)
    assert (answer.status, answer.body) == (request.status, request.reply_body), request.key
    assert answer.is_replay and trailers == sent.TRAILERS
    wanted = [(name.lower(), value) for name, value in REPLY_HEADERS]
    assert [pair for pair in answer.headers.items() if pair[0] in dict(wanted)] == wanted
    assert answer.headers.get_all("Set-Cookie") == sent.COOKIES
    assert answer.headers["Content-Location"] == "http://front/orders/1"


@pytest.mark.parametrize("flags", sorted({one.flags for one in sent.ANSWERED}), ids=len)
def test_a_reply_is_replayed_with_its_trailers_and_cookies(server, proxy, place, flags):
    front = proxy("--store", place, *flags)
    for request in (one for one in sent.ANSWERED if one.flags == flags):
        assert_replayed(front, request)
        assert replace(request, target="/other").send(front).problem == "key-mismatch"
    assert server.seen == []


def test_other_credentials_get_neither_a_reply_nor_a_second_run(server, proxy, place):
    front = proxy("--store", place, "--access-log", "access.log")
    stranger = replace(sent.FIRST_CALLER, credentials={"X-API-Key": "eve"})
    assert stranger.send(front).problem == "key-used"
    assert log_lines(1)[0]["differing_headers"] == ["x-api-key"]
    assert replace(sent.WITH_JWT, credentials=NEW_TOKEN).send(front).problem == "already-done"
    assert server.seen == []


def test_a_reply_for_a_whole_scope_keeps_its_cookies_from_other_credentials(proxy, place):
    colleague = replace(sent.BY_HEADER, credentials={"X-User": "1", **sent.BOB})
    answer = colleague.send(proxy("--store", place, *colleague.flags))
    assert answer.body == colleague.reply_body and "Set-Cookie" not in answer.headers


def test_a_named_service_has_its_own_keys(server, proxy, place, tmp_path):
    front = proxy("--store", place, *sent.service_flags(tmp_path))
    assert_replayed(front, sent.IN_SERVICE)
    assert not sent.WITH_JWT.send(front).is_replay and len(server.seen) == 1


def test_a_grpc_reply_is_replayed_with_its_status(proxy, place):
    answer, trailers = send_in_http2(proxy("--store", place), sent.GRPC, sent.GRPC_REQUEST)
    assert (answer.is_replay, answer.body, trailers) == (True, sent.GRPC_REPLY, sent.GRPC_TRAILERS)


def test_keys_without_the_services_reply_do_not_run_again(server, proxy, place):
    front = proxy("--store", place)
    assert sent.NOT_KEPT.send(front).problem == "reply-not-kept"
    assert sent.IN_DOUBT.send(front).problem == "key-in-doubt"
    settled = sent.SETTLED.send(front)
    assert (settled.status, settled.body) == (201, b"by hand")
    assert settled.headers["Location"] == "/orders/2" and server.seen == []


def test_a_doubt_keeps_its_cause_and_can_be_settled(server, proxy, place):
    tool = [TOOL, "--store", place]
    listed = json.loads(output_of(*tool, "--json", "list", "--in-doubt"))
    assert {one["scope"]: one["cause"] for one in listed} == {"anonymous": "504", "run": "killed"}
    output_of(*tool, "complete", sent.IN_DOUBT.key, "--scope", "anonymous", "--result", "later")
    assert (sent.IN_DOUBT.send(proxy("--store", place)).body, server.seen) == (b"later", [])


def test_a_command_is_replayed_and_does_not_run_again(place):
    got = {key: run_once(place, key) for key in sent.COMMANDS}
    assert {key: (one.returncode, one.stdout) for key, one in got.items()} == {
        "stdout": (0, b"made\n\xff"),
        "both-streams": (3, b"\0out"),
        "too-large": (4, b""),
        "in-doubt": (126, b""),
    }
    after_notice = {name: one.stderr.partition(b"\n")[2] for name, one in got.items()}
    assert (after_notice["stdout"], after_notice["both-streams"]) == (b"", b"err")
    assert b"1 MiB" in got["too-large"].stderr and b"in doubt" in got["in-doubt"].stderr
    assert (run_once(place, "stdout", "true").returncode, runs()) == (126, 0)


@little_endian
def test_a_rate_file_keeps_what_is_left_of_its_tokens(programs):
    shutil.copyfile(FIXTURES / "0.3/tokens.rate", "rate")
    programs.run("stored_rate", "read-tokens", "rate")


def test_a_fleet_keeps_a_callers_pause_for_that_caller_alone(server, proxy):
    port = free_port()
    with redis(port):
        front = proxy(*fleet_flags(port))

        def has_read_the_news():
            """A host's news is dropped when it falls silent, so it is posted each time."""
            restore_fleet(port, FIXTURES / "0.3/fleet.json")
            return 400 < front.metrics()["route_rate_pause_seconds{route=default}"] <= 500

        wait_until(has_read_the_news)
        assert front.ask("GET", "/orders", THROTTLED_CALLER).problem == "rate-limited"
        assert front.ask("GET", "/orders", {"X-API-Key": "quiet"}).status == 200
        assert len(server.seen) == 1
