"""Downloads over a link that keeps breaking: beside wget, and from one run to the next."""
import gzip
import itertools
import os
import random
import resource
import subprocess
import time
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path
from typing import Callable

import pytest
from relay import Relay
from scripted import chunk, hang, head, in_turn, raw, reply
from servers import free_port, nginx
from support import BUILD, Driver, output_of, run

SIZE, CUT = 60_000, 7_001
LONG_AGO = 1_600_000_000
FOLLOW = 1
PART, STATE = Path("file.again-part"), Path("file.again-state")


def content(version, size=SIZE):
    return random.Random(version).randbytes(size)


def tagged(version, turn):
    return {"ETag": f'"v{version}"'}


def dated(version, turn):
    return {"Last-Modified": formatdate(LONG_AGO + version, usegmt=True)}


def weakly_tagged(version, turn):
    return {"ETag": f'W/"v{version}"', **dated(0, turn)}


def just_written(version, turn):
    """Every version is written within one second, so they share a date."""
    return {**dated(0, turn), "Date": formatdate(LONG_AGO + 1 + turn, usegmt=True)}


def dated_now(version, turn):
    return {name: formatdate(LONG_AGO + turn, usegmt=True) for name in ("Last-Modified", "Date")}


def unmarked(version, turn):
    return {}


def changing(turn):
    return int(turn >= 3)


@dataclass
class Site:
    """Serves one file, and cuts its connections. `turn` counts the requests."""

    marks: Callable = tagged
    version: Callable = lambda turn: 0
    cut: Callable = lambda turn: CUT
    size: Callable = lambda version: SIZE
    ranges: bool = True
    if_range: str = "heeded"  # or "ignored", "never true", or "terse": its 206 has no date
    chunked: bool = False

    def step(self):
        turns = itertools.count()
        return lambda request: self.answer(request, next(turns))

    def answer(self, request, turn):
        version = self.version(turn)
        body, headers = content(version, self.size(version)), self.marks(version, turn)
        status, asked, condition = 200, request.headers["Range"], request.headers["If-Range"]
        holds = condition in headers.values() and self.if_range != "never true"
        if asked and self.ranges and (not condition or holds or self.if_range == "ignored"):
            first, last = (int(end or len(body) - 1) for end in asked[6:].split("-"))
            if first >= len(body):
                return reply(416, b"", {"Content-Range": f"bytes */{len(body)}"})(request)
            headers = {} if condition and self.if_range == "terse" else headers
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            status, body = 206, body[first:][: last + 1 - first]
        if self.chunked and status == 200:
            start = head(200, {**headers, "Transfer-Encoding": "chunked"})
            return raw(start + chunk(body[: self.cut(turn)]))(request)
        return reply(status, body, headers, cut_after=self.cut(turn))(request)


def further_each_time(turn):
    return CUT * (turn + 1)


# The site, what wget ends with, and whether a sink, which cannot start over, gets a whole body.
SITES = {
    "an ETag": (Site(), "right", True),
    "a date": (Site(dated), "right", True),
    "a date that a 206 leaves out": (Site(dated, if_range="terse"), "right", True),
    "If-Range is never true": (Site(dated, if_range="never true"), "right", True),
    "a weak ETag": (Site(weakly_tagged), "right", False),
    "a recent date": (Site(just_written), "right", False),
    "the date is always now": (Site(dated_now), "right", False),
    "no validator": (Site(unmarked), "right", False),
    "no length": (Site(chunked=True), "right", True),
    "no end mark": (Site(chunked=True, cut=lambda turn: SIZE), "right", True),
    "no ranges": (Site(ranges=False, cut=further_each_time), "right", True),
    "no ranges or validator": (Site(unmarked, ranges=False, cut=further_each_time), "right", True),
    "no ranges, and a long bad spell": (
        Site(ranges=False, cut=lambda turn: CUT if turn < 18 else SIZE), "right", False
    ),
    "replicas with their own ETags": (Site(lambda _, turn: tagged(turn % 3, turn)), "right", True),
    "a new ETag": (Site(tagged, changing), "mixed", False),
    "a new date": (Site(dated, changing), "mixed", False),
    "a new ETag, If-Range ignored": (Site(tagged, changing, if_range="ignored"), "mixed", False),
    "a new date, If-Range ignored": (Site(dated, changing, if_range="ignored"), "mixed", False),
    "a change under a weak ETag": (Site(weakly_tagged, changing), "mixed", False),
    "a change within a second": (Site(just_written, changing), "mixed", False),
    "a change with no validator": (Site(unmarked, changing), "mixed", False),
    "a change with no ranges": (
        Site(unmarked, changing, further_each_time, ranges=False), "mixed", False
    ),
    "a file that shrinks": (
        Site(unmarked, changing, size=lambda version: SIZE // (1 + 3 * version)), "mixed", False
    ),
}


def wget(url):
    done = run("wget", "--no-config", "--no-proxy", "-q", "--waitretry=0", "-O", "by-wget", url)
    return Path("by-wget").read_bytes() if done.returncode == 0 else None


def saved():
    assert not PART.exists() and not STATE.exists()
    return Path("file").read_bytes()


@pytest.mark.parametrize("name", SITES)
def test_a_download_finishes_wherever_wget_does_and_never_mixes(call, server, name):
    site, by_wget, fills_sink = SITES[name]
    first, last = (content(version, site.size(version)) for version in (0, site.version(99)))
    theirs = wget(server.script(site.step()))
    assert theirs and by_wget == ("right" if theirs in (first, last) else "mixed")

    got = call(url=server.script(site.step()), save_to="file")
    assert (got.reason, got.status, got.error, saved() == last) == ("succeeded", 200, "", True)
    assert got.progress == [len(last)] * 2

    got = call(url=server.script(site.step()), sink="out")
    sunk = Path("out").read_bytes()
    assert first.startswith(sunk)
    assert (got.reason == "succeeded") == (sunk == first) == fills_sink


@pytest.mark.parametrize("place", ["tagged", "dated", "unmarked"])
def test_nginx_behind_a_relay_that_cuts_every_connection(call, tmp_path, place):
    Path("data").write_bytes(content(0))
    os.utime("data", (LONG_AGO, LONG_AGO))
    places = f"""
        location /tagged {{ alias {tmp_path}/data; }}
        location /dated {{ alias {tmp_path}/data; etag off; }}
        location /unmarked {{ alias {tmp_path}/data; etag off; add_header Last-Modified ""; }}
        """
    with nginx(tmp_path, places) as port, Relay(port, cuts_after=CUT) as relay:
        url = f"http://127.0.0.1:{relay.port}/{place}"
        got = call(url=url, save_to="file")
        assert (got.reason, wget(url) == saved() == content(0)) == ("succeeded", True)
    passes = 2 if place == "unmarked" else 1
    assert passes * SIZE / CUT < got.attempts < (passes + 0.5) * SIZE / CUT


@pytest.mark.parametrize(
    "site, reason",
    [
        (Site(tagged, lambda turn: turn, lambda turn: CUT + turn), "changed"),
        (Site(unmarked, lambda turn: turn), "changed"),
        (Site(unmarked, lambda turn: turn % 2, lambda turn: SIZE // 2), "changed"),
        (Site(ranges=False), "attempts"),
        (Site(unmarked, ranges=False), "attempts"),
    ],
)
def test_a_download_that_cannot_finish_ends_and_keeps_the_old_file(call, server, site, reason):
    Path("file").write_text("old")
    got = call(url=server.script(site.step()), save_to="file")
    assert (got.reason, Path("file").read_text()) == (reason, "old")
    # It tries five versions at most, each in two passes of about ten pieces.
    assert got.attempts < 150 and ("keeps changing" in got.error) == (reason == "changed")


def test_a_server_that_is_absent_or_only_sends_errors_gets_the_usual_attempts(call, server):
    for url in (f"http://127.0.0.1:{free_port()}", server.script(reply(503))):
        got = call(url=url, save_to="file")
        assert (got.reason, got.attempts, os.listdir()) == ("attempts", 5, [])


def test_cuts_after_progress_spend_no_budget_and_open_no_breaker(call, server):
    got = call(url=server.script(Site(cut=lambda turn: 1000).step()), save_to="file", guarded=1)
    assert (got.reason, got.attempts) == ("succeeded", SIZE // 1000)


def leave_a_part(call, url):
    assert call(url=url, save_to="file", policy="attempts=1").reason == "attempts"
    assert PART.stat().st_size == CUT and not Path("file").exists()


def test_a_run_that_is_killed_is_continued_and_no_other_runs_beside_it(call, server):
    start = reply(200, content(0), dated(0, 0), cut_after=CUT)
    url = server.script(in_turn(start, hang), Site(dated, cut=lambda turn: SIZE).step())
    fetch = [BUILD / "examples/fetch", url, "file"]
    with subprocess.Popen(fetch) as first:
        try:
            deadline = time.monotonic() + 30
            while not (STATE.exists() and STATE.stat().st_size) and time.monotonic() < deadline:
                time.sleep(0.005)
            got = call(url=url, save_to="file")
        finally:
            first.kill()
    assert (got.reason, got.attempts) == ("local", 0) and "another download" in got.error
    assert not Path("file").exists()
    output_of(*fetch)
    assert saved() == content(0) and len(server.seen) == 2
    assert 0 < int(server.seen[1].headers["Range"][6:-1]) <= CUT


@pytest.mark.parametrize("marks", [tagged, dated, unmarked])
@pytest.mark.parametrize("version", [lambda turn: 0, changing], ids=["steady", "changing"])
def test_runs_of_one_attempt_each_add_up_to_one_version(call, server, marks, version):
    url = server.script(Site(marks, version).step())
    reasons = (call(url=url, save_to="file", policy="attempts=1").reason for _ in range(80))
    assert "succeeded" in reasons and saved() == content(version(99))


@pytest.mark.parametrize(
    "spoil",
    [
        STATE.unlink,
        PART.unlink,
        lambda: STATE.write_bytes(STATE.read_bytes()[:-1]),
        lambda: STATE.write_bytes(STATE.read_bytes().replace(b'"v0"', b'"v1"')),
        lambda: PART.write_bytes(content(0, CUT)[:-1]),
        lambda: PART.write_bytes(content(0, CUT)[:-1] + b"?"),
        lambda: PART.write_bytes(b"?" + content(0, CUT)[1:]),
        lambda: (PART.rename("other"), PART.symlink_to("other")),
    ],
)
def test_a_part_that_is_not_as_it_was_left_is_not_trusted(call, server, spoil):
    leave_a_part(call, server.script(Site().step()))
    spoil()
    assert call(url=server.url, save_to="file").reason == "succeeded"
    assert saved() == content(0) and "Range" not in server.seen[1].headers


def test_a_part_of_another_url_is_not_trusted_and_no_credential_is_stored(call, server):
    url = server.script(Site(dated).step()).replace("//", "//ada:s3cret@")
    leave_a_part(call, url + "/?token=s3cret")
    assert b"s3cret" not in STATE.read_bytes() and STATE.stat().st_mode & 0o077 == 0
    server.script(Site(lambda *_: dated(0, 0), lambda turn: 1).step())
    assert call(url=url + "/?token=other", save_to="file").reason == "succeeded"
    assert saved() == content(1)


@pytest.mark.parametrize("place", ["/{}", "/file?v={}"])
def test_a_redirect_that_moves_to_a_file_with_the_same_validator_mixes_nothing(call, server, place):
    def answer(request):
        if request.target == "/latest":
            return reply(302, b"", {"Location": place.format(changing(next(turns)))})(request)
        site = Site(lambda *_: tagged(0, 0), lambda turn: int(request.target[-1]))
        return site.answer(request, 0)

    url, turns = server.script(answer) + "/latest", itertools.count()
    assert call(url=url, save_to="file").reason == "succeeded" and saved() == content(1)
    turns = itertools.count()
    assert call(url=url, sink="out", flags=FOLLOW).reason != "succeeded"
    assert content(0).startswith(Path("out").read_bytes())


def test_a_link_that_is_signed_anew_each_time_still_finishes(call, server):
    turns = itertools.count()

    def answer(request):
        if request.target == "/latest":
            return reply(302, b"", {"Location": f"/file?signature={next(turns)}"})(request)
        return Site().answer(request, 0)

    assert call(url=server.script(answer) + "/latest", save_to="file").reason == "succeeded"
    assert saved() == content(0)


def test_a_part_that_is_whole_is_finished_after_a_416(call, server):
    def put_a_folder_in_the_way(request):
        os.mkdir("file")

    whole = Site(cut=lambda turn: SIZE).step()
    got = call(url=server.script(in_turn(put_a_folder_in_the_way, whole), whole), save_to="file")
    assert (got.reason, got.error) == ("local", "cannot save to file: Is a directory")
    os.rmdir("file")
    got = call(url=server.url, save_to="file")
    assert (got.reason, got.status, saved() == content(0)) == ("succeeded", 200, True)
    assert server.seen[1].headers["Range"] == f"bytes={SIZE}-"


def test_a_write_that_fails_is_named_and_loses_nothing(call, server):
    url = server.script(Site().step())
    with Driver("curl_driver") as cramped:
        limits = resource.prlimit(cramped.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(cramped.process.pid, resource.RLIMIT_FSIZE, (2 * CUT + 5, limits[1]))
        got = cramped(url=url, save_to="file")
        resource.prlimit(cramped.process.pid, resource.RLIMIT_FSIZE, limits)
    assert (got.reason, got.error) == ("local", "cannot save to file: File too large")
    assert call(url=url, save_to="file").reason == "succeeded" and saved() == content(0)
    assert server.seen[3].headers["Range"] == f"bytes={2 * CUT}-"


def test_an_encoded_file_is_saved_as_it_is_sent(call, server):
    packed, headers = gzip.compress(b"text" * 99), {"ETag": '"z"', "Content-Encoding": "gzip"}
    span = {"Content-Range": f"bytes 20-{len(packed) - 1}/{len(packed)}"}
    url = server.script(
        reply(200, packed, headers, cut_after=20),
        reply(206, packed[20:], {**headers, **span}),
        reply(200, packed, headers),
    )
    assert call(url=url, save_to="file", decodes=1).reason == "succeeded" and saved() == packed
    assert server.seen[0].headers.get_all("Accept-Encoding") == ["identity"]
    assert call(url=url).body == "text" * 99


@pytest.mark.parametrize(
    "step, order, reason",
    [
        (reply(404, b"gone"), {}, "permanent"),
        (reply(202, b"soon"), {}, "permanent"),
        (reply(304), {}, "permanent"),
        (reply(304), {"header": 'If-None-Match: "v0"'}, "succeeded"),
        (reply(200, b"bad", {"X-Verdict": 4}), {"judge": 1}, "permanent"),
    ],
)
def test_only_the_file_itself_replaces_the_old_one(call, server, step, order, reason):
    Path("file").write_text("old")
    got = call(url=server.script(step), save_to="file", **order)
    assert (got.reason, saved()) == (reason, b"old") and got.status
    assert ("has no file" in got.error) == (got.status in (202, 304) and reason == "permanent")


def test_a_redirect_that_a_sink_does_not_follow_and_a_bad_policy_are_explained(call, server):
    url = server.script(reply(302, b"", {"Location": "/other"}))
    assert "AGAIN_CURL_FOLLOW" in call(url=url, sink="out").error
    got = call(url=url, raw_timeout=5000)
    assert got.reason == "invalid" and "timeout" in got.error


@pytest.mark.parametrize("name, body", [("file", b""), ("é" * 127, b"new")], ids=["empty", "long"])
def test_a_file_that_is_replaced_keeps_its_mode_and_its_links(call, server, name, body):
    Path(name).write_text("old")
    os.chmod(name, 0o750)
    os.symlink(name, "link")
    assert call(url=server.script(reply(200, body)), save_to="link").reason == "succeeded"
    assert (Path(name).read_bytes(), os.stat(name).st_mode & 0o777) == (body, 0o750)
    assert sorted(os.listdir()) == sorted([name, "link"])


@pytest.mark.parametrize(
    "order, reason, cause",
    [
        ({"save_to": ""}, "invalid", "save_to is empty"),
        ({"sink": "out"}, "invalid", "with a sink"),
        ({"method": "HEAD"}, "invalid", "needs the method GET"),
        ({"header": "range: bytes=5-"}, "invalid", "Range"),
        ({"save_to": "."}, "local", "Is a directory"),
        ({"save_to": "absent/file"}, "local", "absent/file: No such file or directory"),
        ({"save_to": "pipe"}, "local", "not a regular file"),
        ({"save_to": "x" * 300}, "local", "too long"),
        ({"url": "http://[/"}, "permanent", "URL"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(call, server, order, reason, cause):
    os.mkfifo("pipe")
    got = call(**{"url": server.url, "save_to": "file", **order})
    assert (got.reason, server.seen) == (reason, []) and cause in got.error
    assert set(os.listdir()) <= {"pipe", "out"}
