"""Writes a release's fixtures, which then never change. Each folder in fixtures/ was written in
this way with a build of its release; 0.1 had no rates, fleets or details of keys.

With scripts and tests/support on PYTHONPATH: write_fixtures.py NEW_DIRECTORY
"""
import json
import shutil
import sys
import tempfile
from pathlib import Path

from fleet_records import BUDGET, RATE, fleet_flags, read_record
from old_requests import ANSWERED_BY, CLAIM_IN_DOUBT, IN_DOUBT, NOT_KEPT, REPLY_HEADERS, SETTLED
from old_stores import RELEASES
from proxied import MIB, Proxy
from scripted import ScriptedServer, close, reply
from servers import Postgres, free_port, postgres_program, redis
from stored_programs import Programs
from stores import PostgresStore, SqliteStore
from support import BUILD, again, output_of, wait_until

FOR_TWO_CENTURIES = ["--retention", f"{200 * 365 * 24}h"]


def send_through_proxy(place, request, step):
    with ScriptedServer() as server:
        front = Proxy(server.script(step), "--store", place, *FOR_TWO_CENTURIES, *request.flags)
        try:
            request.send(front)
        finally:
            front.stop()
        assert len(server.seen) == 1


def write_replies(place):
    headers = [*REPLY_HEADERS, ("Set-Cookie", "session=2")]
    for request in ANSWERED_BY[RELEASES[-1]]:
        send_through_proxy(place, request, reply(request.status, request.reply_body, headers))
    send_through_proxy(place, NOT_KEPT, reply(200, bytes(2 * MIB)))
    send_through_proxy(place, IN_DOUBT, close)
    send_through_proxy(place, CLAIM_IN_DOUBT, close)
    send_through_proxy(place, SETTLED, close)
    settling = ["complete", SETTLED.key, "--code", "201", "--result", "by hand"]
    output_of(BUILD / "bin/again-keys", "--store", place, *FOR_TWO_CENTURIES, *settling)


def write_fleet(path):
    """A debt of four retries, and a throttle that left a ceiling and a pause of 500 seconds."""
    port = free_port()
    with redis(port), ScriptedServer() as server:
        url = server.script(*[reply(502)] * 4, reply(429, headers={"Retry-After": 500}))
        front = Proxy(url, *fleet_flags(port))
        try:
            assert front.ask().status == 429
            wait_until(lambda: read_record(port, BUDGET).get("debt", "0") != "0")
            wait_until(lambda: "ceiling" in read_record(port, RATE))
        finally:
            front.stop()
        records = {key: read_record(port, key) for key in (BUDGET, RATE)}
    path.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n")


def dump(place):
    """Without comments, session settings and psql's own commands."""
    text = output_of(postgres_program("pg_dump"), "--inserts", "--no-owner", place)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(noise))


def main(into, scratch):
    into.mkdir()
    programs = Programs(scratch)
    programs.run("stored_budget", "write", into / "library.budget")
    settings = ["--budget-policy", "percent=10,reserve=10,refill=unlimited,hold=off"]
    again("--budget", into / "command.budget", *settings, "--attempts", "7", "false")
    programs.run("stored_rate", "write", into / "library.rate")
    write_fleet(into / "fleet.json")
    writers = {
        "keys": lambda place: programs.run("stored_keys", "write", place),
        "details": lambda place: programs.run("stored_details", "write", place),
        "replies": write_replies,
    }
    with Postgres() as server:
        for name, write in writers.items():
            sqlite, postgres = SqliteStore(scratch / f"{name}.sqlite"), PostgresStore(server)
            write(sqlite.place)
            write(postgres.place)
            assert not Path(f"{sqlite.place}-wal").exists()
            shutil.copy(sqlite.place, into)
            (into / f"{name}.postgres.sql").write_text(dump(postgres.place))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
