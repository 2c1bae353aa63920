"""Four services, each behind a proxy, that pass on their context with the OpenTelemetry SDK."""
import json
import os
import subprocess
import time
from contextlib import ExitStack

import pytest
from servers import await_port, free_port
from support import ROOT, output_of, text_of, wait_until

NPM_FOLDER = output_of(ROOT / "scripts/need-npm-packages", "--where").strip()
SERVICE = ROOT / "tests/support/clients/chain_service.js"
NAMES = "edge", "shop", "billing", "leaf"
FOR_EVER = 10**15


def unix_ms():
    return time.time_ns() // 10**6


def logged(name, field):
    lines = text_of(f"{name}.log").split("\n")[:-1]
    return [record for record in map(json.loads, lines) if field in record]


def arrivals(name):
    return logged(name, "baggage")


@pytest.fixture
def chain(proxy):
    """Starts it, and returns the four proxies from the outermost in."""
    with ExitStack() as running:

        def start(*flags):
            ports = [free_port() for _ in NAMES]
            proxies = [proxy(*flags, upstream=f"http://127.0.0.1:{port}") for port in ports]
            environment = {**os.environ, "NODE_PATH": f"{NPM_FOLDER}/node_modules"}
            services = []
            for place, (name, port) in enumerate(zip(NAMES, ports)):
                onward = [one.url for one in proxies[place + 1 : place + 2]]
                command = ["node", SERVICE, name, str(port), *onward]
                services.append(running.enter_context(subprocess.Popen(command, env=environment)))
                running.callback(services[-1].kill)
            for port, service in zip(ports, services):
                await_port(port, service)
            return proxies

        yield start


def test_a_failing_leaf_gets_17_requests_for_a_call(chain):
    front = chain()[0]
    target, headers = f"/?down_until={FOR_EVER}", {"baggage": "tenant=ann"}
    assert front.ask("GET", target, headers).status == 502
    assert [len(arrivals(name)) for name in NAMES] == [5, 9, 13, 17]
    assert all("tenant=ann" in one["baggage"].split(",") for one in arrivals("leaf"))
    assert front.ask("GET", target, headers).status >= 500
    assert len(arrivals("leaf")) <= 2 * 17


def test_no_hop_starts_an_attempt_after_the_callers_deadline(chain):
    proxies = chain("-p", "attempts=100,backoff=fixed,jitter=none,delay=100ms")
    assert proxies[0].ask().status == 200

    # Billing goes on after everyone has left, and asks for a payment for the first time.
    late = proxies[0].ask("POST", "/?slow=billing&ms=1200", {"grpc-timeout": "1S"}, b"")
    # Every hop ends at that deadline, and a service turns an inner 504 into 502.
    assert late.status in (502, 504)
    wait_until(lambda: len(logged("billing", "got")) == 2)
    assert logged("billing", "got")[-1]["got"] == 504 and len(arrivals("leaf")) == 1

    # The innermost proxy has attempts for ten seconds, and its client never hangs up.
    deadline = unix_ms() + 1000
    headers = {"baggage": f"again-deadline={deadline}"}
    assert proxies[0].ask("GET", f"/?down_until={FOR_EVER}", headers).status >= 500
    time.sleep(max(deadline + 700 - unix_ms(), 0) / 1000)
    assert len(arrivals("leaf")) > 2
    assert f"again-deadline={deadline}" in arrivals("leaf")[-1]["baggage"]
    on_the_way = 300  # a service notes a request only when it gets its turn on the CPU
    assert max(one["at"] for name in NAMES for one in arrivals(name)) < deadline + on_the_way


def test_a_blip_of_two_seconds_at_the_leaf_is_healed(chain):
    front = chain("--delay", "1s")[0]  # which is the default outside the tests
    assert front.ask().status == 200
    assert front.ask("GET", f"/?down_until={unix_ms() + 2000}").status == 200
    assert 2 <= len(arrivals("leaf")) - 1 <= 17
