"""Proxies under load in HTTP/1.1, HTTP/2 and gRPC face kills, reloads and stores that freeze.

Usage: soak.py SECONDS, with AGAIN_BUILD set to a build that has AddressSanitizer.

SQLite and PostgreSQL have two proxies each, and all four share the replicas. The load comes in
rounds, of which the first is the warm-up. A round goes on past its time until it has seen each
kind of traffic and each fault, so a slow machine takes longer and checks no less. It fails if:

- the replicas' record shows that a write ran twice;
- a repeat of a key, under load or at the end, gets other than the reply that a client once had;
- a steady proxy holds more memory or descriptors at the end than after the warm-up;
- a proxy crashes, leaves a client waiting, or gets a report from a sanitizer.
"""
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import clients
import faults
import keeper
from holdings import build_heap_gauge, holdings_at_rest
from ledger import check_record, tally
from replicas import Replica
from servers import Postgres
from sites import PostgresSite, SqliteSite
from support import SANITIZERS

ROUND_SECONDS = 120
OVERTIME_SECONDS = 180
PATHS = [f"{own} to {upstream}" for upstream, owns in clients.SENDERS.items() for own in owns]
OF_EACH_PATH = {"reads": 20, "writes": 10, "keyed writes": 20, "replays": 20}
OF_EACH_SITE = {
    **dict.fromkeys(faults.FREEZES, 1),
    "refusals in a freeze": 1,
    "key-in-doubt": 5,
    "kills of a busy proxy": 3,
    "replays of a killed proxy's reply": 5,
    "reloads that took effect": 5,
}
# What each round must see.
MINIMUMS = {
    **{f"{path}: {kind}": least for path in PATHS for kind, least in OF_EACH_PATH.items()},
    **{f"grpc streams: {kind}": 5 for kind in ("Download", "Upload", "Chat", "cancelled")},
    "tunnels": 5,
    "rude clients: http1": 20,
    "rude clients: http2": 20,
    "broken connections": 5,
    "replicas: kills": 3,
    "replicas: pauses": 3,
    **{f"steady proxies: {event}": 1 for event in faults.EVENTS},
    **{f"sqlite: {event}": least for event, least in OF_EACH_SITE.items()},
    **{f"postgres: {event}": least for event, least in OF_EACH_SITE.items()},
    "postgres: crashes": 1,
}


def jobs_for(sites, replicas):
    yield faults.trouble_replicas, replicas
    for site in sites:
        yield faults.kill_victim, site
        yield faults.freeze_store, site
        yield faults.reload_proxies, site, replicas
        yield faults.watch_metrics, site
        for habits in clients.HABITS:
            yield clients.be_client, site, habits


def run_round(sites, replicas, seconds):
    """Returns the cases, if any, that it had to wait for last."""
    jobs, is_over, awaited = list(jobs_for(sites, replicas)), threading.Event(), []
    before, end = tally.snapshot(), time.monotonic() + seconds
    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            running = [pool.submit(*job, is_over) for job in jobs]
            while not wait(running, 0.5, FIRST_EXCEPTION).done:
                seen = tally.snapshot() - before
                lacking = [event for event, least in MINIMUMS.items() if seen[event] < least]
                if time.monotonic() > end and not lacking:
                    break
                awaited = lacking
                assert time.monotonic() < end + OVERTIME_SECONDS, f"too few of these: {lacking}"
        finally:
            is_over.set()
    for job in running:
        job.result()
    return awaited


def repeat_final_keys(site):
    keys = site.ledger.keys
    batches = [keys[at : at + 24] for at in range(0, len(keys), 24)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda batch: clients.repeat_keys(site, batch), batches))


def run_rounds(sites, replicas, record, seconds):
    """Returns what the steady proxies held after each."""
    rounds, history = max(2, seconds // ROUND_SECONDS), []
    for number in range(1, rounds + 1):
        began = time.monotonic()
        awaited = run_round(sites, replicas, seconds / rounds)
        delay = f", to wait for {' and '.join(awaited)}" if awaited else ""
        print(f"round {number} of {rounds}: {time.monotonic() - began:.0f} s of load{delay}")
        check_record(record, [site.ledger for site in sites])
        with ThreadPoolExecutor() as pool:
            history.append(list(pool.map(lambda s: holdings_at_rest(s, replicas), sites)))
        for site, holdings in zip(sites, history[-1]):
            print(f"  {site.steady.name}: {holdings}")
    return history


def print_summary(seen):
    groups = {}
    for event in MINIMUMS:
        group, _, kind = event.rpartition(": ")
        groups.setdefault(group or "others", []).append(f"{seen[event]} {kind}")
    for group, counts in groups.items():
        print(f"{group}: {', '.join(counts)}")


def soak(sites, replicas, record, seconds):
    history = run_rounds(sites, replicas, record, seconds)
    print_summary(seen := tally.snapshot())
    with ThreadPoolExecutor() as pool:
        list(pool.map(repeat_final_keys, sites))
    writes = check_record(record, [site.ledger for site in sites])
    for first, last in zip(history[0], history[-1]):
        last.check_against(first)
    finals = sum(len(site.ledger.keys) for site in sites)
    print(f"{seen['requests']} requests; {writes} writes ran, and none twice")
    print(f"{finals} keys had a final answer, and each had it again at the end")


def main(folder, seconds):
    """After a failure, it is the keeper that ends the proxies and the replicas."""
    record, Postgres.parent_folder = folder / "record", folder
    record.touch()
    replicas = [Replica(record) for _ in range(4)]
    settings = folder, replicas, build_heap_gauge(folder)
    with Postgres() as postgres:
        sites = [SqliteSite(*settings), PostgresSite(postgres, *settings)]
        fronts = [front for site in sites for front in site.fronts]
        try:
            soak(sites, replicas, record, seconds)
        finally:
            for front in fronts:  # A crash explains whatever else has failed.
                front.check_alive()
        for front in fronts:
            front.stop()
    print("no growth, no crash, and no leak at exit")


if __name__ == "__main__":
    assert "address" in SANITIZERS, "the soak needs a build with AddressSanitizer"
    length = int(sys.argv[1])
    sys.exit(keeper.run(lambda folder: main(folder, length), seconds=4 * length + 900))
