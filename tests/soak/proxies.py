"""The soak's proxies and their settings."""
import json
import os
import threading
from collections import Counter
from types import SimpleNamespace

from proxied import Proxy
from replicas import PROTOCOLS
from servers import free_port
from service import HEALTH_PATH
from support import wait_until

LEASE_SECONDS = 2
MAX_CONNECTIONS = 40  # for each service
FLAGS = f"""--workers 2 --lease {LEASE_SECONDS}s --key-wait 1s --client-timeout 1s
    --idle-timeout 2s --access-log /dev/null --queue-timeout 2s""".split()
# A small quarantine is full after the warm-up, so that it cannot pass for growth.
ASAN_OPTIONS = (
    "detect_leaks=1:quarantine_size_mb=16:allocator_release_to_os_interval_ms=500:"
    "verify_asan_link_order=0"
)


def settings_for(ports, replicas, is_strict):
    """A reload swaps the strict settings for the others, or back."""
    reads = {
        "name": "reads" if is_strict else "lookups",
        "match": ["GET /*", "/test.Shop/Get"],
        "idempotent": True,
        "hedge": "30ms" if is_strict else "auto",
        "concurrency": "auto",
    }
    notes = {"name": "notes", "match": "PUT /notes", "max-body": "1K" if is_strict else "1M"}
    services = [
        {
            "name": protocol,
            "listen": f"127.0.0.1:{ports[protocol]}",
            "upstream": [f"http://127.0.0.1:{replica.ports[protocol]}" for replica in replicas],
            "upstream-protocol": "http1" if protocol == "http1" else "http2",
            **({"health-path": "grpc" if protocol == "grpc" else HEALTH_PATH} if is_strict else {}),
            "routes": [reads, notes],
        }
        for protocol in PROTOCOLS
    ]
    return {
        "timeout": "1s" if is_strict else "1500ms",
        "concurrency": 2 if is_strict else 6,
        "max-body": "1M",
        "max-memory": "3M",
        "max-connections": MAX_CONNECTIONS * len(PROTOCOLS),
        "services": services,
    }


class Front(Proxy):
    """A proxy that keeps its ports through each death. Hold `lock` to restart or reload it."""

    def __init__(self, name, folder, place, replicas, heap_gauge):
        self.name, self.place, self.lock = name, place, threading.Lock()
        self.file, self.heap_file = folder / f"{name}.yaml", folder / f"{name}.heap"
        self.ports, self.admin_port = {protocol: free_port() for protocol in PROTOCOLS}, free_port()
        self.environment = {
            **os.environ,
            "ASAN_OPTIONS": ASAN_OPTIONS,
            "LD_PRELOAD": str(heap_gauge),
            "HEAP_GAUGE": str(self.heap_file),
        }
        self.write_settings(replicas, is_strict=True)
        self.start()

    def start(self):
        flags = ["--config", self.file, "--store", self.place, *FLAGS, "-p", "delay=20ms"]
        ports = {"port": self.ports["http1"], "admin_port": self.admin_port}
        self.last_metrics = {}
        try:
            super().__init__(None, *flags, **ports, env=self.environment)
        except RuntimeError as failure:
            raise RuntimeError(f"{self.name} does not start: {self.said()}") from failure

    def restart(self):
        self.check_alive()
        self.kill()
        self.messages.close()
        self.start()

    def check_alive(self):
        said = self.said()
        has_report = "Sanitizer" in said or "runtime error" in said
        assert self.process.poll() is None and not has_report, f"{self.name}: {said[-8000:]}"

    def listener(self, protocol):
        return SimpleNamespace(port=self.ports[protocol])

    def write_settings(self, replicas, is_strict):
        self.is_strict = is_strict
        self.file.write_text(json.dumps(settings_for(self.ports, replicas, is_strict)))

    def use(self, replicas, is_strict):
        self.write_settings(replicas, is_strict)
        self.reload()
        endpoints = len(replicas) * len(PROTOCOLS)
        wait_until(lambda: len(self.values_of("endpoint_in_service")) == endpoints)

    def values_of(self, metric):
        return [value for name, value in self.metrics().items() if name.split("{")[0] == metric]

    def rises(self):
        """How far each metric has risen since the last call, over all of its labels."""
        before, self.last_metrics, rises = self.last_metrics, self.metrics(), Counter()
        for name, value in self.last_metrics.items():
            rises[name.split("{")[0]] += max(0, int(value - before.get(name, value)))
        return rises
