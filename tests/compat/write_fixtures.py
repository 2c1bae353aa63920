"""How each release's fixtures were made. They never change; this is their record, and a model.

With AGAIN_BUILD naming a build of that release, and scripts and tests/support on PYTHONPATH:
    write_fixtures.py NEW_DIRECTORY
"""
import shutil
import sys
import tempfile
from pathlib import Path

from old_programs import Programs
from old_requests import ANSWERED_BY, CLAIM_IN_DOUBT, IN_DOUBT, NOT_KEPT, REPLY_HEADERS, SETTLED
from proxied import MIB, Proxy
from scripted import ScriptedServer, close, reply
from servers import Postgres, postgres_program
from stores import PostgresStore, SqliteStore
from support import AGAIN, BUILD, again, cmake_setting, output_of

RELEASE = output_of(AGAIN, "--version").split()[1].rsplit(".", 1)[0]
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
    for request in ANSWERED_BY[RELEASE]:
        send_through_proxy(place, request, reply(request.status, request.reply_body, headers))
    send_through_proxy(place, NOT_KEPT, reply(200, bytes(2 * MIB)))
    send_through_proxy(place, IN_DOUBT, close)
    if RELEASE != "0.1":
        send_through_proxy(place, CLAIM_IN_DOUBT, close)
    send_through_proxy(place, SETTLED, close)
    settling = ["complete", SETTLED.key, "--code", "201", "--result", "by hand"]
    output_of(BUILD / "bin/again-keys", "--store", place, *FOR_TWO_CENTURIES, *settling)


def dump(place):
    """Without comments, session settings and psql's own commands."""
    text = output_of(postgres_program("pg_dump"), "--inserts", "--no-owner", place)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(noise))


def main(into, scratch):
    into.mkdir()
    headers = Path(cmake_setting("CMAKE_HOME_DIRECTORY")) / "include"
    programs = Programs(scratch, headers, BUILD / "lib")
    programs.run("stored_budget", "write", into / "library.budget")
    settings = ["--budget-policy", "percent=10,reserve=10,refill=unlimited,hold=off"]
    again("--budget", into / "command.budget", *settings, "--attempts", "7", "false")

    def write_keys(place):
        programs.run("stored_keys", "write", place)

    writers = {"keys": write_keys, "replies": write_replies}
    if RELEASE != "0.1":
        programs.run("stored_rate", "write", into / "library.rate")
        writers["details"] = lambda place: programs.run("stored_details", "write", place)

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
