"""A fresh database of each kind, and a way to look inside it."""
import sqlite3
import uuid
from contextlib import closing

import psycopg2
from support import Driver

ACQUIRED, REPLAY, BUSY, MISMATCH, IN_DOUBT, WITHHELD, USED = range(1, 8)


class Store:
    def sql(self, text):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(text)
            return cursor.fetchall() if cursor.description else None

    def pass_time(self, seconds):
        self.sql(f"UPDATE again_keys SET expires = expires - {seconds * 1_000_000}")

    def driver(self, how="open", **settings):
        driver = Driver("keys_driver", scope="s", key="k", request="amount=10")
        answer = driver(do=how, place=self.place, **settings)
        assert answer.outcome == 0, answer.error
        return driver


class SqliteStore(Store):
    kind = "sqlite"

    def __init__(self, path):
        self.place = str(path)

    def connect(self):
        return sqlite3.connect(self.place, isolation_level=None, timeout=30)

    def load(self, script):
        with closing(self.connect()) as connection:
            connection.executescript(script)


class PostgresStore(Store):
    kind = "postgres"

    def __init__(self, server):
        self.server, self.place = server, server.uri()
        name = "test_" + uuid.uuid4().hex
        self.sql(f"CREATE DATABASE {name}")
        self.place = server.uri(name)

    def connect(self):
        connection = psycopg2.connect(self.place)
        connection.autocommit = True
        return connection

    load = Store.sql
