"""What only a SQLite store has to get right: its files, its space and its backups."""
import os
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from errno import EAGAIN, EIO, ENOMEM
from pathlib import Path

import pytest
from stores import ACQUIRED, IN_DOUBT, REPLAY, SqliteStore
from support import BUILD, wait_until

OK, CLAIM, COMPLETE, NO_CREATE = 1, 1, 2, 1
MIB = 1 << 20


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


def tool(store, *arguments, **options):
    command = [BUILD / "bin/again-keys", "--store", store.place, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, **options)


def count(store):
    return store.sql("SELECT count(*) FROM again_keys")[0][0]


def add_expired(store, keys):
    store.sql(
        f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {keys})
            INSERT INTO again_keys
            (scope, key, fingerprint, claimed, expires, state, result, caller)
            SELECT x'73', CAST(hex(randomblob(16)) AS BLOB), zeroblob(32), i, i, 1, zeroblob(200),
                   x''
            FROM n"""
    )


def test_listing_keys_in_doubt_reads_no_completed_key(store):
    with store.driver() as driver:
        add_expired(store, 2000)
        driver(do="claim", key="doubtful")
        driver(do="abandon")
    # Damage in the middle of the completed keys fails any statement that scans them.
    [(page_size,)] = store.sql("PRAGMA page_size")
    content = Path(store.place).read_bytes()
    [(key,)] = store.sql("SELECT key FROM again_keys WHERE fence = 1000")
    with open(store.place, "r+b") as file:
        file.seek(content.index(key + bytes(32)) // page_size * page_size)
        file.write(b"\xff" * page_size)
    assert tool(store, "list").returncode != 0
    listed = tool(store, "list", "--in-doubt")
    assert listed.returncode == 0 and "doubtful" in listed.stdout


def test_counting_changes_on_an_attached_connection_changes_nothing(store):
    with store.driver("attach") as app:
        assert app(do="sql", sql="PRAGMA count_changes = ON").outcome == 0
        assert [app(do="run", verdict=OK).runs for _ in "ab"] == [1, 1]
        assert app(do="claim", key="other").outcome == ACQUIRED
        assert app(do="abandon").outcome == 0
        assert app(do="claim", key="other", slot=1).outcome == IN_DOUBT
        assert app(do="take_over", slot=1).outcome == 0
        assert all(app(do=stale).outcome < 0 for stale in ("renew", "complete", "release"))
        assert app(do="purge", rows=10).outcome == 0


def test_a_batch_that_fails_in_a_transaction_leaves_only_the_applications_work(store):
    with store.driver("attach") as app:
        store.load(
            """CREATE TABLE effects (n);
               CREATE TRIGGER refuse BEFORE UPDATE ON again_keys WHEN old.key = CAST('b' AS BLOB)
               BEGIN SELECT RAISE(ABORT, 'refused'); END"""
        )
        app(do="claim", key="a"), app(do="claim", key="b", slot=1)
        app(do="sql", sql="BEGIN; INSERT INTO effects VALUES (1)")
        assert app(do="batch", action=[COMPLETE] * 2, key=["a", "b"]).outcomes == [-EIO] * 2
        assert app(do="sql", sql="COMMIT").outcome == 0
    assert store.sql("SELECT state FROM again_keys") == [(0,), (0,)]
    assert store.sql("SELECT n FROM effects") == [(1,)]


@pytest.mark.parametrize("how, suffix", [("open", ""), ("open", "-wal"), ("attach", "")])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_store_whose_file_has_gone_stays_down(store, how, suffix, is_replaced):
    path = store.place + suffix
    with store.driver(how) as driver:
        assert driver(do="run", verdict=OK).outcome == ACQUIRED
        os.rename(path, "moved")
        if is_replaced:
            shutil.copyfile("moved", path)
        if is_replaced and suffix:  # this alone may take a moment to be noticed
            wait_until(lambda: driver(do="purge", rows=0).outcome == -EIO)
        for key in ("k", "new"):
            got = driver(do="run", key=key, verdict=OK)
            assert (got.outcome, got.runs) == (-EIO, 1) and "deleted or replaced" in got.error
        assert os.path.exists(path) == is_replaced
        os.rename("moved", path)
        assert driver(do="claim").outcome == -EIO


@pytest.mark.parametrize("room, size", [(MIB // 4, 2000), (MIB, 30_000), (6 * MIB, 100_000)])
def test_a_full_disk_recovers_once_its_keys_expire(store, room, size):
    def run(key):
        return driver(do="run", key=key, verdict=OK, size=size).outcome

    # Each result expires at once. A limit on the size of files stands in for the disk.
    with store.driver(retention_ms=1) as driver:
        resource.prlimit(driver.process.pid, resource.RLIMIT_FSIZE, (room, -1))
        failures = 0
        for key in range(2000):
            failures = 0 if run(key) == ACQUIRED else failures + 1
            if failures == 3:
                break
        assert failures == 3
        [(done,)] = store.sql("SELECT count(*) FROM again_keys WHERE state <> 0")
        time.sleep(0.002)
        assert driver(do="purge", rows=2000).outcome == done > 0
        assert [run(f"later {key}") for key in range(10)] == [ACQUIRED] * 10
    assert store.sql("PRAGMA integrity_check") == [("ok",)]


def test_the_file_has_space_for_every_page_that_is_still_in_the_log(store):
    with store.driver() as driver:
        driver(do="run", verdict=OK, size=100_000)
        [(needed,)] = store.sql(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        with open(store.place, "rb") as file:
            assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) >= needed


def test_the_log_stays_small_while_two_processes_purge(store):
    def purge(driver):
        largest = 0
        while driver(do="purge", rows=500).outcome > 0:
            largest = max(largest, os.path.getsize(store.place + "-wal"))
        return largest

    store.driver().__exit__()
    add_expired(store, 100_000)
    with store.driver(timeout_ms=60_000) as a, store.driver(timeout_ms=60_000) as b:
        with ThreadPoolExecutor(2) as pool:
            assert max(pool.map(purge, [a, b])) < 64 * MIB
    assert count(store) == 0


def test_a_backup_of_a_store_in_use_is_whole_and_private(store):
    with store.driver() as driver, closing(store.connect()) as writer:
        driver(do="run", verdict=OK, result="made")
        writer.executescript("BEGIN IMMEDIATE; DELETE FROM again_keys")
        assert tool(store, "backup", "file:copy", umask=0).returncode == 0
    assert [path.name for path in Path().glob("*copy*")] == ["file:copy"]
    assert os.stat("file:copy").st_mode & 0o777 == 0o600
    copy = SqliteStore(Path("file:copy").absolute())
    assert copy.sql("PRAGMA integrity_check") == [("ok",)]
    with copy.driver() as restored:
        assert restored(do="claim").result == "made"


def test_a_backup_that_fails_leaves_nothing_and_replaces_nothing(store):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB // 4, -1))

    store.driver().__exit__()
    add_expired(store, 5000)
    # Python ignores SIGXFSZ, and so then does the tool.
    failed = tool(store, "backup", "copy", preexec_fn=fill_disk, restore_signals=False)
    assert "cannot back up" in failed.stderr and not list(Path().glob("copy*"))
    Path("copy").write_text("precious")
    assert "exists" in tool(store, "backup", "copy").stderr
    assert Path("copy").read_text() == "precious"


def test_the_space_of_dropped_results_is_used_again(store):
    def fill(prefix):
        keys = [f"{prefix}{n}" for n in range(250)]
        assert driver(do="batch", action=[CLAIM] * 250, key=keys).outcome == 0
        assert driver(do="batch", action=[COMPLETE] * 250, size=3000).outcome == 0
        return store.sql("PRAGMA page_count")[0][0]

    with store.driver() as driver:
        first = fill("a")
        store.pass_time(86400)
        assert driver(do="purge", rows=999).outcome == 250
        assert fill("b") < 1.25 * first and count(store) == 500


@pytest.mark.parametrize("how", ["open", "attach"])
def test_memory_that_runs_out_at_any_point_loses_no_result_and_leaves_no_lock(store, how):
    with store.driver(how) as driver, store.driver(timeout_ms=200) as other:
        outcomes = []
        while ACQUIRED not in outcomes:
            key = len(outcomes)
            assert key < 2000
            outcomes.append(driver(do="run", key=key, verdict=OK, memory_for=key).outcome)
            after = driver(do="run", key=f"after {key}", verdict=OK)
            if how == "attach" and "was rolled back" in after.error:  # the application is told once
                after = driver(do="run", key=f"after {key}", verdict=OK)
            assert after.outcome == ACQUIRED
            assert other(do="claim", key=f"after {key}").outcome == REPLAY
        assert -ENOMEM in outcomes and other(do="claim", key=key).outcome == REPLAY


def race_a_checkpoint(store, checkpointer, order, write):
    """Has `write` start the log afresh just as the order's checkpoint begins, if it can."""
    with closing(store.connect()) as bulk:
        bulk.executescript("PRAGMA wal_autocheckpoint = 0; CREATE TABLE bulk (b)")
        bulk.execute(f"INSERT INTO bulk VALUES (zeroblob({16 * MIB}))")
        assert checkpointer(pauses=1, **order).paused == "before"
        bulk.executescript("INSERT INTO bulk VALUES (1); PRAGMA wal_checkpoint")
        assert checkpointer().paused == "during"
        acknowledged = write("raced")
        assert checkpointer().outcome >= 0
        for key in range(20):
            acknowledged += write(key)
        # The next checkpoint would skip as many pages as the log had before.
        bulk.execute(f"INSERT INTO bulk VALUES (zeroblob({17 * MIB}))")
        bulk.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
    assert store.sql("PRAGMA integrity_check") == [("ok",)]
    assert len(acknowledged) >= 20
    with store.driver() as reader:
        assert {reader(do="claim", key=key).outcome for key in acknowledged} == {REPLAY}


@pytest.mark.parametrize(
    "checkpoints, writes, order",
    [
        ("open", "open", {"do": "claim"}),
        ("open", "attach", {"do": "claim"}),
        ("attach", "attach", {"do": "claim"}),
        ("attach", "open", {"do": "sql", "sql": "BEGIN IMMEDIATE; COMMIT; PRAGMA wal_checkpoint"}),
    ],
)
def test_a_commit_that_races_a_checkpoint_is_not_lost(store, checkpoints, writes, order):
    def write(key):
        outcome = writer(do="run", key=key, verdict=OK).outcome
        assert outcome in (ACQUIRED, -EAGAIN)
        return [key] if outcome == ACQUIRED else []

    store.driver().__exit__()
    with store.driver(checkpoints) as checkpointer, store.driver(writes, timeout_ms=50) as writer:
        if writes == "attach":
            writer(do="sql", sql="PRAGMA busy_timeout = 50")
        race_a_checkpoint(store, checkpointer, order, write)


def test_an_application_that_makes_its_own_checkpoints_still_does(store):
    store.driver().__exit__()
    with store.driver("attach") as app:
        app(do="sql", sql="PRAGMA wal_autocheckpoint = 0; CREATE TABLE bulk (b)")
        app(do="sql", sql=f"INSERT INTO bulk VALUES (zeroblob({5 * MIB}))")
        assert os.path.getsize(store.place) < MIB


@pytest.mark.parametrize("locking", ["NORMAL", "EXCLUSIVE"])
def test_an_attached_connection_keeps_its_automatic_checkpoints(store, locking):
    with store.driver("attach") as app:
        app(do="sql", sql=f"PRAGMA locking_mode = {locking}; PRAGMA journal_mode = WAL")
        app(do="sql", sql=f"CREATE TABLE bulk AS SELECT zeroblob({5 * MIB})")
        assert os.path.getsize(store.place) > 5 * MIB


def modes():
    return [path.stat().st_mode & 0o777 for path in Path().glob("keys.db*")]


@pytest.mark.parametrize("before, after", [(0o644, 0o600), (0o666, 0o660), (0o640, 0o640)])
def test_opening_a_store_shuts_other_users_out(store, before, after):
    with store.driver():
        for path in Path().iterdir():
            path.chmod(before)
        with store.driver():
            assert modes() == [after] * 3


def test_an_empty_file_that_all_can_read_becomes_a_private_store(store):
    Path(store.place).touch(), Path(store.place).chmod(0o644)
    with store.driver() as driver:
        assert (driver(do="warning").warning, modes()) == ("", [0o600] * 3)


@pytest.mark.parametrize("how, flags", [("attach", 0), ("open", NO_CREATE)])
def test_an_applications_file_keeps_its_mode_and_draws_a_warning(store, how, flags):
    store.driver().__exit__()
    os.chmod(store.place, 0o644)
    with store.driver(how, flags=flags) as driver:
        assert "chmod" in driver(do="warning").warning and set(modes()) == {0o644}


def elsewhere(store, sql):
    with store.driver("attach") as other:
        assert other(do="sql", sql=sql).outcome == 0


@pytest.mark.parametrize("how", ["open", "attach", "attach without a log", "transaction"])
@pytest.mark.parametrize("source", ["backup", "plain copy", "another store", "nothing"])
def test_a_store_that_is_overwritten_in_place_stays_down(store, how, source):
    def run(key):
        if how == "transaction":
            driver(do="sql", sql="BEGIN")
        got = driver(do="run", key=key, verdict=OK)
        if how == "transaction":
            driver(do="sql", sql="COMMIT" if got.outcome > 0 else "ROLLBACK")
        return got

    if how != "attach without a log":
        store.driver().__exit__()
    with store.driver("open" if how == "open" else "attach") as driver:
        run("early"), elsewhere(store, "PRAGMA wal_checkpoint")
        if source == "backup":
            assert tool(store, "backup", "copy").returncode == 0
        elif source == "another store":
            SqliteStore("copy").driver().__exit__()
        else:
            Path("copy").write_bytes(Path(store.place).read_bytes() if "copy" in source else b"")
        began, keys = time.monotonic(), 0
        while keys < 2 or time.monotonic() < began + 0.02:  # a busy store marks its file each 10 ms
            keys += 1
            assert run(keys).outcome == ACQUIRED
        run("last"), elsewhere(store, "PRAGMA wal_checkpoint(TRUNCATE)")
        runs = run("last").runs
        subprocess.run(["cp", "copy", store.place], check=True)
        for key in (1, "new"):
            got = run(key)
            assert got.outcome < 0 and got.runs == runs
        assert source == "nothing" or (got.outcome == -EIO and "replaced" in got.error)
    if how == "open" and source != "nothing":
        assert Path(store.place).read_bytes() == Path("copy").read_bytes()


def test_a_backup_that_is_restored_over_a_store_in_use_is_noticed_and_left_whole(store):
    with store.driver() as driver:
        assert tool(store, "backup", "copy").returncode == 0
        driver(do="run", verdict=OK)
        subprocess.run(["cp", "copy", store.place], check=True)
        assert driver(do="run", verdict=OK).outcome == -EIO
    assert Path(store.place).read_bytes() == Path("copy").read_bytes()


@pytest.mark.parametrize("how", ["open", "attach"])
def test_upkeep_by_other_programs_is_not_taken_for_an_overwrite(store, how):
    store.load("CREATE TABLE first AS SELECT zeroblob(99999)")
    with store.driver(how) as driver:
        upkeep = ["DROP TABLE first", "VACUUM", "DELETE FROM again_keys", "VACUUM"]
        for key, sql in enumerate(upkeep):
            for step in (sql, "PRAGMA wal_checkpoint(TRUNCATE)"):
                elsewhere(store, step), os.utime(store.place)
                assert driver(do="run", key=f"{key}{step}", verdict=OK).outcome == ACQUIRED
