"""The file of --config, as --check resolves it."""
import os
import socket
from pathlib import Path

import pytest
from proxied import PROXY
from support import run

UPSTREAM = "upstream: http://127.0.0.1:9\n"
SAMPLE = """\
upstream: http://127.0.0.1:9
store: keys.db
timeout: 10s
routes:
  - name: payments
    match: POST /payments/*
    require-key: true
  - name: search
    match: [POST /search, POST /graphql]
    retry-on: [429, 502-504, reset]
    breaker-policy: failures=3,cooldown=1s
"""


def check(text, *flags, path="proxy.yaml"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return run(PROXY, "--config", path, "--check", *flags)


def resolved(text, *flags, **options):
    """The settings of each route by its name, and the proxy's own under "proxy"."""
    done = check(text, *flags, **options)
    assert done.returncode == 0, done.stderr
    parts = {"proxy": {}}
    part = parts["proxy"]
    for line in done.stdout.splitlines():
        key, _, value = line.strip().partition(": ")
        if key == "- name":
            part = parts[value] = {}
        elif key == "policy":
            part.update(pair.split("=") for pair in value.split(","))
        else:
            part[key] = value
    return parts


def routes(*bodies):
    """Routes r0, r1 and so on, one a line."""
    return "routes:\n" + "".join(f"- {{name: r{i}, {body}}}\n" for i, body in enumerate(bodies))


def test_a_flag_wins_over_the_top_level_and_a_route_over_both():
    text = UPSTREAM + "attempts: 2\ndelay: 3s\ntimeout: 4s\n" + routes("match: /a, attempts: 9")
    found = resolved(text, "--attempts", "7", "-p", "timeout=8s,attempts=6")
    for name, attempts in [("default", "7"), ("r0", "9")]:
        assert [found[name][key] for key in ("attempts", "delay", "timeout")] == [
            attempts,
            "3s",
            "8s",
        ]


def test_a_policy_may_be_sound_only_together_with_its_fields():
    found = resolved(UPSTREAM, "-p", "max-delay=100ms", "--delay", "10ms")["default"]
    assert (found["delay"], found["max-delay"]) == ("10ms", "100ms")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.encode("utf-16"),
        "---\n# A comment\n" + SAMPLE.replace("\n", "  # why\n\n") + "---\n",
        SAMPLE.replace("require-key: true", "Require_Key: Yes"),
        SAMPLE.replace("true", "'ON'").replace("10s", '" 10s "').replace("POST", "post"),
        SAMPLE.replace("[", "").replace("]", ""),
        SAMPLE.replace("[429, 502-504, reset]", "\n    - 429\n    - 502 - 504\n    - RESET"),
        SAMPLE.replace("[POST /search, ", "|\n      POST /search\n      ").replace("ql]", "ql"),
        SAMPLE.replace("failures=3,cooldown=1s", "{failures: 3, cooldown: 1s}"),
        SAMPLE.replace("timeout: 10s\n", "") + "timeout: 10s",
    ],
)
def test_a_file_means_the_same_however_it_is_saved(text):
    found = resolved(text)
    assert found == resolved(SAMPLE)
    assert found["search"]["retry-on"] == "429,502-504,reset"
    assert found["search"]["match"] == "POST /search, POST /graphql"
    assert (found["payments"]["require-key"], found["payments"]["timeout"]) == ("true", "10s")


def test_a_route_turns_switches_off_and_replaces_lists():
    top = "store: k\nbreaker: on\nidempotent: on\nscope-header: B, A\nretry-on: 5xx\n"
    own = "match: /a, breaker: off, idempotent: no, scope-header: [C], retry-on: []"
    found = resolved(UPSTREAM + top + routes(own, "match: /b"))
    keys = ["breaker", "idempotent", "scope-header", "retry-on"]
    assert [found["r0"][key] for key in keys] == ["false", "false", "c", "none"]
    assert [found["r1"][key] for key in keys] == ["true", "true", "a,b", "500-599"]


def test_a_route_replaces_or_undoes_the_settings_for_keys():
    flags = ["--key-methods", "put, Post", "--key-methods", "DELETE,PUT", "--key-header", " X-Key "]
    top = "store: k\nscope-cookie: SID\nscope-claim: https://shop.example/User\n"
    keys = ["key-methods", "key-header", "scope-cookie", "scope-claim"]
    undone = "match: /a, " + ", ".join(f"{key}: None" for key in keys)
    found = resolved(UPSTREAM + top + routes(undone, "match: /b, key-methods: [patch]"), *flags)
    inherited = ["X-Key", "SID", "https://shop.example/User"]
    assert [found["default"][key] for key in keys] == ["PUT,POST,DELETE", *inherited]
    assert [found["r0"][key] for key in keys] == ["none"] * 4
    assert [found["r1"][key] for key in keys] == ["PATCH", *inherited]


@pytest.mark.parametrize(
    "given, sent",
    [
        ("*", "*"),
        ("HTTPS://Shop.Example:443/, https://shop.example", "https://shop.example"),
        ("http://a:80 http://a:443, https://a:80/", "http://a,http://a:443,https://a:80"),
        ("http://[::1]:3000,capacitor://localhost", "http://[::1]:3000,capacitor://localhost"),
    ],
)
def test_a_cors_origin_is_spelled_as_a_browser_sends_it(given, sent):
    assert resolved(UPSTREAM, "--cors-origin", given)["proxy"]["cors-origin"] == sent


@pytest.mark.parametrize(
    "given",
    "a null http:// http://a/b http://*.a http://me:secret@a http://a: http://a:65536".split(),
)
def test_a_cors_origin_that_no_browser_sends_is_refused(given):
    done = check(UPSTREAM, "--cors-origin", given)
    assert done.returncode == 2 and "whole origins" in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("text", ["", "\n# The shop\n", "---\n", "{}", "routes:\n"])
def test_a_file_without_settings_is_refused(text):
    done = check(text, "--upstream", "http://127.0.0.1:9")
    assert done.returncode == 2 and "proxy.yaml: the file has no settings" in done.stderr


def test_release_on_follows_each_routes_own_settings():
    bodies = ["upstream-dedupes: true", "resend-on: 502", "release-on: none, resend-on: 500"]
    text = routes(*(f"match: /{i}, {body}" for i, body in enumerate(bodies)))
    found = resolved(UPSTREAM + "store: k\n" + text)
    assert [found[name]["release-on"] for name in ("default", "r0", "r1", "r2")] == [
        "401,403,429  # and a 503 that asks for a retry",
        "401,403,409,429  # and a 503 that asks for a retry",
        "401,403,429,502  # and a 503 that asks for a retry",
        "500",
    ]


def test_a_route_that_sets_a_guard_has_its_own():
    own = "match: /a, budget-policy: percent=5, breaker-policy: failures=2"
    found = resolved(UPSTREAM + "budget: top\n" + routes(own, "match: /b"))
    assert [found[name]["budget"] for name in ("r0", "r1")] == ["none", "top"]
    assert [found[name]["breaker"] for name in ("r0", "r1")] == ["true", "false"]
    assert "its own" in found["r0"]["budget-policy"] and "its own" in found["r0"]["breaker-policy"]
    assert "shared" in found["r1"]["budget-policy"]


def test_a_relative_path_starts_at_the_files_folder_unless_it_is_a_flag():
    os.mkdir("etc")
    text = "upstream: unix:app\nstore: k.db\nbudget: b/c\naccess-log: '-'\nlisten: unix:/front\n"
    found = resolved(text, "--admin", "unix:admin", path="etc/proxy.yaml")
    keys = ["upstream", "store", "access-log", "listen", "admin"]
    assert [found["proxy"][key] for key in keys] == [
        "unix:etc/app",
        "etc/k.db",
        "-",
        "unix:/front",
        "unix:admin",
    ]
    assert found["default"]["budget"] == "etc/b/c"


def test_a_check_touches_no_port_and_no_file():
    before = set(os.listdir())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        resolved(UPSTREAM + f"listen: {port}\nstore: k.db\nbudget: ./b\naccess-log: log\n")
    assert set(os.listdir()) - before == {"proxy.yaml"}


def test_a_word_for_nothing_is_not_taken_for_a_name():
    done = check(UPSTREAM + "store: k.db\naccess-log: off\nscope-header: none\n")
    assert "access-log: none\n" in done.stdout and "scope-header: default\n" in done.stdout
    assert "set budget-policy to off" in check(UPSTREAM + "budget: off\n").stderr
    assert "leave it out for no store" in check(UPSTREAM + "store: none\n").stderr


def test_a_check_tries_the_certificate(certificate):
    assert check(UPSTREAM + f"tls-cert: {certificate}\n").returncode == 0
    done = check(UPSTREAM + f"tls-cert: {certificate}\ntls-key: proxy.yaml\n")
    assert done.returncode == 2 and "no private key" in done.stderr


@pytest.mark.parametrize(
    "text, status",
    [
        ("store: postgresql://me:secret@127.0.0.1/x?password=secret", 0),
        ("store: postgress://me:secret@127.0.0.1/x", 2),
        ("store:postgresql://me:secret@127.0.0.1/x", 2),
        ("store=postgresql://me:secret@127.0.0.1/x: y", 2),
        ("timeout: 1s\n  store:postgresql://me:secret@127.0.0.1/x", 2),
    ],
)
def test_a_password_is_never_shown(text, status):
    done = check(UPSTREAM + text)
    assert done.returncode == status and "secret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "text, line, cause",
    [
        ("timout: 1s", 1, 'unknown key "timout"; the nearest is timeout'),
        (routes("mtach: /a"), 2, "the nearest is match"),
        ("\ntimeout: soon", 2, '"soon"'),
        ("timeout:\nattempts: 1", 1, "no value"),
        ("max-body: 1\n\nMAX_BODY: 2", 3, "repeated from line 1"),
        ("breaker: maybe", 1, "true or false"),
        ("check: true", 1, "only be a flag"),
        ("match: /a", 1, "belongs in a route"),
        ("attempts: [1, 2]", 1, "one value"),
        ("retry-on:\n- 500\n- 200", 3, "from 400 to 599"),
        ("retry-on: 504-500", 1, "504-500"),
        ("retry-on: none, 500", 1, "none with others"),
        ("retry-on: [500, none]", 1, "none with others"),
        ("retry-on: " + "[" * 100000, 1, "nested too deeply"),
        ("key-methods: post, get", 1, 'not "GET"'),
        ("key-methods: POST|PUT", 1, "methods that write"),
        ("key-methods: [POST, none]", 1, "none with others"),
        ("key-header: A, B", 1, "one header's name"),
        ("scope-cookie: a=1", 1, "one cookie's name"),
        ("scope-claim: iss, sub", 1, "one claim's name"),
        ("scope-claim: sub", 1, "needs --store"),
        ("cors-origin: " + ",".join(f"http://a{i}" for i in range(33)), 1, "at most 32"),
        ("\nlease: 1s", 2, "needs --store"),
        ("listen: 8000\nadmin: localhost:8000", 2, "both 127.0.0.1:8000"),
        ("delay: 5s\nmax-delay: 1s", 2, "max-delay"),
        ("routes:\n\t- name: a", 2, "not tabs"),
        ("routes:\n  a: {match: /a}", 2, "must be a list"),
        ("routes:\n- match: /a", 2, "needs a name"),
        ("routes:\n- name: a", 2, "needs a match"),
        ("routes:\n- name: a b", 2, "letters, digits"),
        ("routes:\n- name: default", 2, "kept for"),
        (routes("match: /a") + "- name: r0", 3, "repeated from the route on line 2"),
        (routes("match: /a, workers: 2"), 2, "belongs at the top level"),
        ("routes:\n- name: a\n  match: /a\n  require-key: on", 4, "in route a, with --require-key"),
        (
            "budget: b\nbudget-policy: percent=1\n"
            + routes("match: /a, budget: b, budget-policy: percent=2"),
            4,
            "another budget-policy",
        ),
        (routes("match: *.json"), 2, "in quotes"),
        ("delay: &a 1s\ntimeout: *a", 2, "aliases are not supported"),
        (routes("match: '/a?b'"), 2, "never match"),
        (routes("match: /a//b"), 2, "never match"),
        (routes("match: /a/%2e%2e/*"), 2, "never match"),
        (routes("match: POST a"), 2, "begins with / or *"),
        (routes("match: GET|PUT /a"), 2, "one method"),
        (routes("match: '/users/{id}'"), 2, "placeholder"),
        ('store: "a\\0b"', 1, "NUL"),
        (b"\n# caf\xe9 au lait\n", 2, "UTF-8"),
        ("delay: 1s\n---\ndelay: 2s", 3, "second document"),
        (routes(*(f"match: /{i}" for i in range(1001))), 1002, "at most 1000 routes"),
        (routes(f"match: [{'/a,' * 4001}]"), 2, "at most 4000 patterns"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_line(text, line, cause):
    done = check(text, "--upstream", "http://127.0.0.1:9")
    assert done.returncode == 2 and f"proxy.yaml:{line}: " in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    "earlier, later, can_match",
    [
        ("/a/*", "POST /a/b*", False),
        ("GET /a", "HEAD /a", False),
        ("/*", "*.json", False),
        ("/a, /b", "/b, /a", False),
        ("/*/x", "*/x", True),
        ("/*/x, /x", "*/x", False),
        ("POST /a", "/a", True),
        ("HEAD /a", "GET /a", True),
        ("/a/*/c", "/a/*", True),
        ("/a", "/a, /b", True),
    ],
)
def test_a_route_is_refused_only_if_earlier_ones_leave_it_nothing(earlier, later, can_match):
    done = check(UPSTREAM + routes(f"match: '{earlier}'", f"match: '{later}'"))
    assert done.returncode == (0 if can_match else 2)
    assert can_match or "proxy.yaml:4: route r1 can never match" in done.stderr


def test_a_file_that_cannot_be_used_is_named():
    assert "at most 1048576 bytes" in check(UPSTREAM + "#" * 2**20).stderr
    os.mkfifo("pipe")
    for path, cause in [("pipe", "it is not a regular file"), ("missing", "No such file")]:
        assert f"cannot read {path}: {cause}" in run(PROXY, "--config", path).stderr


def test_both_addresses_may_take_a_free_port():
    assert resolved(UPSTREAM + "listen: 0\nadmin: 0")["proxy"]["admin"] == "127.0.0.1:0"


def test_trusted_proxies_are_read_as_people_write_them():
    text = UPSTREAM + "trusted-proxies: Private, 192.0.2.7 ,[2001:DB8::]/32"
    assert resolved(text)["proxy"]["trusted-proxies"] == "private,192.0.2.7/32,2001:db8::/32"


@pytest.mark.parametrize("value", ["10.0.0.0/33", "10.0.0.0/", "10.0.0", "lb.example", "::/-1"])
def test_a_trusted_proxy_that_is_no_network_is_named(value):
    assert f'not "{value}"' in check(UPSTREAM, "--trusted-proxies", value).stderr
