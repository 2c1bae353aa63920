"""A service in trouble: alone, and behind HAProxy, nginx and again-proxy.

Each contender has its own copy of the service and of the clients, in a process of its own. They
run side by side, to save time. Times are in seconds.
"""
import asyncio
import gc
import math
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

from measure import HERE, medians, show_each, show_ratio
from proxies import PLAIN_FRONTS, Front, NginxTuning, Proxy
from proxies import again_proxy, behind_again, behind_haproxy, behind_nginx
from proxy import HELLO
from servers import nginx

sys.path.append(str(HERE.parent / "examples"))
import traffic  # noqa: E402

IMPATIENT = traffic.Clients(calls_a_second=200, patience=1, attempts=3)
PATIENT = traffic.Clients(calls_a_second=400, patience=120, attempts=1)
POOL_WORKERS, USUAL_TIME, SLOW_TIME = 10, 0.040, 0.133
PLENTY_OF_WORKERS = 10_000
NEVER = 3600
# A service with a capacity of 80 calls a second, which callers have to share.
SHARED_WORKERS, SHARED_TIME = 8, 0.1
OURS = "default"
# The peers, set up by somebody who knows what is coming.
POOL_TUNING: dict[str, Front] = {
    "HAProxy tuned": partial(
        behind_haproxy,
        [f"default-server maxconn {POOL_WORKERS}", "timeout queue 125", "option abortonclose"],
    ),
    "nginx tuned": partial(
        behind_nginx,
        NginxTuning(
            http="limit_conn_zone $server_port zone=all:1m;",
            location=f"limit_conn all {POOL_WORKERS};",
        ),
    ),
}
RETRY_TUNING: dict[str, Front] = {
    "HAProxy tuned": partial(behind_haproxy, ["retries 4", "retry-on 503"]),
    "nginx tuned": partial(
        behind_nginx,
        NginxTuning(location="proxy_next_upstream http_503;", server="max_fails=0", copies=5),
    ),
}

show = partial(show_each, "overload")


@dataclass(frozen=True)
class Period:
    start: float
    end: float

    def __contains__(self, moment: float) -> bool:
        return self.start <= moment < self.end


@dataclass(frozen=True)
class Batch:
    """Workers that each make a call when their last has ended, and never hang up."""

    workers: int
    since: float

    async def run(
        self, clock: traffic.Clock, port: int, until: float, ended: list[traffic.Call]
    ) -> None:
        async def work() -> None:
            while (began := clock.now()) < until:
                number = next(numbers)
                status = await traffic.get(port, number, PATIENT.patience, "batch")
                ended.append(traffic.Call(number, "GET", began, began, clock.now(), [status]))

        numbers = count()
        await clock.sleep_until(self.since)
        await asyncio.gather(*(work() for _ in range(self.workers)))


@dataclass(frozen=True)
class Scenario:
    clients: traffic.Clients
    workers: int
    work: traffic.Work
    seconds: float
    neighbour: traffic.Clients | Batch | None = None  # other callers of the same service


@dataclass(frozen=True)
class Result:
    calls: list[traffic.Call]
    requests_by_call: Counter[int]  # as the service counted them
    neighbour_calls: list[traffic.Call] = field(default_factory=list)

    def begun_in(self, period: Period) -> list[traffic.Call]:
        return [call for call in self.calls if call.began in period]

    def percent_that_succeed(self, period: Period) -> float:
        return 100 * traffic.share_that_succeeded(self.begun_in(period))

    def attempts_a_call(self, period: Period) -> float:
        calls = self.begun_in(period)
        return sum(self.requests_by_call[call.number] for call in calls) / len(calls)


def contenders(build: Path, tuned: dict[str, Front], *our_flags: str) -> dict[str, Front]:
    """Ours runs with its defaults, and with each of the flags, which then name it."""
    return {
        **PLAIN_FRONTS,
        **tuned,
        **{flags or OURS: partial(behind_again, build, flags) for flags in ("", *our_flags)},
    }


async def play(scenario: Scenario, listener: socket.socket, port: int) -> Result:
    clock, calls, others = traffic.Clock(), list[traffic.Call](), list[traffic.Call]()
    service = traffic.Service(clock, listener, scenario.workers, scenario.work)
    runs = [scenario.clients.run(clock, port, scenario.seconds, calls)]
    if scenario.neighbour:
        runs.append(scenario.neighbour.run(clock, port, scenario.seconds, others))
    await asyncio.gather(*runs)
    return Result(calls, service.requests_by_call, others)


def play_behind(scenario: Scenario, front: Front) -> Result:
    gc.disable()  # A collection would stop the service and its clients for a while.
    with traffic.listen() as listener, front(listener.getsockname()[1]) as port:
        return asyncio.run(play(scenario, listener, port))


def compare(scenario: Scenario, fronts: dict[str, Front], at_once: int = 6) -> dict[str, Result]:
    with ProcessPoolExecutor(at_once) as processes:
        plays = {}
        for name, front in fronts.items():
            plays[name] = processes.submit(play_behind, scenario, front)
            time.sleep(1)  # If their bursts came at the same moment, all would run late.
        results = {name: played.result() for name, played in plays.items()}
    traffic.warn_if_late(call for result in results.values() for call in result.calls)
    return results


def slow_during(fault: Period, moment: float) -> tuple[float, int]:
    return SLOW_TIME if moment in fault else USUAL_TIME, 200


def down_during(fault: Period, moment: float) -> tuple[float, int]:
    return 0, 503 if moment in fault else 200


def about(chance: random.Random, seconds: float, moment: float) -> tuple[float, int]:
    return seconds * chance.uniform(0.75, 1.25), 200


def slower_during(
    fault: Period, seconds: float, hanging: float, chance: random.Random, moment: float
) -> tuple[float, int]:
    """`hanging` is the share of the requests in the fault that are never answered."""
    if moment not in fault:
        return 0.020, 200
    return NEVER if chance.random() < hanging else seconds, 200


def run_pool(build: Path) -> None:
    def percent_of_capacity(result: Result) -> float:
        answered = sum(call.succeeded and call.ended in fault for call in result.calls)
        return 100 * answered / (POOL_WORKERS / SLOW_TIME * (fault.end - fault.start))

    def late_failures(result: Result) -> float:
        return sum(not call.succeeded for call in result.begun_in(Period(fault.end + 2, math.inf)))

    fault = Period(3, 13)
    fixed = f"--concurrency {POOL_WORKERS}"
    scenario = Scenario(IMPATIENT, POOL_WORKERS, partial(slow_during, fault), fault.end + 7)
    # A storm takes much CPU, and a pool with a fixed limit idles whenever an answer is read late.
    results = compare(scenario, contenders(build, POOL_TUNING, fixed), at_once=2)
    show("slow pool, % of capacity", results, percent_of_capacity, at_least={OURS: 90, fixed: 90})
    show("slow pool, failures from 2 s after", results, late_failures, at_most={OURS: 0, fixed: 0})


def compare_sharing(
    build: Path, quiet: traffic.Clients, busy: traffic.Clients | Batch, fault: Period
) -> dict[str, Result]:
    work = partial(about, random.Random(2), SHARED_TIME)
    return compare(Scenario(quiet, SHARED_WORKERS, work, fault.end, busy), contenders(build, {}))


def run_tenant(build: Path) -> None:
    fault = Period(5, 65)
    quiet = traffic.Clients(10, patience=1, attempts=1, api_keys=("quiet",))
    busy = replace(quiet, calls_a_second=200, api_keys=("busy",), since=fault.start, seed=2)
    results = compare_sharing(build, quiet, busy, fault)
    succeed = partial(Result.percent_that_succeed, period=fault)
    show("busy tenant, % of the quiet one's calls", results, succeed, at_least={OURS: 97})


def run_batch(build: Path) -> None:
    def percent_of_batch(result: Result) -> float:
        return 100 * traffic.share_that_succeeded(result.neighbour_calls)

    fault = Period(5, 65)
    api_keys = tuple(f"quiet{number}" for number in range(20))
    quiet = replace(IMPATIENT, calls_a_second=20, api_keys=api_keys)
    results = compare_sharing(build, quiet, Batch(500, since=fault.start), fault)
    succeed = partial(Result.percent_that_succeed, period=fault)
    show("patient batch, % of the quiet calls", results, succeed, at_least={OURS: 90})
    show("patient batch, % of its own calls", results, percent_of_batch, at_least={OURS: 100})


def run_healthy(build: Path) -> None:
    """Nothing queues, so a limit can only do harm. HAProxy keeps the tuning for the pool."""
    fault = Period(5, 25)
    calmer = replace(IMPATIENT, patience=2)
    cancelling = traffic.Clients(20, patience=0.5, attempts=1, since=fault.start, seed=2)
    scenes = {
        "20 ms becomes 600 ms": (IMPATIENT, 0.6, 0.0, None),
        "1 s, a tenth cancel": (replace(calmer, calls_a_second=180), 1.0, 0.0, cancelling),
        "1.2 s, a fifth hang": (calmer, 1.2, 0.2, None),
    }
    fronts = contenders(build, {"HAProxy tuned": POOL_TUNING["HAProxy tuned"]})
    succeed = partial(Result.percent_that_succeed, period=fault)
    for name, (clients, seconds, hanging, neighbour) in scenes.items():
        work = partial(slower_during, fault, seconds, hanging, random.Random(2))
        results = compare(Scenario(clients, PLENTY_OF_WORKERS, work, fault.end, neighbour), fronts)
        no_harm = round(succeed(results["alone"]) - 2, 1)
        show(f"{name}, % that succeed", results, succeed, at_least={OURS: no_harm})


def compare_outage(
    build: Path, clients: traffic.Clients, fault: Period, at_once: int
) -> dict[str, Result]:
    scenario = Scenario(clients, PLENTY_OF_WORKERS, partial(down_during, fault), fault.end + 3)
    return compare(scenario, contenders(build, RETRY_TUNING), at_once)


def run_blip(build: Path) -> None:
    def sent_twice(result: Result) -> float:
        return sum(requests > 1 for requests in result.requests_by_call.values())

    fault = Period(5, 10)
    succeed = partial(Result.percent_that_succeed, period=fault)
    attempts = partial(Result.attempts_a_call, period=fault)
    # At this rate, more contenders at once would leave two cores no time to keep the schedule.
    blip = partial(compare_outage, build, fault=fault, at_once=2)
    reads = blip(PATIENT)
    show("5 s of 503, % of GETs healed", reads, succeed, at_least={OURS: 99.5})
    show("5 s of 503, attempts a GET", reads, attempts, at_most={OURS: 1.1})
    writes = blip(replace(PATIENT, share_of_posts=1))
    show("5 s of 503, % of POSTs healed", writes, succeed, at_least={OURS: 97})
    show("5 s of 503, POSTs sent twice", writes, sent_twice, at_most={OURS: 0})


def run_outage(build: Path) -> None:
    fault = Period(5, 65)
    attempts = partial(Result.attempts_a_call, period=fault)
    results = compare_outage(build, replace(PATIENT, calls_a_second=200), fault, at_once=6)
    show("60 s of 503, attempts a call", results, attempts, at_most={OURS: 0.1})


def cpu_microseconds_a_refusal(proxy: Proxy) -> float:
    before = proxy.cpu_seconds()
    command = ["wrk", "-t1", "-c64", "-d1", f"http://127.0.0.1:{proxy.port}/"]
    report = subprocess.check_output(command, text=True)
    requests = re.findall(r"(\d+) requests in", report)
    if re.findall(r"Non-2xx or 3xx responses: (\d+)", report) != requests:
        raise RuntimeError(f"not every request was refused:\n{report}")
    return (proxy.cpu_seconds() - before) / int(requests[0]) * 1e6


def run_refusal(build: Path) -> None:
    """One request to an upstream that never answers holds the only place."""
    one_place = "--concurrency 1 --queue-timeout 0 --timeout 10m --deadline 10m".split()
    with (
        tempfile.TemporaryDirectory(dir=build) as folder,
        nginx(Path(folder), HELLO) as upstream,
        again_proxy(build, upstream) as passing,
        traffic.listen() as silent,
        again_proxy(build, silent.getsockname()[1], *one_place) as refusing,
        closing(refusing.client()) as holder,
    ):
        holder.request("GET", "/")
        silent.settimeout(30)
        with silent.accept()[0]:
            refusal = partial(cpu_microseconds_a_refusal, refusing)
            cost, peer = medians(refusal, passing.cpu_microseconds_each, rounds=9)
    show_ratio("overload, CPU a refusal", cost, "a request passed on", peer, "us", at_most=1)


ROWS = {
    "pool": run_pool,
    "tenant": run_tenant,
    "batch": run_batch,
    "healthy": run_healthy,
    "blip": run_blip,
    "outage": run_outage,
    "refusal": run_refusal,
}


def run(build: Path, rows: Iterable[str] = ROWS) -> None:
    traffic.allow_many_sockets()
    for row in rows:
        ROWS[row](build)
