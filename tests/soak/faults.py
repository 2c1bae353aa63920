"""What is done to the replicas, the proxies and the stores. Each job ends with all of them well."""
import itertools
import random
import signal
import time

from clients import breaks_counted
from ledger import tally
from proxies import LEASE_SECONDS

STORE_TIMEOUT_SECONDS = 5
FREEZES = {
    # A request can wait for one call to time out, and then for its own.
    "freezes past the timeout": 2 * STORE_TIMEOUT_SECONDS + 1,
    "freezes within the lease": LEASE_SECONDS / 4,
    "freezes past the lease": LEASE_SECONDS + 1,
}
# Each of these shows as a rise of its metric.
EVENTS = {
    "hedges": "route_hedges_total",
    "hedges that won": "route_hedge_wins_total",
    "ejections": "endpoint_ejections_total",
    "restorations": "endpoint_in_service",
    "waits for a place": "route_waits_total",
    "late replies": "late_replies_total",
}


def in_turn(items, is_over, shortest_pause, longest_pause):
    for item in itertools.cycle(items):
        if is_over.wait(random.uniform(shortest_pause, longest_pause)):
            return
        yield item


def trouble_replicas(replicas, is_over):
    for replica in in_turn(replicas, is_over, 1, 2):
        replica.kill()
        time.sleep(random.uniform(0.2, 1))
        replica.start()
        tally.add("replicas: kills")
        sleeper = random.choice(replicas).process
        sleeper.send_signal(signal.SIGSTOP)
        time.sleep(random.uniform(0.3, 2))
        sleeper.send_signal(signal.SIGCONT)
        tally.add("replicas: pauses")


def kill_victim(site, is_over):
    for front in in_turn([site.victim], is_over, 2, 4):
        with front.lock:
            # The end of a round may have taken the load away.
            while not (is_busy := front.total("service_requests")) and not is_over.wait(0.01):
                pass
            site.killed_pids.add(front.process.pid)
            front.restart()
            site.killed_pids.discard(front.process.pid)
        site.count("kills of a busy proxy", bool(is_busy))


def freeze_store(site, is_over):
    refusals = f"{site.name}: store-down"
    crashes = ["crashes"] if hasattr(site, "crash") else []
    for fault in in_turn([*FREEZES, *crashes], is_over, 2, 3.5):
        if fault in FREEZES:
            with site.frozen():
                before = tally[refusals]
                time.sleep(FREEZES[fault])
                site.count("refusals in a freeze", tally[refusals] - before)
        else:
            site.crash()
        site.count(fault)


def reload_proxies(site, replicas, is_over):
    """Each reload changes the routes and the limits, and may add or remove the last replica."""
    for front in in_turn(site.fronts, is_over, 0.5, 1.5):
        with front.lock:
            front.use(random.choice([replicas, replicas[:-1]]), not front.is_strict)
            with breaks_counted():
                status = front.ask("PUT", "/notes", body=bytes(2000)).status
                stale, fresh = (200, 413) if front.is_strict else (413, 200)
                assert status != stale, "a reload has not changed max-body"
                site.count("reloads that took effect", status == fresh)


def watch_metrics(site, is_over):
    for front in in_turn([site.steady], is_over, 0.2, 0.2):
        rises = front.rises()
        for event, metric in EVENTS.items():
            tally.add(f"steady proxies: {event}", rises[metric])
