"""Durable claim-and-complete pairs a second, with random UUIDs as keys."""
import re
import subprocess
import tempfile
from pathlib import Path

from measure import Measure, medians, printed_by, show_ratio
from servers import Postgres, postgres_program

PGBENCH_TABLE = """CREATE TABLE bare (key text PRIMARY KEY, expires timestamptz, result bytea);
                   CREATE INDEX ON bare (expires) WHERE result IS NOT NULL"""
PGBENCH_PAIR = r"""\set n random(1, 9000000000000000000)
    INSERT INTO bare VALUES (md5(:n), now(), NULL) ON CONFLICT DO NOTHING;
    UPDATE bare SET result = repeat('x', 200)::bytea, expires = now() WHERE key = md5(:n);"""


def pairs(build: Path, place: object, batch: int, count: int) -> Measure:
    return printed_by(build / "bench/bench_keys", place, batch, count)


def run_sqlite(build: Path, folder: Path) -> None:
    bare, single, batched = medians(
        pairs(build, folder / "bare", 0, 2000),
        pairs(build, folder / "single", 1, 2000),
        pairs(build, folder / "batched", 64, 6400),
        rounds=9,
    )
    show_ratio("SQLite, one at a time", single, "bare SQLite", bare, "pairs/s", at_least=0.9)
    show_ratio("SQLite, batches of 64", batched, "bare SQLite", bare, "pairs/s", at_least=8)

    for name, stored in [("small", 100_000), ("large", 1_000_000)]:
        pairs(build, folder / name, 4000, stored)()
    for batch, count in [(1, 1000), (64, 3200)]:
        large, small = medians(
            *(pairs(build, folder / name, batch, count) for name in ("large", "small"))
        )
        show_ratio(
            f"SQLite, batches of {batch}, a million keys",
            large,
            "a hundred thousand",
            small,
            "pairs/s",
            at_least=0.5,
        )


def pgbench(uri: str, script: Path) -> float:
    report = subprocess.check_output(
        [
            postgres_program("pgbench"),
            "-n",
            "-c64",
            "-j2",
            "-T2",
            "-Mprepared",
            "-f",
            str(script),
            uri,
        ],
        text=True,
    )
    return float(re.findall(r"tps = ([\d.]+)", report)[0])


def run_postgres(build: Path, folder: Path) -> None:
    (folder / "pair.sql").write_text(PGBENCH_PAIR)
    with Postgres() as server:
        subprocess.run([postgres_program("psql"), "-qXc", PGBENCH_TABLE, server.uri()], check=True)
        ours, theirs = medians(
            pairs(build, server.uri(), 64, 19200),
            lambda: pgbench(server.uri(), folder / "pair.sql"),
        )
    show_ratio(
        "PostgreSQL, batches of 64", ours, "pgbench, 64 clients", theirs, "pairs/s", at_least=3
    )


def run(build: Path) -> None:
    with tempfile.TemporaryDirectory(dir=build) as folder:
        run_sqlite(build, Path(folder))
        run_postgres(build, Path(folder))
