"""Two proxies face misbehaving replicas, rude clients, store outages and reloads.

Usage: soak.py SECONDS, with AGAIN_BUILD set to a build that has sanitizers.
"""
import http.client
import itertools
import os
import random
import socket
import struct
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from proxied import MIB, WEBSOCKET, Proxy, head_on, request_bytes
from replicas import HEALTH_PATH, Replica, body_for, runs, tunnel_servers
from servers import Postgres
from stores import SqliteStore
from support import wait_until

CLIENTS = 24
FLAGS = """--workers 2 --policy delay=20ms,timeout=1s --lease 2s --key-wait 1s --max-body 1M
    --client-timeout 1s --idle-timeout 2s --max-connections 40 --access-log /dev/null
    --max-memory 1M --concurrency 5 --queue-timeout 2s""".split()
# One proxy has each of these, beside a store of its own.
OWN_FLAGS = (["--hedge", "30ms", "--health-path", HEALTH_PATH], ["--hedge", "auto"])
POOL_LIMIT = 42  # for each endpoint
GAUGES_OF_WORK = (
    "connections",
    "buffered_bytes",
    "endpoint_in_flight",
    "route_concurrency_in_flight",
    "route_concurrency_queued",
)
# Each of these must happen to each proxy. It shows as a rise of its metric.
EVENTS = {
    "hedge": "route_hedges_total",
    "hedge that won": "route_hedge_wins_total",
    "ejection": "endpoint_ejections_total",
    "restoration": "endpoint_in_service",
    "wait for a permit": "route_concurrency_queued",
}
# A sanitizer holds freed memory back, which would pass for growth until its store is full.
ENVIRONMENT = {
    **os.environ,
    "ASAN_OPTIONS": "quarantine_size_mb=8:allocator_release_to_os_interval_ms=500",
}

replies, tally, tickets = {}, Counter(), itertools.count()


class Front(Proxy):
    """A proxy whose endpoints are in a file. `seen` counts what its metrics have shown."""

    def __init__(self, file, replicas, *flags):
        self.file, self.seen, self.last_metrics = file, Counter(), {}
        self.write_endpoints(replicas)
        super().__init__(None, "--config", file, *FLAGS, *flags, env=ENVIRONMENT)

    def write_endpoints(self, replicas):
        self.file.write_text(f"upstream: [{', '.join(replica.url for replica in replicas)}]\n")

    def use(self, replicas):
        self.write_endpoints(replicas)
        self.reload()
        wait_until(lambda: len(self.values_of("endpoint_in_service")) == len(replicas))

    def values_of(self, metric, label=""):
        return [
            value
            for name, value in self.metrics().items()
            if name.partition("{")[0] == metric and label in name
        ]

    def observe(self):
        before, self.last_metrics = self.last_metrics, self.metrics()
        for name, value in self.last_metrics.items():
            rise = value - before.get(name, value)
            for event, metric in EVENTS.items():
                if rise > 0 and name.startswith(metric + "{"):
                    self.seen[event] += int(rise)


def ask_politely(front, chance):
    key = f"{front.port}-{next(tickets) // 4 + chance.randrange(4)}"
    is_write = chance.random() < 0.6
    body = bytes(300_000 if key.endswith("00") else 10)
    answer = front.post(key, body, f"/{key}") if is_write else front.ask("GET", f"/{key}")
    tally["replayed" if answer.is_replay else answer.status] += 1
    if answer.status == 200:
        assert answer.body == body_for(f"/{key}"), f"wrong bytes for {key}"
        run = answer.headers["Run"]
        assert not is_write or replies.setdefault(key, run) == run, f"the reply to {key} changed"


def write_without_key(front, chance):
    target = f"/unkeyed-{next(tickets)}"
    answer = front.post(None, target=target)
    tally["unkeyed"] += 1
    assert answer.status != 200 or answer.body == body_for(target), f"wrong bytes for {target}"


def use_tunnel(front, chance):
    target = f"/tunnel-{next(tickets)}"
    with front.begin("GET", target, WEBSOCKET) as connection:
        if not connection.recv(1, socket.MSG_PEEK):
            raise ConnectionError("it closed before the handshake")
        if not head_on(connection).startswith(b"HTTP/1.1 101"):
            return
        tally["tunnel"] += 1
        with connection.makefile("rb") as echoes:
            for _ in range(chance.randrange(5)):
                data = chance.randbytes(chance.choice([1, 100, 50_000]))
                connection.sendall(data)
                echo = echoes.read(len(data))
                assert data.startswith(echo), "a tunnel changed its bytes"
                if echo != data:
                    assert tunnel_servers[target].is_dead, "a tunnel to a live replica was cut"
                    raise ConnectionError("its replica died")
        connection.sendall(bytes(chance.choice([0, 50_000])))  # and leaves the echo unread


def be_rude(front, chance):
    key = f"rude-{next(tickets)}"
    whole = request_bytes(
        "POST", f"/{key}", body=bytes(chance.choice([10, 300_000, 2 * MIB])), key=key
    )
    mangled = bytearray(request_bytes("PUT", "/a?b=c", {"Cookie": "a=b"}, b"body"))
    mangled[chance.randrange(len(mangled))] = chance.choice(b"\0\r\n :;\t\xff")
    data = chance.choice(
        [
            whole,
            whole[: chance.randrange(len(whole))],
            whole[: chance.randrange(100)],
            request_bytes("GET", f"/{key}") * 5,
            request_bytes("GET", f"/{key}", WEBSOCKET) + chance.randbytes(200),
            request_bytes("GET", "/?" + "a&" * chance.randrange(9000)),
            chance.randbytes(200),
            mangled,
        ]
    )
    tally["rude"] += 1
    with front.send(data) as connection:
        time.sleep(chance.choice([0] * 20 + [0.005] * 10 + [0.3, 1.5]))
        if chance.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def be_client(fronts, seed, until):
    chance = random.Random(seed)
    for _ in range(1_000_000):
        if time.monotonic() > until:
            break
        try:
            polite = chance.choice([use_tunnel, write_without_key, *[ask_politely] * 18])
            (be_rude if seed % 4 == 0 else polite)(chance.choice(fronts), chance)
        except (ConnectionError, http.client.HTTPException):
            tally["broken"] += 1


def take_stores_away(postgres, sqlite, seconds):
    postgres.stop()
    with closing(sqlite.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        time.sleep(seconds)
    postgres.start()


def watch(fronts, seconds):
    for _ in range(int(seconds * 10)):
        time.sleep(0.1)
        for front in fronts:
            front.observe()


def trouble_replicas(fronts, replicas, chance, until):
    """In each turn a replica dies or hangs, and a reload adds or removes the last one."""
    *usual, spare = replicas
    for turn in range(1_000_000):
        if time.monotonic() > until:
            break
        victim = chance.choice(usual)
        (victim.die if turn % 3 == 0 else victim.hang)()
        watch(fronts, chance.uniform(0.3, 1))
        for front in fronts:
            front.use(usual if turn % 2 else replicas)
        watch(fronts, chance.uniform(0.3, 1))
        victim.recover()
        watch(fronts, chance.uniform(1, 2))
        for front in fronts:
            attempts = front.values_of("endpoint_attempts_total", spare.url + ",")
            front.seen["attempt at an added endpoint"] += int(sum(attempts))
    for front in fronts:
        front.use(usual)


def descriptors_of(about):
    """Counts them by the port of their TCP peer, or under None."""
    rows = [row.split() for row in (about / "net/tcp").read_text().splitlines()[1:]]
    peers = {f"socket:[{row[9]}]": int(row[2].split(":")[1], 16) for row in rows}
    held = Counter()
    for descriptor in (about / "fd").iterdir():
        with suppress(FileNotFoundError):  # A probe has just ended.
            held[peers.get(os.readlink(descriptor))] += 1
    return held


def lasting_descriptors_of(about):
    """A probe opens a socket for a moment, so only what several looks all find is held."""
    held = descriptors_of(about)
    for _ in range(3):
        time.sleep(0.15)
        held &= descriptors_of(about)
    return held


def holdings_at_rest(front, replicas):
    """KiB of memory, and descriptors other than the pools of upstream connections."""
    for gauge in GAUGES_OF_WORK:
        wait_until(lambda: set(front.values_of(gauge)) == {0})
    time.sleep(2.5)  # for sockets that linger
    about = Path(f"/proc/{front.process.pid}")
    kib = int((about / "status").read_text().split("RssAnon:")[1].split()[0])
    held = lasting_descriptors_of(about)
    *pools, spare_pool = [held.pop(replica.port, 0) for replica in replicas]
    assert max(pools) <= POOL_LIMIT, "a pool is over its limit"
    assert spare_pool == 0, "it still has connections to an endpoint that was removed"
    return kib, held.total()


def run_round(fronts, replicas, postgres, sqlite, number, seconds):
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        seeds = range(number * CLIENTS, (number + 1) * CLIENTS)
        clients = pool.map(lambda seed: be_client(fronts, seed, until), seeds)
        trouble = pool.submit(trouble_replicas, fronts, replicas, random.Random(number), until)
        time.sleep(seconds / 4)
        take_stores_away(postgres, sqlite, min(seconds / 4, 7))
        list(clients)
        trouble.result()
    return [holdings_at_rest(front, replicas) for front in fronts]


def main(seconds):
    rounds, replicas = max(4, seconds // 30), [Replica() for _ in range(4)]
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, ExitStack() as stack:
        sqlite, fronts, history = SqliteStore(Path(folder, "keys.db")), [], []
        for place, flags in zip((postgres.uri(), sqlite.place), OWN_FLAGS):
            file = Path(folder, f"{len(fronts)}.yaml")
            fronts.append(Front(file, replicas[:-1], "--store", place, *flags))
            stack.callback(fronts[-1].stop)
        for number in range(rounds):
            history.append(run_round(fronts, replicas, postgres, sqlite, number, seconds / rounds))
            print(f"round {number + 1}: (KiB, descriptors) {history[-1]}", flush=True)

    print(f"{sum(tally.values())} requests, {len(runs)} writes run: {dict(tally)}")
    assert max(runs.values()) == 1, f"a write ran twice: {runs.most_common(1)}"
    for kind in ("replayed", "unkeyed", "tunnel", "broken", 503):
        assert tally[kind], f"a case never came: {kind}"
    for number, front in enumerate(fronts, 1):
        print(f"proxy {number}: {dict(front.seen)}")
        for event in (*EVENTS, "attempt at an added endpoint"):
            assert front.seen[event], f"a case never came: {event}"
    # Memory swings from round to round, so growth is the last two both above the first two.
    for own in zip(*history):
        kib, descriptors = zip(*own)
        assert min(kib[-2:]) <= max(kib[:2]) * 1.15, "its memory has grown"
        assert min(descriptors[-2:]) <= max(descriptors[:2]), "it has leaked descriptors"
    print("no crash, no growth, no write run twice")


main(int(sys.argv[1]))
