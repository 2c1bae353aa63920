"""--fleet: proxies share a budget and a rate through a real Redis or Valkey."""
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from proxied import PROXY
from scripted import reply
from servers import free_port, redis
from support import ROOT, again, output_of, wait_until

PASSWORD = "s3cret/@word"
SMALL_BUDGET = "--budget-policy", "reserve=12,refill=1h,hold=off"


def command(port, *words):
    """Gives the server's raw reply."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(" ".join(map(str, words)).encode() + b"\r\n")
        return connection.recv(1 << 16).decode()


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def fleet_server(port):
    with redis(port) as process:
        yield process


@pytest.fixture
def join(proxy, port):
    """Starts that many proxies, and waits until they know of each other."""

    def start(count, *flags):
        flags = "--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop", *flags
        fronts = [proxy(*flags) for _ in range(count)]
        wait_until(lambda: gauges(fronts, "fleet_hosts") == [count] * count)
        wait_until(lambda: all(gauges(fronts, "fleet_up")))
        return fronts

    return start


def gauges(fronts, name):
    return [front.metrics()[name] for front in fronts]


def limits(fronts):
    return gauges(fronts, "route_rate_limit{route=default}")


def await_limits(fronts, each):
    wait_until(lambda: limits(fronts) == pytest.approx([each] * len(fronts), abs=0.01))


def await_balance(fronts, each):
    expected = pytest.approx([each] * len(fronts), abs=0.1)
    wait_until(lambda: gauges(fronts, "budget_available") == expected)


def test_what_one_proxy_spends_and_earns_counts_for_all(fleet_server, server, join):
    fronts = join(3, *SMALL_BUDGET)
    server.script(reply(502))
    for front in fronts[:2]:
        assert front.ask().status == 502
    await_balance(fronts, 4)
    server.script(reply(200))
    for _ in range(6):
        assert fronts[2].ask().status == 200
    await_balance(fronts, 7)


def test_what_hosts_overspend_together_is_paid_off_first(fleet_server, server, join, port):
    fronts = join(2, *SMALL_BUDGET)
    command(port, "HSET again:shop:budget:default debt", 14 * 720720)
    await_balance(fronts, 0)
    server.script(reply(502))
    assert fronts[0].ask().status == 502 and len(server.seen) == 1
    server.script(reply(200))
    for _ in range(10):
        fronts[0].ask()
    await_balance(fronts, 3)


def test_a_reserve_that_follows_the_traffic_is_one_reserve_too(fleet_server, server, join):
    fronts = join(2, "--attempts", 2)
    server.script(reply(502))
    fronts[0].ask()
    wait_until(lambda: 499 <= fronts[1].metrics()["budget_available"] < 500)


def test_commands_join_through_the_files_of_a_proxy(fleet_server, join, proxy, port):
    flags = "--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop", *SMALL_BUDGET
    # Two on one file, as during a restart, must not count each other's corrections.
    fronts = [proxy(*flags, "--budget", "./here"), proxy(*flags, "--budget", "./here")]
    fronts.append(proxy(*flags))
    wait_until(lambda: fronts[2].metrics()["fleet_hosts"] == 2)
    for balance in 9, 6:
        assert again(*"--budget ./here -a 4 --delay 0 false".split()).returncode == 1
        await_balance(fronts, balance)


def test_a_busy_host_gets_nearly_all_of_the_rate(fleet_server, join):
    fronts = join(3, "--rate", "30/s")
    await_limits(fronts, 10)
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda _: fronts[0].ask().status, range(60))
        wait_until(lambda: limits(fronts) == pytest.approx([28, 1, 1], abs=0.01))
        assert set(answers) == {200}


def test_a_callers_pause_reaches_all_hosts_and_spares_the_others(fleet_server, server, join, port):
    one, other = join(2, "--rate", "auto", "--attempts", 1)
    busy, quiet = {"X-Api-Key": "busy-secret"}, {"X-Api-Key": "quiet"}
    server.script(reply(429, headers={"Retry-After": 500}), reply())
    assert one.ask("GET", "/", busy).status == 429
    wait_until(lambda: 400 < other.metrics()["route_rate_pause_seconds{route=default}"] <= 500)
    assert other.ask("GET", "/", busy).problem == "rate-limited" and len(server.seen) == 1
    assert other.ask("GET", "/", quiet).status == other.ask("GET", "/other", busy).status == 200
    assert "secret" not in command(port, "HGETALL again:shop:callers:default")


def test_a_limit_that_many_callers_met_together_reaches_all_hosts(fleet_server, server, join):
    one, other = join(2, "--rate", "auto", "--attempts", 1)
    server.script(reply(429))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: one.ask("GET", "/", {"X-Api-Key": key}), "abcdefgh"))
    wait_until(lambda: "route_rate_limit{route=default}" in other.metrics())


def test_a_host_passes_on_only_its_latest_callers(fleet_server, server, join, port):
    one, other = join(2, "--rate", "auto", "--attempts", 1)
    for key in range(80):  # Each is busy before its throttle, so the limit is not a shared one.
        server.script(reply(), reply(), reply(), reply(429, headers={"Retry-After": 500}))
        assert [one.ask("GET", "/", {"X-Api-Key": key}).status for _ in range(4)][-1] == 429
    wait_until(lambda: other.metrics()["route_rate_callers_paused{route=default}"] >= 64)
    record = command(port, "HVALS again:shop:callers:default").splitlines()
    assert max(len(line.split()) for line in record) <= 1 + 64 * 7


def test_a_silent_host_loses_its_share(fleet_server, join):
    fronts = join(3, "--rate", "30/s")
    fronts.pop().kill()
    await_limits(fronts, 15)


def test_hosts_keep_to_equal_shares_while_the_server_is_away(server, join, port):
    with redis(port) as first:
        fronts = join(2, "--rate", "100/s", *SMALL_BUDGET)
        server.script(reply(502))
        fronts[0].ask()
        await_balance(fronts, 8)
        first.kill()
    await_limits(fronts, 50)
    await_balance(fronts, 4)
    assert fronts[1].ask().status == 502 and gauges(fronts, "fleet_up") == [0, 0]
    wait_until(lambda: "keeps to an equal share, 1 of 2" in fronts[0].said())
    with redis(port):  # It has lost the record.
        await_balance(fronts, 4)
        wait_until(lambda: gauges(fronts, "fleet_up") == [1, 1])
        await_balance(fronts, 4)


def test_a_server_that_hangs_delays_no_request_and_counts_nothing_twice(fleet_server, server, join):
    fronts = join(2, *SMALL_BUDGET)
    server.script(reply(502))
    with ExitStack() as stack:
        fleet_server.send_signal(signal.SIGSTOP)
        stack.callback(fleet_server.send_signal, signal.SIGCONT)
        assert fronts[0].ask().status == 502
        wait_until(lambda: all("no answer within a second" in one.said() for one in fronts))
    await_balance(fronts, 8)


def test_a_proxy_starts_without_the_server_and_follows_a_failover(proxy, port):
    front = proxy("--fleet", f"valkey://127.0.0.1:{port}/3", "--fleet-name", "shop")
    assert front.ask().status == 200
    wait_until(lambda: "Connection refused" in front.said())
    with redis(port):
        wait_until(lambda: front.metrics()["fleet_up"] == 1)
        assert "db3:keys=1" in command(port, "INFO keyspace")
        command(port, "REPLICAOF 127.0.0.1", free_port())
        wait_until(lambda: "READONLY" in front.said())
        command(port, "REPLICAOF NO ONE")
        wait_until(lambda: front.metrics()["fleet_up"] == 1)


@pytest.mark.parametrize(
    "login, from_environment, complaint",
    [
        (f":{PASSWORD}@", None, None),
        ("default:s3cret%2F%40word@", "another", None),
        ("", PASSWORD, None),
        ("default@", PASSWORD, None),
        (f"{PASSWORD}@", None, None),
        (":s3cret@", None, "cannot log in: WRONGPASS"),
        ("", None, "NOAUTH; put its password in AGAIN_FLEET_PASSWORD"),
    ],
)
def test_a_password_is_used_and_never_shown(proxy, port, login, from_environment, complaint):
    flags = ["--fleet", f"redis://{login}127.0.0.1:{port}", "--fleet-name", "shop"]
    extra = {"AGAIN_FLEET_PASSWORD": from_environment} if from_environment else {}
    with redis(port, "--requirepass", PASSWORD):
        front = proxy(*flags, env=os.environ | extra)
        wait_until(lambda: (complaint or "server is up") in front.said())
    checked = output_of(PROXY, "--upstream", front.url, "--check", *flags)
    assert "s3cret" not in front.said() + checked and "shop" in checked


def test_the_rights_in_the_manual_are_enough(fleet_server, proxy, port):
    rule = re.findall("ACL SETUSER.*", (ROOT / "docs/fleet.md").read_text())[0]
    assert command(port, rule) == "+OK\r\n"
    url = f"redis://again:PASSWORD@127.0.0.1:{port}/1"
    front = proxy("--fleet", url, "--fleet-name", "shop", "--rate", "5/s")
    wait_until(lambda: front.metrics()["fleet_up"] == 1)


def test_a_record_of_a_later_format_is_left_alone(fleet_server, proxy, port):
    command(port, "HSET again:shop:budget:default format 2")
    front = proxy("--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop")
    wait_until(lambda: "is not a fleet record of format 1" in front.said())
    assert command(port, "HLEN again:shop:budget:default") == ":1\r\n"


@pytest.mark.parametrize("refused, shared", [("budget", "rate"), ("rate", "budget")])
def test_one_refused_record_leaves_the_others_shared(
    fleet_server, server, proxy, port, refused, shared
):
    command(port, f"SET again:shop:{refused}:default text")
    flags = "--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop", "--rate", "100/s"
    fronts = [proxy(*flags, *SMALL_BUDGET) for _ in range(2)]
    wait_until(lambda: gauges(fronts, "fleet_hosts") == [2, 2] and "WRONGTYPE" in fronts[0].said())
    if shared == "rate":
        await_limits(fronts, 50)
    else:
        server.script(reply(502))
        fronts[0].ask()
        await_balance(fronts, 8)


def test_a_user_with_an_empty_password_logs_in(fleet_server, proxy, port):
    command(port, "ACL SETUSER shop on nopass ~* +@all")
    command(port, "ACL SETUSER default off")
    front = proxy("--fleet", f"redis://shop:@127.0.0.1:{port}", "--fleet-name", "shop")
    wait_until(lambda: front.metrics()["fleet_up"] == 1)


def test_routes_share_by_name_across_a_reload(fleet_server, join):
    text = "rate: 10/s\nroutes:\n- {{name: search, match: /search, rate: {}/s}}"
    Path("fleet.yaml").write_text(text.format(40))
    fronts = join(2, "--config", "fleet.yaml")
    Path("fleet.yaml").write_text(text.format(60))
    for front in fronts:
        assert "cannot" not in front.reload()
    wait_until(lambda: gauges(fronts, "route_rate_limit{route=search}") == [30, 30])
    await_limits(fronts, 5)


@pytest.mark.parametrize(
    "text, message",
    [
        ("fleet: redis://:s3cret@127.0.0.1", "--fleet needs --fleet-name"),
        ("fleet-name: shop", "--fleet-name needs --fleet"),
        ("fleet: rediss://:s3cret@127.0.0.1\nfleet-name: shop", "has no TLS"),
        ("fleet: s3cret@127.0.0.1\nfleet-name: shop", "must begin with redis://"),
        ("timeout: 5s\n  redis://:s3cret@127.0.0.1", "seems to hold a fleet's URL"),
    ],
)
def test_a_mistake_is_named_without_the_password(text, message):
    Path("fleet.yaml").write_text(text)
    flags = "--upstream http://127.0.0.1:1 --check --config fleet.yaml".split()
    ended = subprocess.run([PROXY, *flags], capture_output=True, text=True)
    assert ended.returncode == 2 and message in ended.stderr and "s3cret" not in ended.stderr
