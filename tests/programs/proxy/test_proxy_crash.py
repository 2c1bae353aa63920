"""Proxies die and stores fail under load, and still no key runs twice and no reply changes."""
import http.client
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from relay import Relay
from scripted import reply
from servers import Postgres
from stores import PostgresStore
from support import wait_until

KILLS, CLIENTS = 20, 16


def test_sigkill_under_load(server, proxy, store):
    numbers, tickets, done = itertools.count(), itertools.count(), threading.Event()

    def take_order(request):
        time.sleep(0.003)
        return reply(201, b"order %d" % next(numbers))(request)

    def start(port=None):
        return proxy("--store", store.place, "--lease", "1s", "--key-wait", "50ms", port=port)

    server.script(take_order)
    fronts = [start() for _ in range(2 if store.kind == "postgres" else 1)]
    acknowledged = defaultdict(set)

    def be_client(seed):
        chance = random.Random(seed)
        for _ in range(100_000):
            key = str(next(tickets) // 3 + chance.randrange(8))  # so that clients collide
            try:
                answer = chance.choice(fronts).post(key)
                assert answer.status in (201, 409, 503), answer
                if answer.status == 201:
                    acknowledged[key].add(answer.body)
            except (OSError, http.client.HTTPException):
                time.sleep(0.005)
            if done.is_set():
                break

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = pool.map(be_client, range(CLIENTS))
        try:
            for turn in range(KILLS):
                goal, place = len(acknowledged) + 30, turn % len(fronts)
                wait_until(lambda: len(acknowledged) >= goal)
                fronts[place].kill()
                fronts[place] = start(fronts[place].port)
        finally:
            done.set()
        list(clients)

    store.pass_time(5)
    runs = Counter(request.headers["Idempotency-Key"] for request in server.seen)
    finally_told = {key: fronts[-1].post(key) for key in runs}
    assert len(server.seen) == len(runs), "a key ran twice"
    assert all(bodies == {finally_told[key].body} for key, bodies in acknowledged.items())
    doubts = {answer.problem for answer in finally_told.values() if not answer.is_replay}
    assert doubts == {"key-in-doubt"}, "no kill came in the middle of a request"


@contextmanager
def frozen(database):
    """Stops the server first, so that it starts no more backends, and then those that it has."""
    leader = int((database.folder / "data/postmaster.pid").read_text().split()[0])
    stopped = [leader]
    try:
        os.kill(leader, signal.SIGSTOP)
        stopped += map(int, Path(f"/proc/{leader}/task/{leader}/children").read_text().split())
        for backend in stopped[1:]:
            with suppress(ProcessLookupError):
                os.kill(backend, signal.SIGSTOP)
        yield
    finally:
        for process in reversed(stopped):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGCONT)


class Clients:
    """Keys that start with "safe" go only to the first two proxies, which are never killed."""

    def __init__(self, fronts):
        self.fronts, self.tickets, self.done = fronts, itertools.count(), threading.Event()
        self.acknowledged, self.refused = defaultdict(set), set()

    def be_one(self, seed):
        chance, kind = random.Random(seed), "safe" if seed % 4 else "any"
        for _ in range(100_000):
            key = f"{kind}-{next(self.tickets) // 3 + chance.randrange(8)}"
            with suppress(OSError, http.client.HTTPException):
                answer = chance.choice(self.fronts[: 2 if kind == "safe" else 3]).post(key)
                if answer.status == 201:
                    self.acknowledged[key].add(answer.body)
                elif kind == "safe" and answer.problem == "store-down":
                    self.refused.add(key)
            if self.done.wait(0.02):
                break

    def await_progress(self):
        goal = len(self.acknowledged) + 30
        wait_until(lambda: len(self.acknowledged) >= goal)


def test_no_key_is_in_doubt_that_a_living_proxy_never_sent(server, proxy):
    numbers = itertools.count()
    server.script(lambda request: reply(201, b"order %d" % next(numbers))(request))
    with Postgres() as database, Relay(database.port) as relay:
        store = PostgresStore(database)
        flags = "--store", relay.before(store.place), "--lease", "2s", "--key-wait", "50ms"
        fronts = [proxy(*flags) for _ in range(3)]
        load = Clients(fronts)

        def stores_up():
            return sum(front.total("store_up") for front in fronts[:2])

        with ThreadPoolExecutor(4 * CLIENTS) as pool:
            clients = pool.map(load.be_one, range(4 * CLIENTS))
            try:
                for turn in range(KILLS):
                    relay.lose("reply" if turn % 4 else "request", b"safe-")
                    wait_until(lambda: len(relay.lost) > turn)
                    load.await_progress()
                    fronts[2].kill()
                    fronts[2] = proxy(*flags, port=fronts[2].port)
                wait_until(lambda: stores_up() == 2)
                with frozen(database):
                    refused = len(load.refused)
                    wait_until(lambda: stores_up() == 0 and len(load.refused) > refused)
                load.await_progress()
            finally:
                load.done.set()
            list(clients)

        held = "SELECT key FROM again_keys WHERE state = 0 AND substr(key, 1, 4) = 'safe'"
        wait_until(lambda: store.sql(held) == [])
        assert load.refused and {fronts[0].post(key).status for key in load.refused} == {201}
        for key, bodies in load.acknowledged.items():
            assert bodies == {fronts[1].post(key).body}
        runs = Counter(request.headers["Idempotency-Key"] for request in server.seen)
        assert set(runs.values()) == {1}, "a key ran twice"
