"""What 0.1 stored opens whole. write_fixtures.py says how each file was made."""
import json
import shutil
import sys
from dataclasses import replace

import pytest
from old_programs import FIXTURES
from old_requests import ANSWERED, IN_DOUBT, NOT_KEPT, REPLY_HEADERS, SETTLED
from support import BUILD, again, output_of, runs, script

little_endian = pytest.mark.skipif(
    sys.byteorder != "little", reason="a budget file has the byte order of its host"
)


def test_keys_in_every_state_open(programs, restore):
    programs.run("stored_keys", "read", restore("keys"))


@pytest.mark.parametrize("flags", sorted({tuple(one.flags) for one in ANSWERED}), ids=" ".join)
def test_replies_go_to_the_same_request_of_the_same_caller_only(server, proxy, restore, flags):
    front = proxy("--store", restore("replies"), *flags)
    for request in (one for one in ANSWERED if tuple(one.flags) == flags):
        server.script(*server.steps)
        answer = request.send(front)
        assert (answer.status, answer.body) == (request.status, request.reply_body), request.key
        kept = [pair for pair in answer.headers.items() if pair[0] in dict(REPLY_HEADERS)]
        assert answer.is_replay and kept == REPLY_HEADERS and "Set-Cookie" not in answer.headers

        other_body = request.body.replace(b"order", b"other")
        other_body += b"!" * (other_body == request.body)
        assert replace(request, body=other_body).send(front).problem == "key-mismatch"
        assert replace(request, target="/other").send(front).problem == "key-mismatch"
        assert server.seen == []

        stranger = {name: "stranger" for name in request.credentials or ["Authorization"]}
        assert not replace(request, credentials=stranger).send(front).is_replay
        assert len(server.seen) == 1


def test_keys_without_a_stored_reply_do_not_run_again(server, proxy, restore):
    front = proxy("--store", restore("replies"))
    assert NOT_KEPT.send(front).problem == "reply-not-kept"
    assert IN_DOUBT.send(front).problem == "key-in-doubt"
    settled = SETTLED.send(front)
    assert (settled.status, settled.body, settled.is_replay) == (201, b"by hand", True)
    assert server.seen == []


def test_an_old_doubt_can_be_found_and_settled(server, proxy, restore):
    place = restore("replies")
    tool = [BUILD / "bin/again-keys", "--store", place]
    listed = json.loads(output_of(*tool, "--json", "list", "--in-doubt"))
    assert [one["key"] for one in listed] == [IN_DOUBT.key]
    output_of(*tool, "complete", IN_DOUBT.key, "--code", "202", "--result", "later")
    answer = IN_DOUBT.send(proxy("--store", place))
    assert (answer.status, answer.body, server.seen) == (202, b"later", [])


@little_endian
def test_a_budget_file_keeps_its_settings_and_its_debt(programs):
    shutil.copyfile(FIXTURES / "library.budget", "budget")
    programs.run("stored_budget", "read", "budget")


@little_endian
def test_the_command_spends_what_is_left_of_an_old_budget():
    shutil.copyfile(FIXTURES / "command.budget", "budget")
    again("--budget", "./budget", "--attempts", "20", *script("false"))
    assert runs() == 1 + (10 - 6)  # a first attempt, and the reserve less the debt
