"""The memory and the descriptors that a proxy holds when it has no work."""
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from proxies import MAX_CONNECTIONS
from support import cmake_setting, output_of, wait_until

GAUGES_OF_WORK = (
    "connections",
    "buffered_bytes",
    "service_requests",
    "endpoint_in_flight",
    "route_concurrency_in_flight",
    "route_concurrency_queued",
)
HEAP_SLACK_KIB = 256
RESIDENT_SLACK = 1.5  # Under the sanitizer it is too unsteady for a closer limit.


def build_heap_gauge(folder):
    source, library = Path(__file__).with_name("heap_gauge.c"), folder / "heap_gauge.so"
    output_of(cmake_setting("CMAKE_C_COMPILER"), "-shared", "-fPIC", "-o", library, source)
    return library


@dataclass
class Holdings:
    heap_kib: int
    resident_kib: int
    descriptors: int

    def __str__(self):
        memory = f"heap {self.heap_kib} KiB, resident {self.resident_kib} KiB"
        return f"{memory}, {self.descriptors} descriptors"

    def check_against(self, first):
        assert self.descriptors <= first.descriptors, "it has leaked descriptors"
        assert self.heap_kib <= first.heap_kib + HEAP_SLACK_KIB, "its heap has grown"
        assert self.resident_kib <= first.resident_kib * RESIDENT_SLACK, "its memory has grown"


def descriptors_of(front):
    """Counts them by the port of their TCP peer, or under None."""
    about = Path(f"/proc/{front.process.pid}")
    rows = [row.split() for row in (about / "net/tcp").read_text().splitlines()[1:]]
    peers = {f"socket:[{row[9]}]": int(row[2].split(":")[1], 16) for row in rows}
    held = Counter()
    for descriptor in (about / "fd").iterdir():
        with suppress(FileNotFoundError):  # It has just been closed.
            held[peers.get(os.readlink(descriptor))] += 1
    return held


def connections_to(front, replicas):
    held = descriptors_of(front)
    return sum(held[port] for replica in replicas for port in replica.ports.values())


def holdings_now(site):
    """The connection to the store is left out, since it comes and goes."""
    front = site.steady
    status = Path(f"/proc/{front.process.pid}/status").read_text()
    heap_kib = int.from_bytes(front.heap_file.read_bytes(), sys.byteorder) // 1024
    resident_kib = int(status.split("RssAnon:")[1].split()[0])
    held = descriptors_of(front)
    return heap_kib, resident_kib, held.total() - min(held[site.store_port], 1)


def holdings_at_rest(site, replicas):
    """Pools and caches depend on the last moments of load, so they are emptied first."""
    front, looks = site.steady, []
    for gauge in GAUGES_OF_WORK:
        wait_until(lambda: set(front.values_of(gauge)) == {0}, seconds=90)
    most_pooled = 1.1 * MAX_CONNECTIONS * len(front.ports)
    assert connections_to(front, replicas) <= most_pooled, "its pools are over their limit"
    for kept, removed in ((replicas[:1], replicas[1:]), (replicas[1:], replicas[:1])):
        front.use(kept, is_strict=False)  # These settings have no probes.
        wait_until(lambda: connections_to(front, removed) == 0)
    # Sockets linger and the store is checked now and then, so only the least of many looks counts.
    for _ in range(20):
        site.drop_caches()
        looks += [time.sleep(0.1) or holdings_now(site) for _ in range(3)]
    front.use(replicas, is_strict=True)
    return Holdings(*map(min, zip(*looks)))
