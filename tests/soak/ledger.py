"""What the clients were told of each key, and the rules that their answers must keep."""
import hashlib
import random
import threading
from collections import Counter
from dataclasses import dataclass

from proxied import MIB

# These say nothing of the key, and ask the client to come again.
NOT_NOW = {
    "store-down",
    "key-busy",
    "overloaded",
    "upstream-down",
    "too-many-connections",
    "client-too-slow",
    "deadline-passed",
}
# These describe one delivery of a reply, and not the reply.
DELIVERY_HEADERS = {
    ":status",
    "connection",
    "content-length",
    "transfer-encoding",
    "idempotent-replayed",
    "again-attempts",
}
MOST_KEYS = 1_000_000


class Tally(Counter):
    lock = threading.Lock()

    def add(self, event, count=1):
        with self.lock:
            self[event] += count

    def snapshot(self):
        with self.lock:
            return Counter(self)


tally = Tally()


@dataclass
class Reply:
    """A whole answer in any protocol. `problem` names the proxy's own error."""

    status: int | str
    headers: list
    body: bytes
    problem: str | None

    def header(self, wanted):
        return next((value for name, value in self.headers if name.lower() == wanted), None)

    def summary(self):
        headers = sorted((name.lower(), value) for name, value in self.headers)
        lines = [f"{name}: {value}" for name, value in headers if name not in DELIVERY_HEADERS]
        return f"{self.status} {lines} {len(self.body)} {hashlib.sha1(self.body).hexdigest()}"


@dataclass(slots=True)
class Final:
    run: str
    summary: str
    is_too_large: bool
    told_by: int


class Ledger:
    """For the keys of one store. A key is final once a client has had the reply of a run."""

    def __init__(self):
        self.finals, self.keys, self.lock = {}, [], threading.Lock()

    def old_key(self):
        return random.choice(self.keys) if self.keys else None

    def enter(self, key, reply, told_by, was_final):
        """Returns whether it is the key's final answer. `was_final` is as of the request."""
        run = reply.header("run")
        if run and not reply.problem:  # A gRPC call can break off after the service's metadata.
            told = Final(run, reply.summary(), len(reply.body) > MIB, told_by)
            with self.lock:
                final = self.finals.setdefault(key, told)
                self.keys += [key] * (final is told)
            assert len(self.keys) < MOST_KEYS, "the soak is too long for its ledger"
            assert told.summary == final.summary, f"the reply to {key} changed:\n{final}\n{told}"
            return True
        if not was_final or reply.problem in NOT_NOW:
            return False
        is_excused = reply.problem == "reply-not-kept" and self.finals[key].is_too_large
        assert is_excused, f"the reply to {key} is lost:\n{self.finals[key]}\n{reply}"
        return True


def check_record(record, ledgers):
    """Holds the service's own record against the ledgers, and returns how many writes ran."""
    runs = {}
    with record.open() as lines:
        for name, run in map(str.split, lines):
            assert name not in runs, f"the write {name} ran twice"
            runs[name] = run
    for ledger in ledgers:
        for key, final in ledger.finals.items():
            assert runs.get(f"/{key}") == final.run, f"the reply to {key} is not that of its run"
    return len(runs)
