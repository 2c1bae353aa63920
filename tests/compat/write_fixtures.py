"""Writes the fixtures of a new release, which then never change.

A release gets fixtures of the formats that it adds or changes. Each folder in fixtures/ was written
by a build of its release; for the earlier ones, see this file's history.

With scripts and tests/support on PYTHONPATH: write_fixtures.py NEW_DIRECTORY
"""
import json
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import format_2 as sent
from fleet_records import CALLERS, THROTTLED_CALLER, fleet_flags, read_record
from http2_peer import Server, close, reply
from old_requests import REPLY_HEADERS
from proxied import MIB, Proxy
from servers import Postgres, free_port, postgres_program, redis
from stored_programs import Programs
from stores import PostgresStore, SqliteStore
from support import output_of, wait_until

FOR_TWO_CENTURIES = ["--retention", f"{200 * 365 * 24}h"]


@contextmanager
def proxy_before(step, *flags):
    """Its upstream must get exactly one request."""
    with Server() as server:
        server.script(step)
        front = Proxy(server.url, "--upstream-protocol", "http2", *flags)
        try:
            yield front
        finally:
            front.stop()
        assert len(server.seen) == 1


def made(request):
    """The upstream's answer, with a Location under its own name."""

    def step(stream):
        headers = [*REPLY_HEADERS, *(("Set-Cookie", cookie) for cookie in sent.COOKIES)]
        headers += [("Content-Location", f"http://{stream.headers[':authority']}/orders/1")]
        reply(request.status, request.reply_body, headers, sent.TRAILERS)(stream)

    return step


def write_replies(place, scratch):
    store = ["--store", place, *FOR_TWO_CENTURIES]

    def send(request, step, *flags):
        with proxy_before(step, *store, *request.flags, *flags) as front:
            request.send(front)

    for request in sent.ANSWERED:
        send(request, made(request))
    send(sent.IN_SERVICE, made(sent.IN_SERVICE), *sent.service_flags(scratch))
    send(sent.NOT_KEPT, reply(200, bytes(2 * MIB)))
    send(sent.IN_DOUBT, reply(504))
    send(sent.SETTLED, close)
    settling = ["--code", "201", "--result", "by hand", "--header", "Location: /orders/2"]
    output_of(sent.TOOL, *store, "complete", sent.SETTLED.key, *settling)
    paid = reply(200, sent.GRPC_REPLY, {"Content-Type": "application/grpc"}, sent.GRPC_TRAILERS)
    with proxy_before(paid, *store) as front:
        sent.send_in_http2(front, sent.GRPC, sent.GRPC_REQUEST)


def write_runs(place, scratch):
    statuses = [sent.run_once(place, key, cwd=scratch).returncode for key in sent.COMMANDS]
    assert statuses[:3] == [0, 3, 4] and statuses[3] in (-9, 137), statuses


def write_fleet(path):
    """One caller's throttle, which left it a pause of 500 seconds."""
    port, throttle = free_port(), reply(429, headers={"Retry-After": 500})

    def has_news():
        record = read_record(port, CALLERS)
        return any("news:" in name and text.split()[1:2] != ["0"] for name, text in record.items())

    with redis(port):
        with proxy_before(throttle, *fleet_flags(port), "--attempts", "1") as front:
            assert front.ask("GET", "/orders", THROTTLED_CALLER).status == 429
            wait_until(has_news)
            records = {CALLERS: read_record(port, CALLERS)}
    path.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n")


def dump(place):
    """Without comments, session settings and psql's own commands."""
    text = output_of(postgres_program("pg_dump"), "--inserts", "--no-owner", place)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(noise))


def main(into, scratch):
    into.mkdir()
    Programs(scratch).run("stored_rate", "write-tokens", into / "tokens.rate")
    write_fleet(into / "fleet.json")
    with Postgres() as server:
        sqlite, postgres = SqliteStore(scratch / "keys.sqlite"), PostgresStore(server)
        for store in sqlite, postgres:
            write_replies(store.place, scratch)
            write_runs(store.place, scratch)
        assert not Path(f"{sqlite.place}-wal").exists()
        shutil.copy(sqlite.place, into)
        (into / "keys.postgres.sql").write_text(dump(postgres.place))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
