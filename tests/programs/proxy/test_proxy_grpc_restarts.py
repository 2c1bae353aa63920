"""gRPC calls while replicas restart, and while the proxy reloads or drains."""
import itertools
import json
import os
import select
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from grpc_peers import PythonServer, channel_to, grpc
from servers import free_port, serving
from support import output_of, wait_until

CALLERS, MOST_CALLS = 6, 20_000


@contextmanager
def load(front, make_call):
    """Calls on one channel from several threads. The dict has each call's status."""
    numbers, statuses, stop = itertools.count(), {}, []

    def keep_calling():
        while not stop and (number := next(numbers)) < MOST_CALLS:
            try:
                assert make_call(channel, number) == b"%d" % number
                statuses[number] = "OK"
            except grpc.RpcError as failure:
                statuses[number] = f"{failure.code().name} {failure.details()}"

    with channel_to(front) as channel, ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_calling) for _ in range(CALLERS)]
        try:
            yield statuses
        finally:
            stop.append(True)
    for caller in callers:
        caller.result()


def await_more(statuses, count=60):
    wanted = len(statuses) + count
    wait_until(lambda: len(statuses) >= wanted)


def briefly(request, context):
    time.sleep(0.005)
    return request


def read_or_pay(channel, number):
    """The odd numbers are payments, each with its key, and are asked for twice."""
    if number % 2 == 0:
        return channel.unary_unary("/test.Shop/Get")(b"%d" % number, timeout=20)
    pay = channel.unary_unary("/test.Shop/Pay")
    order = {"timeout": 20, "metadata": [("idempotency-key", str(number))]}
    pay.future(b"%d" % number, **order).exception()
    return pay(b"%d" % number, **order)


def restart_in_turn(proxy, grace):
    """Returns each call's status, and how often each payment ran."""
    Path("routes.yaml").write_text("routes: [{name: get, match: /test.Shop/Get, idempotent: true}]")
    with ExitStack() as running:

        def start(port=None):
            every.append(running.enter_context(PythonServer(port)))
            every[-1].script(briefly)
            return every[-1]

        every = []
        replicas = [start() for _ in range(3)]
        others = [word for one in replicas[1:] for word in ("--upstream", one.url)]
        flags = "--config", "routes.yaml", "--store", "keys.db", "--health-path", "grpc"
        with load(proxy(*others, *flags, upstream=replicas[0].url), read_or_pay) as statuses:
            for old in replicas:
                wait_until(lambda: len(old.seen) > 10)
                old.stop(grace)
                await_more(statuses)
                new = start(old.port)
                wait_until(lambda: new.seen)
    numbers = [int(one.message) for replica in every for one in replica.seen]
    return statuses, Counter(number for number in numbers if number % 2)


def test_a_rolling_restart_fails_no_idempotent_call_and_runs_no_keyed_call_twice(proxy):
    statuses, runs = restart_in_turn(proxy, grace=5)
    assert {status for number, status in statuses.items() if number % 2 == 0} == {"OK"}
    assert set(runs.values()) == {1}
    assert {status for number, status in statuses.items() if number in runs} == {"OK"}


def test_replicas_that_drop_their_calls_fail_no_idempotent_one_and_run_no_keyed_one_twice(proxy):
    statuses, runs = restart_in_turn(proxy, grace=None)
    assert {status for number, status in statuses.items() if number % 2 == 0} == {"OK"}
    assert set(runs.values()) == {1}
    assert all(status == "OK" or "key-in-doubt" in status for status in statuses.values())


def test_a_drain_under_load_loses_no_call(proxy):
    def pay(channel, number):
        return channel.unary_unary("/test.Shop/Pay")(b"%d" % number, timeout=20)

    with PythonServer() as server:
        server.script(briefly)
        old = proxy("--reuse-port", upstream=server.url)
        with load(old, pay) as statuses:
            await_more(statuses)
            proxy("--reuse-port", upstream=server.url, port=old.port)
            old.process.send_signal(signal.SIGTERM)
            assert old.process.wait(4) == 0
            await_more(statuses)
    assert set(statuses.values()) == {"OK"}
    assert sorted(int(one.message) for one in server.seen) == sorted(statuses)


@contextmanager
def etcd():
    port, peers = free_port(), f"http://127.0.0.1:{free_port()}"
    url = f"http://127.0.0.1:{port}"
    command = ["etcd", "--data-dir=etcd", "--heartbeat-interval=10", "--election-timeout=100"]
    command += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    command += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    with serving([*command, f"--initial-cluster=default={peers}"], port, quiet=True):
        yield url


def test_a_watch_of_etcd_survives_a_reload(proxy):
    """etcdctl would open a broken watch anew, so the proxy's count shows that there was one."""
    Path("proxy.yaml").write_text("timeout: 5s")
    with etcd() as url:
        front = proxy("--config", "proxy.yaml", "--access-log", "access.log", upstream=url)
        etcdctl = ["etcdctl", f"--endpoints={front.url}", "--command-timeout=20s"]
        output_of(*etcdctl, "put", "colour", "red")
        watch = subprocess.Popen([*etcdctl, "watch", "--rev=1", "colour"], stdout=subprocess.PIPE)

        def await_event(value):
            told = b""
            while not told.endswith(b"PUT\ncolour\n%s\n" % value):
                assert select.select([watch.stdout], [], [], 20)[0] and watch.poll() is None
                told += os.read(watch.stdout.fileno(), 100)

        try:
            await_event(b"red")
            Path("proxy.yaml").write_text("timeout: 6s\nhealth-path: grpc")
            front.reload()
            output_of(*etcdctl, "put", "colour", "green")
            await_event(b"green")
            assert output_of(*etcdctl, "get", "--print-value-only", "colour") == "green\n"
        finally:
            watch.kill()
            watch.communicate()
        front.stop()
    ended = [json.loads(line) for line in Path("access.log").read_text().splitlines()]
    watches = [line["grpc_status"] for line in ended if line["path"].endswith("/Watch")]
    assert watches == ["CANCELLED"] and "probe" not in front.said()
