"""Settings from AGAIN_PROXY_* variables, and ${NAME} in the file."""
import os
import re
from pathlib import Path

import pytest
from proxied import PROXY
from support import output_of, run

UPSTREAM = "http://127.0.0.1:9"


def check(*flags, file=None, **variables):
    if file:
        Path("proxy.yaml").write_text(file)
        variables["AGAIN_PROXY_CONFIG"] = "proxy.yaml"
    everything = {**os.environ, "AGAIN_PROXY_UPSTREAM": UPSTREAM, **variables}
    return run(PROXY, "--check", *flags, env=everything)


def report(*flags, **given):
    done = check(*flags, **given)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def error(*flags, **given):
    done = check(*flags, **given)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def variable_for(name):
    return "AGAIN_PROXY_" + name.upper().replace("-", "_")


def test_a_variable_ranks_between_the_flag_and_the_file():
    file = "workers: 2\nmax-body: 2M\nlisten: 1002\nattempts: 2\n"
    variables = {"AGAIN_PROXY_MAX_BODY": "3M", "AGAIN_PROXY_LISTEN": "1003"}
    variables["AGAIN_PROXY_ATTEMPTS"] = "3"
    shown = report("--listen=1004", "-p", "attempts=4", file=file, **variables)
    for line in ("workers: 2\n", "max-body: 3M\n", "listen: 127.0.0.1:1004\n", "attempts=4,"):
        assert line in shown


def test_a_route_keeps_its_own_setting_over_a_variable():
    file = "routes:\n- {name: a, match: /a, max-body: 1M}\n- {name: b, match: /b}\n"
    shown = report(file=file, AGAIN_PROXY_MAX_BODY="3M")
    assert re.findall(r"max-body: (.*)", shown) == ["1M", "3M", "3M"]


@pytest.mark.parametrize(
    "name, value, line",
    [
        ("idempotent", " True\r\n", "idempotent: true"),
        ("max-body", "", "max-body: 64M"),
        ("scope-header", "X-B, X-A,", "scope-header: x-a,x-b"),
        ("upstream", "http://a/x,y,http://b", "upstream: http://a/x,y, http://b"),
        ("store", "other.db\n", "store: other.db"),
    ],
)
def test_a_variable_is_read_as_people_write_it(name, value, line):
    assert line + "\n" in report(AGAIN_STORE="keys.db", **{variable_for(name): value})


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("AGAIN_PROXY_TIMEOUTS", "AGAIN_PROXY_TIMEOUT"),
        ("AGAIN_PROXY_MAXBODY", "AGAIN_PROXY_MAX_BODY"),
        ("AGAIN_PROXY_MAX-BODY", "AGAIN_PROXY_MAX_BODY"),
        ("AGAIN_PROXY_STROE", "AGAIN_PROXY_STORE"),
        ("again_proxy_rate", "AGAIN_PROXY_RATE"),
    ],
)
def test_a_misspelt_variable_is_an_error_that_names_it(typed, meant):
    assert f"unknown variable {typed}; the nearest is {meant}\n" in error(**{typed: "1"})


def test_a_variable_that_resembles_no_setting_is_only_mentioned():
    done = check(AGAIN_PROXY_IMAGE_TAG="hunter2")
    assert done.returncode == 0 and "AGAIN_PROXY_IMAGE_TAG is not a setting" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize("service", ["again-proxy", "again-proxy-admin", "again-proxy-reuse"])
def test_the_variables_that_kubernetes_sets_for_a_service_change_nothing(service):
    link = "tcp://10.0.0.11:8080"
    endings = {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "8080",
        "SERVICE_PORT_ADMIN": "8080",
        "PORT": link,
        "PORT_8080_TCP": link,
        "PORT_8080_TCP_PROTO": "tcp",
        "PORT_8080_TCP_PORT": "8080",
        "PORT_53_UDP_ADDR": "10.0.0.11",
    }
    start = service.upper().replace("-", "_")
    assert report(**{f"{start}_{end}": value for end, value in endings.items()}) == report()


def test_the_file_takes_values_from_variables():
    file = """\
listen: 127.0.0.1:${PORT}
retry-on: ${STATUSES}
policy: {attempts: "${TRIES}"}
access-log: /a${EMPTY}$b$${PORT}${NESTED}
# ${UNSET}
"""
    shown = report(file=file, PORT="81\n", STATUSES="429, 500", TRIES="7", EMPTY="", NESTED="-1")
    assert "listen: 127.0.0.1:81\n" in shown and "429,500" in shown and "attempts=7," in shown
    assert "access-log: /a$b${PORT}-1\n" in shown


def test_what_a_variable_holds_is_only_text():
    shown = report(file="access-log: /${LOG}\n", LOG="${HOME} # a: [b")
    assert "access-log: /${HOME} # a: [b\n" in shown


@pytest.mark.parametrize(
    "line, message",
    [
        ("timeout: ${UNSET}", "timeout: the variable UNSET is not set"),
        ("timeout: ${EMPTY}", "timeout has no value, since ${EMPTY} is empty"),
        ("timeout: ${EMPTY:-5s}", "write a variable as ${NAME}"),
        ("timeout: ${LONG", "write $${ for a plain ${"),
        ("timeout: ${LONG}", "with ${LONG}, "),
        ("retry-on: [${LONG}]", "put a ${NAME} in quotes"),
        ("timeout: " + "${LONG}" * 100, "at most 4194304 bytes"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_with_a_variable_in_the_file_names_its_line(line, message):
    said = error(file=f"workers: 1\n{line}\n", EMPTY="", LONG="x" * 60000)
    assert "proxy.yaml:2: " in said and message in said


@pytest.mark.parametrize("secret", ["?hunter2", 'a="?hunter2",\n' + 'hunter2" ' * 200], ids=len)
def test_no_error_quotes_a_value_from_a_variable(secret):
    names = re.findall(r"(?m)^ +(?:-\w, )?--([a-z-]+)", output_of(PROXY, "--help"))
    take_any_text = {"store", "access-log", "budget", "scope-claim"}
    names = set(names) - take_any_text - {"help", "version", "config"}
    assert len(names) > 50
    for name in names:
        said = error(**{variable_for(name): secret})
        assert variable_for(name) in said and "hunter2" not in said


def test_a_secret_that_the_file_takes_from_a_variable_is_not_printed():
    route = "routes:\n- name: a\n  match: /a\n  match-header: 'X-Token: ${TOKEN}'\n"
    file = "store: postgresql://a:${TOKEN}@db/keys\nhealth-path: /ok?token=${TOKEN}\n" + route
    assert "hunter2" not in report(file=file, TOKEN="hunter2")
    for line in ("upstream-key: ${TOKEN}", "routes: [{name: a, match: '${TOKEN}'}]"):
        said = error(file=line, TOKEN="hunter2")
        assert "${TOKEN}" in said and "hunter2" not in said


def test_a_password_in_the_wrong_variable_is_refused_unseen():
    said = error(AGAIN_PROXY_ACCESS_LOG="postgresql://a:hunter2@db/keys")
    assert "AGAIN_PROXY_ACCESS_LOG seems to hold a store's URI" in said and "hunter2" not in said


def test_variables_still_count_after_a_reload(server, proxy):
    Path("proxy.yaml").write_text("upstream: ${SHOP_URL}\nmax-body: 1M\n")
    given = {"SHOP_URL": server.url, "AGAIN_PROXY_CONFIG": "proxy.yaml"}
    front = proxy(upstream=None, env={**os.environ, **given, "AGAIN_PROXY_MAX_BODY": "4"})
    front.reload()
    assert [front.post(body=body).status for body in (b"four", b"five!")] == [200, 413]
