"""A store with its two proxies."""
import itertools
import signal
import time
from collections import defaultdict
from contextlib import closing, contextmanager

from keeper import descendants_of, signal_each
from ledger import Ledger, tally
from proxies import Front
from stores import PostgresStore, SqliteStore
from support import state_of, wait_until


class Site:
    """`steady` lives through the whole soak, and `victim` is killed again and again."""

    def __init__(self, folder, place, *settings):
        self.fronts = self.steady, self.victim = [
            Front(f"{self.name}-{role}", folder, place, *settings) for role in ("steady", "victim")
        ]
        self.ledger, self.tickets, self.killed_pids = Ledger(), defaultdict(itertools.count), set()

    def count(self, event, count=1):
        tally.add(f"{self.name}: {event}", count)


class SqliteSite(Site):
    name, store_port = "sqlite", 0

    def __init__(self, folder, *settings):
        self.store = SqliteStore(folder / "keys.db")
        super().__init__(folder, self.store.place, *settings)

    @contextmanager
    def frozen(self):
        with closing(self.store.connect()) as lock:
            lock.execute("BEGIN IMMEDIATE")
            yield

    def drop_caches(self):
        """A connection forgets its pages when it sees that another has written."""
        self.store.load("CREATE TABLE IF NOT EXISTS other (n); INSERT INTO other VALUES (1)")


class PostgresSite(Site):
    name = "postgres"

    def __init__(self, server, folder, *settings):
        self.server, self.store, self.store_port = server, PostgresStore(server), server.port
        super().__init__(folder, self.store.place, *settings)

    @contextmanager
    def frozen(self):
        """The server stops first, so that it neither starts nor reaps a process meanwhile."""
        pids = [int((self.server.folder / "data/postmaster.pid").read_text().split()[0])]
        try:
            signal_each(pids, signal.SIGSTOP)
            wait_until(lambda: state_of(pids[0]) == "T")
            pids += descendants_of(pids[0])
            signal_each(pids, signal.SIGSTOP)
            yield
        finally:
            signal_each(reversed(pids), signal.SIGCONT)

    def drop_caches(self):
        """libpq's buffers keep their largest size for as long as the connection lasts."""
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        self.store.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    def crash(self):
        self.server.stop()
        time.sleep(0.5)
        self.server.start()
