"""Shows a retry storm: two copies of a service slow down, and only one is behind again-proxy.

Usage: storm.py PATH_OF_AGAIN_PROXY
"""
import asyncio
import socket
import subprocess
import sys

import traffic
from traffic import Call, Clients, Clock, Service, share_that_succeeded

CLIENTS = Clients(calls_a_second=100, patience=0.5, attempts=3)
WORKERS = 6
SLOW_FROM, SLOW_UNTIL, SECONDS = 1, 3, 6
BAR_WIDTH = 20


def work(moment: float) -> tuple[float, int]:
    return 0.1 if SLOW_FROM <= moment < SLOW_UNTIL else 0.04, 200


def bar(share: float) -> str:
    return f"{'#' * round(share * BAR_WIDTH):.<{BAR_WIDTH}} {share:4.0%}"


def show_row(second: object, state: str, alone: str, proxied: str) -> None:
    print(f"{second:>6}  {state:<16}{alone:<28}{proxied}", flush=True)


async def show_storm(listeners: list[socket.socket], ports: list[int]) -> None:
    clock = Clock()
    for listener in listeners:
        Service(clock, listener, WORKERS, work)
    ended: list[list[Call]] = [[] for _ in ports]
    clients = asyncio.gather(
        *(CLIENTS.run(clock, port, SECONDS, calls) for port, calls in zip(ports, ended))
    )
    show_row("second", "the service is", "calls that succeed, alone", "behind again-proxy")
    for second in range(SECONDS):
        # By then, the calls of this second have ended.
        await clock.sleep_until(second + 1 + CLIENTS.attempts * CLIENTS.patience)
        state = "healthy" if second < SLOW_FROM else "slow" if second < SLOW_UNTIL else "fast again"
        begun = [[call for call in calls if int(call.began) == second] for calls in ended]
        show_row(second + 1, state, *(bar(share_that_succeeded(calls)) for calls in begun))
    await clients
    traffic.warn_if_late(call for calls in ended for call in calls)


def main(proxy_program: str) -> None:
    traffic.allow_many_sockets()
    listeners = [traffic.listen(), traffic.listen()]
    alone, upstream = (listener.getsockname()[1] for listener in listeners)
    print(
        f"A service slows down for {SLOW_UNTIL - SLOW_FROM} s. Its clients hang up after "
        f"{CLIENTS.patience} s and try {CLIENTS.attempts} times,\n"
        "which keeps it busy with requests that nobody waits for any more."
    )
    flags = f"--listen 0 --upstream http://127.0.0.1:{upstream}"
    print(f"$ again-proxy {flags}")
    with subprocess.Popen(
        [proxy_program, *flags.split()], stderr=subprocess.PIPE, text=True
    ) as proxy:
        try:
            assert proxy.stderr
            address = next(line for line in proxy.stderr if "listening on" in line)
            asyncio.run(show_storm(listeners, [alone, int(address.rsplit(":", 1)[1])]))
        finally:
            proxy.terminate()
            proxy.communicate()


if __name__ == "__main__":
    main(sys.argv[1])
