"""`again-keys`."""
import base64
import json
import os
import pwd
import re
import subprocess
import time
import uuid
from datetime import datetime
from errno import ESTALE
from pathlib import Path

import pytest
from scripted import close, reply
from servers import free_port
from stores import ACQUIRED, REPLAY
from support import BUILD, ROOT, output_of, run, text_of

TOOL = BUILD / "bin/again-keys"
ODD = 'é\033[2J\n\x9b\udcff"'


def answer(*arguments):
    return json.loads(output_of(TOOL, "--json", *arguments))


@pytest.fixture
def holder(store, monkeypatch):
    """A process with a claim on "doubt", in a store with a key in each state."""
    monkeypatch.setenv("AGAIN_STORE", store.place)
    with store.driver() as driver:
        driver(do="run", key="old", verdict=1), store.pass_time(30 * 86400)
        driver(do="run", key="done", verdict=1, code=201, result=ODD)
        driver(do="claim", key="busy")
        driver(do="claim", key="doubt"), driver(do="abandon")
        yield driver


def test_looking(holder):
    assert [(one["key"], one["state"]) for one in answer("list")] == [
        ("busy", "busy"),
        ("done", "completed"),
        ("doubt", "in-doubt"),
    ]
    assert [one["key"] for one in answer("list", "--in-doubt")] == ["doubt"]
    assert answer("list", "--scope", "other") == []
    assert base64.b64decode(answer("show", "done")["result_base64"]) == os.fsencode(ODD)
    assert answer("show", "done")["result"] == ODD.replace("\udcff", "\xff")
    assert answer("stats") == {
        "completed": 1,
        "busy": 1,
        "in_doubt": 1,
        "expired": 1,
        "result_bytes": len(os.fsencode(ODD)),
    }
    assert (answer("purge"), answer("stats")["expired"]) == ({"purged": 1}, 0)


def test_control_characters_are_escaped(holder):
    holder(do="claim", key=ODD)
    for text in (
        output_of(TOOL, "list"),
        output_of(TOOL, "show", "done"),
        output_of(TOOL, "show", ODD),
    ):
        assert r'é\x1b[2J\x0a\xc2\x9b\xff"' in text


def test_releasing_lets_a_repeat_run_and_shuts_the_holder_out(holder):
    assert output_of(TOOL, "release", "doubt") == "released doubt\n"
    assert (holder(do="complete").outcome, holder(do="claim", key="doubt").outcome) == (
        -ESTALE,
        ACQUIRED,
    )


def test_completing_gives_repeats_a_result(holder):
    output_of(TOOL, "complete", "doubt", "--code", 201, "--result", "by hand")
    assert holder(do="complete").outcome == -ESTALE
    got = holder(do="claim", key="doubt")
    assert (got.outcome, got.code, got.result) == (REPLAY, 201, "by hand")


def test_what_it_will_not_change(holder):
    holder(do="claim", key="doubt", scope="t"), holder(do="abandon")
    before = answer("list")
    for key, cause in [
        ("done", "completed"),
        ("busy", "live lease"),
        ("old", "no such key"),
        ("doubt", "--scope"),
    ]:
        for command in ("release", "complete"):
            done = run(TOOL, command, key)
            assert done.returncode == 1 and cause in done.stderr
    assert answer("list") == before
    assert answer("complete", "doubt", "--scope", "t")["state"] == "completed"


def test_a_long_list_is_whole(holder, store):
    for first in range(0, 2400, 16):
        holder(do="batch", action=[1] * 16, key=list(range(first, first + 16)), scope=first % 3)
    assert len({(one["scope"], one["key"]) for one in answer("list")}) == 2403


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["list"], "AGAIN_STORE"),
        (["--store", "typo.db", "list"], "No such file"),
        (["--store", "postgre://a:hunter2@127.0.0.1/x", "list"], "postgresql://"),
        (["--store", "x", "show"], "one key"),
        (["--store", "x", "purge", "--scope", "s"], "does not apply"),
        (["--store", "x", "drop"], "give a command"),
        (["--store", "x", "backup"], "one file"),
        (["--store", "x", "backup", "copy"], "No such file"),
        (["--store", "x", "release", "k", "--stdin"], "no key"),
        (["--store", "x", "show", "k", "--reopen"], "does not apply"),
        (["--store", "x", "complete", "k", "--header", "hunter2"], "colon"),
        (["--store", "x", "complete", "k", "--header", "A B: c"], "name"),
        (["--store", "x", "complete", "k", "--header", "A: b\r\nC: d"], "control"),
        (["--store", "x", "complete", "k", "--header", "set-cookie: hunter2"], "credentials"),
        (["--store", "x", "release", "--stdin", "--fence", "1"], "no --fence"),
        (["--store", "x", "release", "k", "--fence", "0"], "whole number"),
        (["--store", "x", "release", "--stdin", "--cause", "503"], "does not apply"),
        (["--store", "x", "list", "--cause", "503,"], "--cause needs"),
        (["--store", "x", "list", "--since", "1h", "--until", "2h"], "later than"),
        (["--store", "x", "complete", "k", "--header", "Content-Length: 1"], "itself"),
        (["--store", "x", "complete", "k", "--header", " VIA : 1.1 x"], "upstream"),
    ],
)
def test_mistakes_create_nothing(arguments, cause):
    done = run(TOOL, *arguments)
    assert (done.returncode, os.listdir()) == (2, [])
    assert cause in done.stderr and "hunter2" not in done.stderr


def test_it_leaves_an_applications_journal_as_it_is(sqlite_store):
    with sqlite_store.driver("attach"):
        output_of(TOOL, "--store", sqlite_store.place, "list")
    assert sqlite_store.sql("PRAGMA journal_mode") == [("delete",)]


def doubt(holder, key, scope="s"):
    holder(do="claim", key=key, scope=scope), holder(do="abandon")


def test_a_list_of_keys_in_doubt_feeds_a_settlement(holder):
    for key in (ODD, " a\tb\\x41 ", "doubt"):
        doubt(holder, key, scope=" t\t")
    settled = output_of(
        TOOL, "--json", "complete", "--stdin", input=output_of(TOOL, "list", "--in-doubt")
    )
    assert [one["scope"] for one in json.loads(settled)] == [" t\t"] * 3 + ["s"]
    assert (answer("stats")["completed"], answer("list", "--in-doubt")) == (5, [])
    assert json.loads(output_of(TOOL, "--json", "release", "--stdin", input="")) == []


def test_each_failure_among_many_is_reported_and_the_rest_are_settled(holder):
    doubt(holder, "last")
    done = run(TOOL, "release", "--stdin", input="\ufeffdoubt\r\n\r\nbusy\ndone\n\x9b\ns\tlast")
    assert (done.returncode, done.stdout) == (1, "released doubt\nreleased last\n")
    for cause in ("3: 'busy': that key has", "4: 'done': that", r"5: '\xc2\x9b': there", "2 of 5"):
        assert cause in done.stderr


@pytest.mark.parametrize(
    "line, status, cause",
    [
        ("doubt\\x00", 2, "x00"),
        ("doubt\\", 2, "backslash"),
        ("d\0o\0", 2, "UTF-16"),
        ("\tdoubt", 2, "1 to 255"),
        ("s\tdoubt\tmore", 2, "expected"),
        ("in-doubt   2027-01-01T09:05:00.250Z  doubt", 2, "tab"),
        ("s\tdoubt", 1, "--scope"),
    ],
)
def test_a_wrong_line_settles_nothing(holder, line, status, cause):
    done = run(TOOL, "release", "--stdin", "--scope", "t", input=line)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr


def test_a_completed_key_is_corrected_or_forgotten_when_told(holder):
    output_of(TOOL, "complete", "done", "--reopen", "--code", 202, "--result", "better")
    got = holder(do="claim", key="done")
    assert (got.outcome, got.code, got.result) == (REPLAY, 202, "better")
    output_of(TOOL, "release", "done", "--reopen")
    assert holder(do="claim", key="done").outcome == ACQUIRED
    assert "live lease" in run(TOOL, "release", "busy", "--reopen").stderr


def test_an_applications_key_takes_any_code_with_a_warning(holder):
    done = run(TOOL, "complete", "doubt", "--code", 4020, "--header", "A: b")
    assert done.returncode == 2 and "HTTP status" in done.stderr
    done = run(TOOL, "complete", "doubt", "--code", 4020)
    assert done.returncode == 0 and "warning: 4020" in done.stderr
    assert answer("show", "doubt")["code"] == 4020


@pytest.fixture
def front(proxy, store, monkeypatch):
    monkeypatch.setenv("AGAIN_STORE", store.place)
    return proxy("--store", store.place)


def test_a_stored_reply_is_shown_as_http(server, front):
    server.script(reply(201, b"one\n\033[2J", {"Location": "/1"}))
    front.post("k")
    facts, head, body = output_of(TOOL, "show", "k").split("\n\n")
    assert "from the upstream" in facts and body == "one\n\\x1b[2J\n"
    assert head.startswith("HTTP/1.1 201\n") and "Location: /1" in head.splitlines()
    assert run(TOOL, "complete", "k", "--reopen", "--code", 4020).returncode == 1
    assert front.post("k").status == 201


def test_a_settled_reply_has_the_headers_that_it_was_given(server, front):
    server.script(close)
    front.post("k")
    given = ["--header", "Link: <a>", "--header", " link :<b:c> ", "--result", "{}"]
    output_of(TOOL, "complete", "k", "--code", 201, *given)
    got = front.post("k")
    assert (got.status, got.body, got.headers.get_all("Link")) == (201, b"{}", ["<a>", "<b:c>"])
    assert got.headers["Content-Type"] == "application/json"
    assert "settled by hand" in output_of(TOOL, "show", "k")


def test_create_makes_a_store_once(store):
    for _ in range(2):
        assert "ready" in output_of(TOOL, "--store", store.place, "create")
    assert answer("--store", store.place, "list") == []


@pytest.fixture
def old_store(store, monkeypatch):
    monkeypatch.setenv("AGAIN_STORE", store.place)
    store.load((ROOT / f"tests/compat/fixtures/keys-v1.{store.kind}.sql").read_text())
    return store


def test_any_command_migrates_a_store_of_0_1(old_store):
    assert [one["cause"] for one in answer("list", "--in-doubt")] == ["unknown"]
    assert old_store.sql("SELECT count(cause) FROM again_keys")[0][0] > 0
    output_of(TOOL, "release", "--stdin", input=output_of(TOOL, "list", "--cause", "unknown"))
    assert answer("list", "--in-doubt") == []


def test_the_grants_that_create_prints_are_enough(postgres_store):
    store, role = postgres_store, "role_" + uuid.uuid4().hex
    grants = output_of(TOOL, "--store", store.place, "create")
    store.sql(f"CREATE ROLE {role} LOGIN; " + grants.replace(':"role"', role))
    store.place = store.place.replace("again@", role + "@")
    assert store.sql("SELECT current_user") == [(role,)]
    with store.driver() as driver:
        assert driver(do="run", verdict=1).outcome == ACQUIRED
    output_of(TOOL, "--store", store.place, "release", "k", "--reopen")


def test_a_proxys_key_names_its_request_and_takes_only_a_status(server, front):
    server.script(close)
    front.post("k", target="/orders?secret", headers={"X-Request-Id": "ab\\"})
    (listed,) = answer("list")
    assert (listed["method"], listed["path"], listed["request_id"]) == ("POST", "/orders", "ab\\")
    rows = output_of(TOOL, "list", "--in-doubt")
    assert rows.endswith(f"\tk\tPOST\t/orders\tab\\x5c\tfence={listed['fence']}\tcause=reset\n")
    assert "\ncause:    reset\n" in output_of(TOOL, "show", "k")
    assert "method:   POST\npath:     /orders\nrequest:  ab\\x5c\n" in output_of(TOOL, "show", "k")
    done = run(TOOL, "complete", "k", "--code", 4020)
    assert done.returncode == 1 and "HTTP status" in done.stderr
    output_of(TOOL, "complete", "--stdin", "--code", 402, "--result", "no", input=rows)
    assert "\nHTTP/1.1 402\n" in output_of(TOOL, "show", "k")
    assert front.post("k", target="/orders?secret").status == 402


def test_a_backup_of_a_store_in_use_is_whole_and_overwrites_nothing(sqlite_store):
    backup = ["--store", sqlite_store.place, "backup", "copy.db"]
    with sqlite_store.driver() as driver:
        driver(do="run", verdict=1, result="kept")
        assert answer(*backup) == {"backup": "copy.db"}
        driver(do="run", key="later", verdict=1)
        done = run(TOOL, *backup)
    assert done.returncode == 2 and "exists" in done.stderr
    assert [one["key"] for one in answer("--store", "copy.db", "list")] == ["k"]
    assert answer("--store", "copy.db", "show", "k")["result"] == "kept"


def listed_keys(*filters):
    return [one["key"] for one in answer("list", *filters)]


def test_keys_are_listed_by_the_cause_of_their_doubt(holder, store):
    store.pass_time(60)
    assert {one["key"]: one.get("cause") for one in answer("list")} == {
        "busy": "lease",
        "done": None,
        "doubt": "abandoned",
    }
    assert listed_keys("--cause", " Lease ") == ["busy"]
    assert listed_keys("--cause", "503, abandoned", "--cause", "lease") == ["busy", "doubt"]
    assert listed_keys("--cause", "503") == []


@pytest.fixture
def dated(sqlite_store, monkeypatch):
    """Makes a key that was claimed at the given time."""
    monkeypatch.setenv("AGAIN_STORE", sqlite_store.place)
    monkeypatch.setenv("TZ", "UTC")

    def make(key, seconds):
        with sqlite_store.driver() as driver:
            doubt(driver, key)
        newest = "fence = (SELECT max(fence) FROM again_keys)"
        sqlite_store.sql(f"UPDATE again_keys SET claimed = {round(seconds * 1e6)} WHERE {newest}")

    return make


@pytest.mark.parametrize(
    "written",
    [
        "2024-02-29T14:05:00.000Z",
        " 2024-02-29 14:05\r\n",
        "2024/2/29 2:05 pm utc",
        "2024-02-29t15:05:00+01:00",
        "2024-02-29 08:35 -0530",
        "2024-03-01 01:05+11",
    ],
)
def test_a_time_is_read_as_people_write_it_and_counts_as_inside(dated, written):
    moment = datetime.fromisoformat("2024-02-29T14:05+00:00").timestamp()
    for key, offset in [("a", -0.0005), ("b", 0.0005), ("c", 0.0015)]:
        dated(key, moment + offset)
    assert listed_keys("--since", written) == ["b", "c"]
    assert listed_keys("--until", written) == ["a", "b"]


def test_a_time_may_be_a_duration_ago_or_a_date_or_earlier_today(dated):
    dated("a", 86400), dated("b", time.time() - 7200), dated("c", time.time() - 60)
    assert listed_keys("--since", "90m") == listed_keys("--since", " 1h30m AGO") == ["c"]
    assert listed_keys("--since", "1970-01-03", "--until", "1h") == ["b"]
    assert listed_keys("--since", "1970-01-02", "--until", "now") == ["a", "b", "c"]
    assert listed_keys("--since", f"00:00{zone_at_noon()}") == ["b", "c"]


def zone_at_noon():
    return f"{12 - time.gmtime().tm_hour:+03}:00"


@pytest.mark.parametrize(
    "option, written, cause",
    [
        ("--since", "2024-02-29 14:05", "local time or UTC"),
        ("--since", "2024-02-29 14:05 IST", "+01:00"),
        ("--since", "03/04/2024", "year first"),
        ("--since", "30", "its unit"),
        ("--since", "unlimited", "its unit"),
        ("--since", "", "its unit"),
        ("--since", "2023-02-29 10:00Z", "no such date"),
        ("--since", "2024-02-29 10:60Z", "no such date"),
        ("--since", "9999-01-01 10:00Z", "no such date"),
        ("--since", "23:00{zone}", "add the date"),
        ("--until", "2024-02-29Z", "start or the end"),
    ],
)
def test_a_time_that_is_wrong_or_has_two_meanings_is_refused(monkeypatch, option, written, cause):
    monkeypatch.setenv("TZ", "CET-1")
    done = run(TOOL, "--store", "x", "list", option, written.format(zone=zone_at_noon()))
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize(
    "note, parts",
    [
        ("POST /a%20b", {}),
        ("POST /a%20b x%20%3D%25 trace=0af7", {"request_id": "x =%", "trace_id": "0af7"}),
        ("POST /a%20b scope=Zo%C3%AB%09%00", {"scope_name": "Zoë\t%00"}),
        ("POST /a%20b fence=999", {"request_id": "fence=999"}),
        ("POST /a%20b an old%20id", {"request_id": "an old%20id"}),
    ],
)
def test_the_parts_of_a_note_are_shown_and_never_mistaken_for_others(holder, note, parts):
    holder(do="claim", key="noted", note=note), holder(do="abandon")
    shown, names = answer("show", "noted"), ("request_id", "trace_id", "scope_name")
    assert {name: shown[name] for name in names if name in shown} == parts
    row = output_of(TOOL, "list").splitlines()[-1]
    assert row.split("\t")[1:5] == ["noted", "POST", "/a%20b", parts.get("request_id", "")]
    for part in parts.values():
        assert part.replace("\t", r"\x09") in row
        assert part.replace("\t", r"\x09") in output_of(TOOL, "show", "noted")
    assert output_of(TOOL, "release", "--stdin", input=row) == "released noted\n"


def test_settling_writes_an_audit_line_with_no_secret(holder, monkeypatch):
    monkeypatch.setenv("SUDO_USER", 'eve"\n')
    fence = holder(do="claim", key=ODD, note="POST /orders r1").fence
    holder(do="abandon")
    began = time.time()
    done = run(TOOL, "complete", ODD, "--code", 201, "--result", "hunter2", "--header", "A:hunter2")
    (line,) = done.stderr.splitlines()
    told = json.loads(line)
    assert began - 0.001 <= datetime.fromisoformat(told.pop("time")).timestamp() <= time.time()
    assert told.pop("claimed_at") and told == {
        "uid": os.getuid(),
        "user": pwd.getpwuid(os.getuid()).pw_name,
        "sudo_user": 'eve"\n',
        "action": "complete",
        "code": 201,
        "scope": "s",
        "key": ODD.replace("\udcff", "\xff"),
        "fence": fence,
        "former_state": "in-doubt",
        "cause": "abandoned",
        "note": "POST /orders r1",
        "method": "POST",
        "path": "/orders",
        "request_id": "r1",
    }
    told = json.loads(run(TOOL, "release", "done", "--reopen").stderr)
    assert (told["action"], told["former_state"]) == ("release", "completed")


def test_settling_stops_when_the_audit_log_is_full(holder):
    doubt(holder, "next")
    with open("/dev/full", "w") as full:
        assert run(TOOL, "release", "--stdin", input="doubt\nnext", stderr=full).returncode == 2
    assert listed_keys("--in-doubt") == ["next"]


@pytest.mark.parametrize("steps", ["complete", "renew lapse", "release claim abandon"])
def test_a_row_does_not_settle_a_record_that_changed_after_it_was_listed(holder, store, steps):
    rows = output_of(TOOL, "list", "--in-doubt")
    for step in steps.split():
        store.pass_time(60) if step == "lapse" else holder(do=step, key="doubt")
    before = answer("list")
    done = run(TOOL, "release", "--stdin", "--reopen", input=rows)
    assert done.returncode == 1 and "changed since it was listed" in done.stderr
    assert answer("list") == before


def test_a_key_outlives_its_result_for_as_long_as_it_is_told(holder, store):
    output_of(TOOL, "complete", "doubt", "--result", "r", "--retention", "1h", "--keep-keys", "2h")
    assert answer("show", "doubt")["result_kept"]
    store.pass_time(3601)
    shown = answer("show", "doubt")
    assert (shown["state"], shown["result_kept"], "result" in shown) == ("completed", False, False)
    assert "expired" in output_of(TOOL, "show", "doubt")
    assert output_of(TOOL, "list").endswith("\tresult=not-kept\n")
    store.pass_time(3600)
    assert "no such key" in run(TOOL, "show", "doubt").stderr


def test_callers_who_share_a_key_are_settled_apart(server, front):
    server.script(close, reply(503), close, reply(201))
    tenants = [{"body": name.encode(), "headers": {"Api-Key": name}} for name in "abc"]
    for tenant in tenants:
        front.post("1", **tenant)
    for command in ("show", "release", "complete"):
        done = run(TOOL, command, "1", "--scope", "anonymous")
        assert done.returncode == 1 and "several callers" in done.stderr
    first = min(one["fence"] for one in answer("list"))
    assert answer("show", "1", "--fence", first)["cause"] == "reset"
    output_of(TOOL, "complete", "1", "--fence", first, "--code", 202)
    assert run(TOOL, "release", "1", "--fence", first, "--reopen").returncode == 1
    output_of(TOOL, "release", "--stdin", input=output_of(TOOL, "list", "--cause", 503))
    assert [front.post("1", **tenant).status for tenant in tenants[1:]] == [201, 409]
    assert sorted(one.get("code", 0) for one in answer("list")) == [0, 201, 202]


def test_cookies_are_never_shown_even_encrypted(server, front, store):
    server.script(reply(201, b"body", {"Set-Cookie": "session=hunter2"}))
    front.post("k")
    assert front.post("k").headers["Set-Cookie"] == "session=hunter2"
    stored = bytes(store.sql("SELECT result FROM again_keys")[0][0])
    head = stored[: stored.index(b"\0\0\0") + 3]
    assert len(stored) > len(head) + len("session=hunter2")
    assert answer("show", "k")["result"].encode() == head + bytes(4) + b"body"
    assert re.search(r"\n\nHTTP/1.1 201\n([\w-]+: .*\n)*\nbody\n$", output_of(TOOL, "show", "k"))
    store.sql(f"UPDATE again_keys SET result = substr(result, 1, {len(stored) - 8})")
    assert "result" not in answer("show", "k")
    assert output_of(TOOL, "show", "k").endswith("(a damaged reply)\n")


def test_the_runbooks_recipe_for_an_incident_works_as_written(server, front, monkeypatch):
    server.script(reply(502), reply(503), close, reply(503), reply(201))
    for key, target in zip("abcd", ["/refunds"] * 3 + ["/orders"]):
        front.post(key, target=target)
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    page = (ROOT / "docs/runbook.md").read_text()
    recipe = page.split("## Settling an incident's keys")[1].split("\n## ")[0]
    left = output_of("bash", "-ec", "\n".join(re.findall(r"(?m)^ {7}(.+)", recipe)))
    assert re.findall(r"\t(\w)\tPOST", left) == ["c", "d"]
    assert [json.loads(line)["key"] for line in text_of("audit.log").splitlines()] == ["a", "b"]
    assert front.post("a", target="/refunds").status == 201


SPELLINGS = [
    lambda uri: ["--store", uri.replace("@", ":hunter2@")],
    lambda uri: ["--store=" + uri.replace("@", ":hunter2@")],
    lambda uri: ["--sto", re.sub(r"//(\w+)@([^?]*)\??", r"//\2?user=\1&pass%77ord=hunter2&", uri)],
    lambda uri: ["--store", uri + ("&" if "?" in uri else "?") + "password=hunter2"],
]


def arguments_of(process):
    return Path(f"/proc/{process.pid}/cmdline").read_text()


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_password_does_not_stay_in_the_process_list(postgres_store, proxy, spell):
    flags = spell(postgres_store.place)
    fleet = f"redis://:hunter2@127.0.0.1:{free_port()}"
    front = proxy(*flags, "--fleet", fleet, "--fleet-name", "shop")
    front.reload()
    assert front.post("k").status == 200
    assert "--fleet\0redis://" in arguments_of(front.process)
    assert "hunter2" not in arguments_of(front.process)
    command = [TOOL, *flags, "release", "--reopen", "--stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:
        tool.stdin.write(b"\n" * (1 << 20))  # more than a pipe holds, so the tool is reading
        assert "--stdin" in arguments_of(tool) and "hunter2" not in arguments_of(tool)
        assert tool.communicate(b"k\n", timeout=30)[0] == b"released k\n"
