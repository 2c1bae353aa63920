"""A service with a pool of workers, and clients that hang up and retry, on real sockets.

The demo (storm.py) and the benchmarks share them. They use plain sockets, because asyncio's
transports cost too much CPU for each connection. Times are in seconds.
"""
import asyncio
import heapq
import random
import resource
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

# Given the moment at which a worker takes a request, says how long it needs and what it answers.
Work = Callable[[float], tuple[float, int]]
NO_ANSWER, TOO_MANY_REQUESTS = 0, 429
ACCEPTS_AT_ONCE = 1000
TOLERABLE_LAG = 0.1


class Clock:
    """Counts from the moment at which it is made."""

    def __init__(self) -> None:
        self.began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self.began

    async def sleep_until(self, moment: float) -> None:
        """Does not yield if the moment has passed, so that late calls catch up."""
        if moment > self.now():
            await asyncio.sleep(moment - self.now())


def allow_many_sockets() -> None:
    """The usual limit of 1,024 is too low for a storm. Child processes inherit the new one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def listen() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=4096)


def close(connection: socket.socket) -> None:
    asyncio.get_running_loop().remove_reader(connection.fileno())
    connection.close()


def receive(connection: socket.socket) -> bytes:
    """Returns nothing if the other side has left."""
    try:
        return connection.recv(4096)
    except ConnectionError:
        return b""


class Service:
    """Answers each request for `/NUMBER`, which names the call, until the event loop ends.

    Workers take requests in order of arrival, and finish them even if the client has left.
    A request books its worker's time as it arrives, so a busy machine does not shrink the capacity.
    """

    def __init__(self, clock: Clock, listener: socket.socket, workers: int, work: Work) -> None:
        self.clock, self.listener, self.work = clock, listener, work
        self.free_at = [0.0] * workers
        self.requests_by_call: Counter[int] = Counter()
        self.loop = asyncio.get_running_loop()
        listener.setblocking(False)
        self.loop.add_reader(listener.fileno(), self.accept)

    def accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            for _ in range(ACCEPTS_AT_ONCE):
                connection, _address = self.listener.accept()
                self.loop.add_reader(connection.fileno(), self.read, connection, bytearray())

    def read(self, connection: socket.socket, head: bytearray) -> None:
        data = receive(connection)
        head += data
        if not data:
            close(connection)
        elif head.endswith(b"\r\n\r\n"):
            wait, status = self.book(int(head.split()[1].lstrip(b"/")))
            self.loop.call_later(wait, self.answer, connection, status)
            head.clear()

    def book(self, call: int) -> tuple[float, int]:
        """Returns how long the answer takes, with the wait for a worker, and its status."""
        self.requests_by_call[call] += 1
        now = self.clock.now()
        start = max(now, self.free_at[0])
        duration, status = self.work(start)
        heapq.heapreplace(self.free_at, start + duration)
        return start + duration - now, status

    def answer(self, connection: socket.socket, status: int) -> None:
        advice = b"Retry-After: 1\r\n" if status == TOO_MANY_REQUESTS else b""
        with suppress(OSError):  # The client may have left.
            connection.sendall(b"HTTP/1.1 %d \r\n%bContent-Length: 0\r\n\r\n" % (status, advice))


@dataclass(frozen=True)
class Call:
    number: int
    method: str
    due: float
    began: float  # later than it was due, if the machine is busy
    ended: float
    statuses: list[int]  # one for each attempt

    @property
    def succeeded(self) -> bool:
        return self.statuses[-1] == 200


@dataclass(frozen=True)
class Clients:
    """Calls begin at random, whatever became of earlier ones. Each attempt has a new connection.

    After a failure they try again at once, and they take no notice of Retry-After.
    """

    calls_a_second: float
    patience: float
    attempts: int
    share_of_posts: float = 0
    api_keys: tuple[str, ...] = ("",)  # Calls use them in turn.
    since: float = 0
    seed: int = 1

    async def run(self, clock: Clock, port: int, until: float, ended: list[Call]) -> None:
        """Adds each call to `ended` as it ends. Every run has the same arrivals."""

        async def call(number: int, method: str, due: float) -> None:
            began, statuses = clock.now(), list[int]()
            api_key = self.api_keys[number % len(self.api_keys)]
            while len(statuses) < self.attempts and 200 not in statuses:
                statuses.append(await ask(method, port, number, self.patience, api_key))
            ended.append(Call(number, method, due, began, clock.now(), statuses))

        chance, due, calls = random.Random(self.seed), self.since, list[asyncio.Task[None]]()
        coin = random.Random(0)
        while (due := due + chance.expovariate(self.calls_a_second)) < until:
            await clock.sleep_until(due)
            method = "POST" if coin.random() < self.share_of_posts else "GET"
            calls.append(asyncio.create_task(call(len(calls), method, due)))
        await asyncio.gather(*calls)


async def ask(method: str, port: int, number: int, patience: float, api_key: str = "") -> int:
    """Returns the status, or NO_ANSWER."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    timer = loop.call_later(patience, woken.set)
    connection = socket.socket()
    headers = "Content-Length: 0\r\n" if method == "POST" else ""
    headers += f"X-Api-Key: {api_key}\r\n" if api_key else ""
    request = f"{method} /{number} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()
    try:
        connection.setblocking(False)
        with suppress(BlockingIOError):
            connection.connect(("127.0.0.1", port))
        try:
            connection.send(request)  # On loopback, the connection is usually made by now.
        except OSError:
            loop.add_writer(connection.fileno(), woken.set)
            await woken.wait()
            loop.remove_writer(connection.fileno())
            woken.clear()
            if loop.time() >= timer.when():
                return NO_ANSWER
            connection.send(request)
        loop.add_reader(connection.fileno(), woken.set)
        await woken.wait()
        reply = receive(connection)  # A short head arrives in one piece.
        if not reply:
            return NO_ANSWER
        # A reset leaves no port in TIME_WAIT, so a long run does not use them all up.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return int(reply.split()[1])
    except (BlockingIOError, ConnectionError):
        return NO_ANSWER
    finally:
        timer.cancel()
        close(connection)


get = partial(ask, "GET")


def share_that_succeeded(calls: list[Call]) -> float:
    return sum(call.succeeded for call in calls) / len(calls) if calls else 0


def warn_if_late(calls: Iterable[Call]) -> None:
    lag = max(call.began - call.due for call in calls)
    if lag > TOLERABLE_LAG:
        print(f"The machine is too busy for exact figures: calls began up to {lag:.2f} s late.")
