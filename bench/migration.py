"""The time to migrate a store of a million keys that release 0.2 left, with 1 KB replies."""
import os
import resource
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measure import HERE, show_figure
from servers import Postgres, postgres_program

FIXTURES = HERE.parent / "tests/compat/fixtures/0.2"
KEYS, REPLY_SIZE, CALLERS = 1_000_000, 1000, 10_000

# The keys are random, as UUIDs are. One in a thousand is pending.
FILL = f"""WITH RECURSIVE n(i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < {KEYS} + 99)
    INSERT INTO again_keys (fence, scope, key, fingerprint, claimed, expires, state, code, result,
                            note, token, token_set)
    SELECT i, {{scope}}, {{key}}, fingerprint, claimed + i, expires + i,
           CASE i % 1000 WHEN 0 THEN 0 ELSE 1 END, 201, {{reply}}, note, token, token_set + i
    FROM n, (SELECT * FROM again_keys WHERE fence = 1) model"""
FILL_SQLITE = FILL.format(
    scope=f"CAST(printf('%032d', i % {CALLERS}) AS BLOB)",
    key="CAST(hex(randomblob(18)) AS BLOB)",
    reply=f"randomblob({REPLY_SIZE})",
)
FILL_POSTGRES = FILL.format(
    scope=f"md5((i % {CALLERS})::text)::bytea",
    key="gen_random_uuid()::text::bytea",
    reply=f"repeat('x', {REPLY_SIZE})::bytea",
)


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of_backends(server: Postgres) -> float:
    """A backend's time counts as its parent's only once it has ended, which takes a moment."""
    time.sleep(1)
    process = (server.folder / "data/postmaster.pid").read_text().split()[0]
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def seconds_to_migrate(build: Path, place: str) -> float:
    began = time.monotonic()
    command = [str(build / "bin/again-keys"), "--store", place, "create"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def show(database: str, seconds: float, cpu: float) -> None:
    what = f"{database}, migrating a million keys, with {cpu:.1f} s of CPU"
    show_figure(what, seconds, "s", at_most=10)


def run_sqlite(build: Path) -> None:
    with tempfile.TemporaryDirectory(dir=build) as folder:
        place = shutil.copyfile(FIXTURES / "replies.sqlite", f"{folder}/keys.db")
        with closing(sqlite3.connect(place, isolation_level=None)) as filling:
            filling.executescript(
                f"""PRAGMA journal_mode = OFF; PRAGMA cache_size = -400000; {FILL_SQLITE};
                    PRAGMA journal_mode = WAL"""
            )
        before = cpu_of_children()
        show("SQLite", seconds_to_migrate(build, place), cpu_of_children() - before)


def run_postgres(build: Path) -> None:
    with Postgres() as server:
        psql = [postgres_program("psql"), "-qX", "-vON_ERROR_STOP=1", "-d", server.uri()]
        steps = ["-f", str(FIXTURES / "replies.postgres.sql"), "-c", FILL_POSTGRES]
        steps += ["-c", "VACUUM ANALYZE", "-c", "CHECKPOINT"]
        subprocess.run([*psql, *steps], check=True, stdout=subprocess.DEVNULL)
        before = cpu_of_backends(server)
        seconds = seconds_to_migrate(build, server.uri())
        show("PostgreSQL", seconds, cpu_of_backends(server) - before)


def run(build: Path) -> None:
    run_sqlite(build)
    run_postgres(build)
