"""Whose key it is, and which request it was used for."""
from pathlib import Path

import pytest
from proxied import bearer
from scripted import reply
from support import output_of


@pytest.fixture
def keyed(server, proxy, sqlite_store):
    server.script(reply(201, b"receipt"))
    return lambda *flags: proxy("--store", sqlite_store.place, *flags)


def replays(front, *callers):
    answers = [front.post(headers=headers) for headers in callers]
    assert {answer.status for answer in answers} == {201}
    return [answer.is_replay for answer in answers]


def is_withheld(answer):
    is_refused = (answer.status, answer.problem) == (409, "already-done")
    return is_refused and b"receipt" not in answer.body


def test_a_refreshed_token_neither_runs_again_nor_gets_the_reply(server, proxy, store):
    server.script(reply(201, b"receipt"))
    front = proxy("--store", store.place, "--scope-claim", "sub")
    first = bearer(sub="a", exp=1)
    assert replays(front, first) == [False]
    assert is_withheld(front.post(headers=bearer(sub="a", exp=2)))
    assert replays(front, first) == [True] and len(server.seen) == 1
    assert replays(front, bearer(sub="b"), bearer(sub="a", iss="other")) == [False, False]


def test_only_the_named_cookie_counts(keyed):
    cookies = ["sid=1; theme=dark", "theme=light;sid=1", "sid=2; theme=dark", "xsid=1", "SID=1"]
    front = keyed("--scope-cookie", "sid")
    assert replays(front, *({"Cookie": one} for one in cookies[:4])) == [False, True, False, False]
    assert front.post(headers={"Cookie": cookies[4]}).problem == "key-used"


@pytest.mark.parametrize("kind", ["header", "cookie", "claim"])
def test_callers_without_the_named_source_stay_apart_with_one_warning(keyed, kind):
    front = keyed(f"--scope-{kind}", "user")
    callers = [{"Authorization": f"Bearer secret-{name}"} for name in "aba"]
    assert replays(front, *callers[::2]) == [False, True]
    assert front.post(headers=callers[1]).problem == "key-used"
    assert front.said().count(f"lacks the {kind} user") == 1 and "secret" not in front.said()


def test_callers_with_only_some_named_headers_never_share_a_reply(server, keyed):
    front = keyed("--scope-header", "X-Team", "--scope-header", "X-User")
    first = {"X-Team": "1", "Authorization": "a"}
    assert replays(front, first, first) == [False, True]
    assert front.post(headers={**first, "Authorization": "b"}).problem == "key-used"
    assert len(server.seen) == 1 and "lacks the header x-user" in front.said()


def test_the_keys_header_and_methods_can_be_chosen(keyed):
    front = keyed("--key-header", "X-Idempotency-Key", "--key-methods", "put,delete")

    def is_run_once(method, header):
        answers = [front.ask(method, "/", {header: method}, b"") for _ in range(2)]
        return answers[1].is_replay

    assert is_run_once("PUT", "x-idempotency-key") and is_run_once("DELETE", "X-Idempotency-Key")
    assert not is_run_once("POST", "X-Idempotency-Key")
    assert not is_run_once("PUT", "Idempotency-Key")


@pytest.mark.parametrize("flag", ["--key-header", "--key-methods"])
def test_none_turns_keys_off(keyed, flag):
    front = keyed("--require-key", flag, "none")
    assert replays(front, {}, {}) == [False, False] and front.post(key=None).status == 201


def test_curl_can_repeat_an_upload_but_not_change_it(server, keyed):
    front = keyed()

    def upload(content, *more):
        Path("photo").write_bytes(content)
        options = ["-s", "--noproxy", "*", "-o", "reply", "-w", "%{http_code}"]
        form = ["-H", "Idempotency-Key: k", "-F", "title=tea", "-F", "file=@photo", *more]
        return int(output_of("curl", *options, *form, front.url))

    photo = (bytes(range(256)) + b"\r\n------") * 8000
    assert [upload(photo), upload(photo)] == [201, 201]
    assert [upload(photo + b"\r"), upload(photo, "-F", "more=")] == [422, 422]
    assert len(server.seen) == 1
