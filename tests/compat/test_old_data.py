"""What 0.1 and 0.2 stored opens whole."""
import json
import shutil
import time
from dataclasses import replace

import pytest
from fleet_records import BUDGET, RATE, fleet_flags, read_record, restore_fleet
from old_requests import (
    ANSWERED,
    ANSWERED_BY,
    CLAIM,
    CLAIM_IN_DOUBT,
    COOKIE,
    IN_DOUBT,
    NEW_TOKEN,
    NOT_KEPT,
    REPLY_HEADERS,
    SETTLED,
    SOME_SOURCES,
)
from old_stores import FIXTURES, little_endian, restore
from scripted import reply
from servers import free_port, redis
from support import BUILD, again, output_of, runs, script, wait_until

TOOL = BUILD / "bin/again-keys"
SETTINGS = sorted({(release, one.flags) for release, sent in ANSWERED_BY.items() for one in sent})


def test_keys_in_every_state_open(programs, store, release):
    programs.run("stored_keys", restore(store, release, "keys").place)


def test_notes_credentials_and_tokens_still_count(programs, store):
    programs.run("stored_details", restore(store, "0.2", "details").place)


@pytest.mark.parametrize("release, flags", SETTINGS, ids=lambda value: "".join(value))
def test_replies_go_to_the_same_request_of_the_same_caller_only(
    server, proxy, store, release, flags
):
    front = proxy("--store", restore(store, release, "replies").place, *flags)
    for request in (one for one in ANSWERED_BY[release] if one.flags == flags):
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


@pytest.mark.parametrize("first", [CLAIM, SOME_SOURCES], ids=lambda first: first.key)
def test_a_reply_that_was_tied_to_its_token_is_withheld_from_another(server, proxy, store, first):
    front = proxy("--store", restore(store, "0.2", "replies").place, *first.flags)
    refreshed = replace(first, credentials={**first.credentials, **NEW_TOKEN})
    assert refreshed.send(front).problem == "already-done"
    assert replace(refreshed, body=b"other").send(front).problem == "key-mismatch"
    assert server.seen == []


def test_a_repeat_may_differ_in_all_that_did_not_count_then(server, proxy, store):
    front = proxy("--store", restore(store, "0.2", "replies").place, *COOKIE.flags)
    sent = {one.key: one for one in ANSWERED}
    form = sent["form"]
    for repeat in (
        replace(COOKIE, credentials={"Cookie": "theme=light; session=1", **NEW_TOKEN}),
        replace(sent["api-key"], credentials={"X-API-Key": "1", "Cookie": "a=1", "X-New": "1"}),
        replace(
            form,
            content_type=form.content_type.replace("cut", "anew"),
            body=form.body.replace(b"--cut", b"--anew"),
        ),
    ):
        assert repeat.send(front).body == repeat.reply_body
    assert server.seen == []


def test_keys_without_a_stored_reply_do_not_run_again(server, proxy, store, release):
    front = proxy("--store", restore(store, release, "replies").place)
    assert NOT_KEPT.send(front).problem == "reply-not-kept"
    assert IN_DOUBT.send(front).problem == "key-in-doubt"
    settled = SETTLED.send(front)
    assert (settled.status, settled.body, settled.is_replay) == (201, b"by hand", True)
    assert server.seen == []


def test_an_old_doubt_can_be_found_and_settled(server, proxy, store, release):
    tool = [TOOL, "--store", restore(store, release, "replies").place]
    listed = json.loads(output_of(*tool, "--json", "list", "--in-doubt"))
    assert {one["key"] for one in listed} - {CLAIM_IN_DOUBT.key} == {IN_DOUBT.key}
    output_of(*tool, "complete", IN_DOUBT.key, "--code", "202", "--result", "later")
    answer = IN_DOUBT.send(proxy("--store", store.place))
    assert (answer.status, answer.body, server.seen) == (202, b"later", [])


def test_an_old_doubt_that_is_released_runs_once(server, proxy, store, release):
    front = proxy("--store", restore(store, release, "replies").place)
    output_of(TOOL, "--store", store.place, "release", IN_DOUBT.key)
    assert [IN_DOUBT.send(front).is_replay for _ in "ab"] == [False, True]
    assert len(server.seen) == 1


def test_an_old_doubt_is_taken_over_if_the_upstream_dedupes(server, proxy, store, release):
    server.script(reply(201, b"at last"))
    front = proxy("--store", restore(store, release, "replies").place, "--upstream-dedupes")
    assert [IN_DOUBT.send(front).body for _ in "ab"] == [b"at last"] * 2
    assert len(server.seen) == 1


def test_an_old_doubt_holds_for_a_refreshed_token_and_its_settled_reply_is_withheld(
    server, proxy, store
):
    front = proxy("--store", restore(store, "0.2", "replies").place, *CLAIM_IN_DOUBT.flags)
    refreshed = replace(CLAIM_IN_DOUBT, credentials=NEW_TOKEN)
    assert refreshed.send(front).problem == "key-in-doubt"
    settling = ["complete", CLAIM_IN_DOUBT.key, "--code", "202", "--result", "later"]
    output_of(TOOL, "--store", store.place, *settling)
    assert refreshed.send(front).problem == "already-done"
    assert (CLAIM_IN_DOUBT.send(front).body, server.seen) == (b"later", [])


def test_old_records_expire_when_they_would_have_and_a_doubt_never(server, proxy, store, release):
    ((last,),) = restore(store, release, "replies").sql("SELECT max(expires) FROM again_keys")
    store.pass_time(int(last / 1e6 - time.time()) - 600)
    front = proxy("--store", store.place)
    assert SETTLED.send(front).is_replay and NOT_KEPT.send(front).problem == "reply-not-kept"

    store.pass_time(660)
    for request in SETTLED, NOT_KEPT:
        assert not request.send(front).is_replay
    assert len(server.seen) == 2
    output_of(TOOL, "--store", store.place, "purge")
    assert store.sql("SELECT DISTINCT state FROM again_keys WHERE caller IS NULL") == [(0,)]
    assert IN_DOUBT.send(front).problem == "key-in-doubt"


@little_endian
def test_a_budget_file_keeps_its_settings_and_its_debt(programs, release):
    shutil.copyfile(FIXTURES / release / "library.budget", "budget")
    programs.run("stored_budget", "budget")


@little_endian
def test_the_command_spends_what_is_left_of_an_old_budget(release):
    shutil.copyfile(FIXTURES / release / "command.budget", "budget")
    again("--budget", "./budget", "--attempts", "20", *script("false"))
    assert runs() == 1 + (10 - 6)  # a first attempt, and the reserve less the debt


@little_endian
def test_a_rate_file_keeps_its_settings_and_what_is_left_of_its_burst(programs):
    shutil.copyfile(FIXTURES / "0.2/library.rate", "rate")
    programs.run("stored_rate", "read-burst", "rate")


def test_a_fleet_keeps_its_debt_its_pause_and_its_ceiling(server, proxy):
    """The fixture has a debt of four retries, and a throttle with a pause of 500 seconds."""
    port = free_port()
    with redis(port):
        records = restore_fleet(port, FIXTURES / "0.2/fleet.json")
        front = proxy(*fleet_flags(port))
        wait_until(lambda: front.metrics()["fleet_up"] == 1)
        metrics = front.metrics()
        assert metrics["budget_available"] == pytest.approx(12 - 4, abs=0.01)
        assert 400 < metrics["route_rate_pause_seconds{route=default}"] <= 500
        # After a throttle, the limit starts from 70% of the ceiling, which is 4 a second.
        assert metrics["route_rate_limit{route=default}"] == pytest.approx(2.8, abs=0.01)
        assert front.ask().problem == "rate-limited" and server.seen == []
        for key in BUDGET, RATE:
            assert not any("host:" in name for name in records[key].keys() & read_record(port, key))
