"""A gRPC service that says UNAVAILABLE for 5 s: alone, and behind HAProxy, nginx and again-proxy.

The server and the client are gRPC's own, for Python. The calls have no key, and no retry policy.
"""
import asyncio
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc
from measure import show_each
from overload import OURS, Period
from proxies import Front, behind_again, behind_haproxy
from servers import free_port, nginx

CALLS_A_SECOND, DEADLINE = 200, 30
FAULT = Period(5, 10)


@dataclass(frozen=True)
class Result:
    successes: list[bool]  # of the calls that began in the fault
    requests_by_call: Counter[bytes]


@contextmanager
def behind_nginx(upstream: int) -> Iterator[int]:
    site = f"location / {{ grpc_pass 127.0.0.1:{upstream}; }} http2_max_concurrent_streams 1000;"
    with tempfile.TemporaryDirectory() as folder, nginx(Path(folder), site, listen="http2") as port:
        yield port


async def play(upstream: int, port: int) -> Result:
    async def order(number: bytes, context: grpc.aio.ServicerContext) -> bytes:
        requests[number] += 1
        if time.monotonic() - began in FAULT:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        return number

    async def call(number: bytes) -> None:
        counts = time.monotonic() - began in FAULT
        made = channel.unary_unary("/shop.Shop/Order")(number, timeout=DEADLINE)
        status = await made.code()
        if counts:
            successes.append(status == grpc.StatusCode.OK)

    requests, successes = Counter[bytes](), list[bool]()
    methods = {"Order": grpc.unary_unary_rpc_method_handler(order)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("shop.Shop", methods)])
    server.add_insecure_port(f"127.0.0.1:{upstream}")
    await server.start()
    began, chance = time.monotonic(), random.Random(1)
    due, calls = 0.0, list[asyncio.Task[None]]()
    direct = [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", direct) as channel:
        while (due := due + chance.expovariate(CALLS_A_SECOND)) < FAULT.end + 3:
            await asyncio.sleep(began + due - time.monotonic())
            calls.append(asyncio.create_task(call(b"%d" % len(calls))))
        await asyncio.gather(*calls)
    await server.stop(None)
    return Result(successes, requests)


def play_behind(front: Front) -> Result:
    upstream = free_port()
    with front(upstream) as port:
        return asyncio.run(play(upstream, port))


def run(build: Path) -> None:
    def percent_healed(result: Result) -> float:
        return 100 * sum(result.successes) / len(result.successes)

    def sent_twice(result: Result) -> float:
        return sum(requests > 1 for requests in result.requests_by_call.values())

    fronts: dict[str, Front] = {
        "alone": nullcontext,
        "HAProxy": partial(behind_haproxy, [], server_options="proto h2"),
        "nginx": behind_nginx,
        OURS: partial(behind_again, build, ""),
    }
    results = {name: play_behind(front) for name, front in fronts.items()}
    show = partial(show_each, "grpc")
    show("5 s of UNAVAILABLE, % of calls healed", results, percent_healed, at_least={OURS: 97})
    show("5 s of UNAVAILABLE, calls sent twice", results, sent_twice, at_most={OURS: 0})
