"""libagain-keys: one suite for both backends, and then what is particular to each."""
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from errno import EAGAIN, ECANCELED, ECONNRESET, EINVAL, EIO, ENODATA, ENOENT, EPROTO, ESTALE
from pathlib import Path

import pytest
from stores import ACQUIRED, BUSY, IN_DOUBT, MISMATCH, REPLAY
from support import BUILD, ROOT, Driver, output_of, run, wait_until

OK, TRANSIENT, UNSURE, PERMANENT = range(1, 5)
CLAIM, COMPLETE, COMPLETE_WITHOUT_RESULT, RELEASE = range(1, 5)
DAY = 86400


@pytest.fixture
def a(store):
    with store.driver() as driver:
        yield driver


@pytest.fixture
def b(store):
    with store.driver() as driver:
        yield driver


@pytest.fixture
def app(store):
    with store.driver("attach") as driver:
        store.sql("CREATE TABLE effects (n int)")
        yield driver


def try_open(place, **settings):
    with Driver("keys_driver") as driver:
        return driver(do="open", place=place, **settings)


def test_a_key_runs_once_and_is_replayed_after_reopening(store, a):
    assert a(do="claim").outcome == ACQUIRED
    assert a(do="claim", slot=1).outcome == BUSY
    assert a(do="claim", slot=1, request="amount=99").outcome == MISMATCH
    assert a(do="complete", code=201, result="made").outcome == 0
    with store.driver() as reopened:
        other = reopened(do="claim", request="amount=99")
        assert (other.outcome, other.kept) == (MISMATCH, -EINVAL)
        got = reopened(do="claim")
    assert (got.outcome, got.code, got.result) == (REPLAY, 201, "made")


def test_scopes_and_keys_are_exact_bytes(a):
    odd = "'; DROP TABLE again_keys; --\n\udcff"
    pairs = [
        ("s", "k"),
        ("t", "k"),
        ("s", "K"),
        ("s", "k "),
        ("ab", "c"),
        ("a", "bc"),
        (odd, odd),
        ("x" * 255, "y" * 255),
    ]
    for expected in (ACQUIRED, BUSY):
        assert {a(do="claim", scope=scope, key=key).outcome for scope, key in pairs} == {expected}
    for bad in ({"scope": ""}, {"scope": []}, {"key": ""}, {"key": "x" * 256}):
        got = a(do="claim", **bad)
        assert got.outcome == -EINVAL and "1 to 255" in got.error


@pytest.mark.parametrize("size", [0, 256, 1 << 20, (1 << 20) + 1])
def test_any_result_comes_back_whole_or_not_at_all(a, size):
    a(do="claim")
    assert a(do="complete", code=2**32 - 7, size=size).outcome == 0
    got = a(do="claim")
    assert (got.outcome, got.code, got.kept) == (REPLAY, -7, -ENODATA if size > 1 << 20 else 0)
    assert got.kept or got.result.encode("latin-1") == bytes(range(256)) * (size // 256)


def test_a_lapsed_lease_is_in_doubt_and_a_late_completion_counts(store, a, b):
    a(do="claim")
    store.pass_time(29)
    assert (a(do="renew").outcome, b(do="claim").outcome) == (0, BUSY)
    store.pass_time(25)
    assert b(do="claim").outcome == BUSY
    store.pass_time(9 * DAY)
    assert (b(do="purge", rows=9).outcome, b(do="claim").outcome) == (0, IN_DOUBT)
    assert a(do="complete", result="late").outcome == 0
    assert (b(do="take_over").outcome, b(do="claim").result) == (-ESTALE, "late")


def test_a_renewal_beats_a_take_over(a, b):
    a(do="claim"), a(do="abandon")
    assert b(do="claim").outcome == IN_DOUBT
    assert (a(do="renew").outcome, b(do="take_over").outcome) == (0, -ESTALE)


@pytest.mark.parametrize("action", ["complete", "release", "renew", "abandon"])
def test_a_take_over_fences_the_old_holder_out(a, b, action):
    first = a(do="claim").fence
    a(do="abandon"), b(do="claim")
    assert b(do=action).outcome == -EINVAL
    assert b(do="take_over").fence > first
    assert a(do=action, result="A").outcome == -ESTALE
    assert b(do="complete", result="B").outcome == 0
    assert (a(do=action, result="A").outcome, b(do=action).outcome) == (-ESTALE, -EINVAL)
    assert a(do="claim").result == "B"


def test_a_fence_is_never_reused(store, a):
    fences = [a(do="claim").fence]
    a(do="release")
    fences.append(a(do="claim").fence)
    a(do="complete"), store.pass_time(30 * DAY), a(do="purge", rows=9)
    fences.append(a(do="claim").fence)
    assert fences[0] < fences[1] < fences[2]


def test_the_writers_retention_counts_whether_swept_or_not(store, a):
    with store.driver(retention_ms=60_000) as brief:
        for key in "abcd":
            brief(do="run", key=key, verdict=OK)
        a(do="run", verdict=OK), store.pass_time(61)
        assert brief(do="claim").outcome == REPLAY
    assert a(do="claim", key="a", request="another").outcome == ACQUIRED
    assert [a(do="purge", rows=2).outcome for _ in range(3)] == [2, 1, 0]


@pytest.mark.parametrize(
    "verdict, first, second, runs",
    [
        (OK, ACQUIRED, REPLAY, 1),
        (PERMANENT, ACQUIRED, REPLAY, 1),
        (TRANSIENT, -ECANCELED, ACQUIRED, 2),
        (UNSURE, IN_DOUBT, IN_DOUBT, 1),
        (0, IN_DOUBT, IN_DOUBT, 1),
    ],
)
def test_the_one_call_form(a, verdict, first, second, runs):
    one, two = a(do="run", verdict=verdict, result="x"), a(do="run", verdict=OK, result="y")
    assert (one.outcome, two.outcome, two.runs) == (first, second, runs)
    assert second != REPLAY or one.result == two.result == "x"


def test_a_bad_item_does_not_fail_its_batch(a, b):
    got = a(do="batch", action=[CLAIM] * 5 + [99], key=["z", "", "y", "z", "x"])
    assert (got.outcome, got.outcomes) == (
        -EINVAL,
        [ACQUIRED, -EINVAL, ACQUIRED, BUSY, ACQUIRED, -EINVAL],
    )
    a(do="abandon", slot=2), b(do="claim", key="y"), b(do="take_over")
    got = a(
        do="batch",
        action=[COMPLETE, CLAIM, COMPLETE, RELEASE, COMPLETE_WITHOUT_RESULT],
        key=["", "z"],
        result="done",
    )
    assert got.outcomes == [0, REPLAY, -ESTALE, -EINVAL, 0]
    assert (b(do="claim", key="z").result, b(do="claim", key="x").kept) == ("done", -ENODATA)


def test_key_and_work_commit_or_vanish_together(store, app):
    for ending, expected in [("ROLLBACK", ACQUIRED), ("COMMIT", ACQUIRED), ("COMMIT", REPLAY)]:
        app(do="sql", sql="BEGIN")
        assert app(do="run", verdict=OK, sql="INSERT INTO effects VALUES (1)").outcome == expected
        assert app(do="sql", sql=ending).outcome == 0
    assert store.sql("SELECT count(*) FROM effects") == [(1,)]


def test_each_mode_insists_on_its_own_setting(app):
    assert app(do="claim_in_transaction").outcome == -EINVAL
    got = app(do="run_in_transaction", verdict=OK)
    assert (got.outcome, got.runs) == (-EINVAL, 0) and "no transaction is open" in got.error
    app(do="sql", sql="BEGIN")
    assert app(do="claim").outcome == -EINVAL
    assert app(do="run_in_transaction", verdict=OK).outcome == ACQUIRED


def test_work_that_fails_for_good_is_undone_and_its_answer_is_recorded(store, app):
    store.sql("CREATE UNIQUE INDEX once ON effects (n)")
    app(do="sql", sql="BEGIN"), app(do="sql", sql="INSERT INTO effects VALUES (1)")
    work = [f"INSERT INTO effects VALUES ({n})" for n in (2, 1)]
    assert app(do="run", verdict=PERMANENT, sql=work, code=409, result="taken").outcome == ACQUIRED
    assert app(do="sql", sql="COMMIT").outcome == 0
    got = app(do="claim")
    assert (got.outcome, got.code, got.result) == (REPLAY, 409, "taken")
    assert store.sql("SELECT n FROM effects") == [(1,)]


@pytest.mark.parametrize("verdict", [TRANSIENT, UNSURE])
def test_work_without_an_answer_leaves_nothing_even_if_its_transaction_commits(store, app, verdict):
    app(do="sql", sql="BEGIN")
    got = app(do="run", verdict=verdict, sql="INSERT INTO effects VALUES (1)")
    app(do="sql", sql="COMMIT")
    assert (got.outcome, store.sql("SELECT n FROM effects")) == (-ECANCELED, [])


def test_a_key_without_a_request_is_refused_and_an_empty_request_is_one(a):
    for action in ("claim", "run", "batch"):
        got = a(do=action, action=CLAIM, request=[], verdict=OK)
        assert (got.outcome, got.runs) == (-EINVAL, 0) and "no request" in got.error
    assert [a(do="claim", request=request).outcome for request in ("", "x")] == [ACQUIRED, MISMATCH]


@pytest.mark.parametrize("how", ["open", "attach"])
def test_creating_a_store_prints_nothing(store, how, capfd):
    with store.driver(how) as driver:
        assert driver(do="run", verdict=OK).outcome == ACQUIRED
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_key_outlives_its_result(store, a, is_purged):
    a(do="run", verdict=OK, code=201, result="made"), store.pass_time(DAY)
    if is_purged:
        assert [a(do="purge", rows=9).outcome for _ in "ab"] == [1, 0]
        assert store.sql("SELECT length(result) FROM again_keys") == [(0,)]
    store.pass_time(29 * DAY - 60)
    got = a(do="run", verdict=OK)
    assert (got.outcome, got.code, got.kept, got.runs) == (REPLAY, 201, -ENODATA, 1)
    assert a(do="claim", request="other").outcome == MISMATCH
    assert [one["size"] for one in a(do="list").listed] == [-1]
    store.pass_time(60)
    assert a(do="list").listed == []
    assert not is_purged or a(do="purge", rows=9).outcome == 1
    assert a(do="claim", request="other").outcome == ACQUIRED


def test_one_purge_drops_results_and_deletes_keys_up_to_its_limit(store, a):
    with store.driver(retention_ms=60_000) as brief:
        for key in range(6):
            (a if key % 2 else brief)(do="run", key=key, verdict=OK, result="made")
    store.pass_time(DAY)
    assert [a(do="purge", rows=4).outcome for _ in range(3)] == [4, 2, 0]
    assert store.sql("SELECT length(result) FROM again_keys") == [(0,)] * 3


def test_keys_are_kept_at_least_as_long_as_results(store):
    assert try_open(store.place, retention_ms=2000, keep_keys_ms=1000).outcome == -EINVAL
    with store.driver(keep_keys_ms=60_000) as driver:
        driver(do="run", verdict=OK), store.pass_time(61)
        assert driver(do="claim").outcome == ACQUIRED


def test_a_claim_that_was_not_completed_cannot_pass_for_done(store, app, a):
    app(do="sql", sql="BEGIN"), app(do="claim_in_transaction"), app(do="sql", sql="COMMIT")
    assert a(do="claim").outcome == BUSY
    store.pass_time(31)
    assert a(do="claim").outcome == IN_DOUBT


def test_a_claim_that_was_rolled_back_cannot_touch_its_successor(app, a):
    app(do="sql", sql="BEGIN"), app(do="claim_in_transaction"), app(do="sql", sql="ROLLBACK")
    assert (a(do="claim").outcome, app(do="complete").outcome) == (ACQUIRED, -ESTALE)


def test_a_duplicate_of_an_open_transaction_waits_or_is_told_to_come_back(store, app, a):
    with store.driver(timeout_ms=200) as hasty, ThreadPoolExecutor() as pool:
        app(do="sql", sql="BEGIN"), app(do="run", verdict=OK, result="first")
        patient = pool.submit(a, do="run", verdict=OK)
        got = hasty(do="run", verdict=OK)
        assert (got.outcome, got.runs) == (-EAGAIN, 0) and "lock" in got.error
        app(do="sql", sql="COMMIT")
        assert (patient.result().result, patient.result().runs) == ("first", 0)


def test_many_processes_create_one_store_and_run_one_key_once(store):
    def race(_):
        with store.driver() as driver:
            return [driver(do="run", verdict=OK) for _ in range(8)][-1].runs

    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(race, range(12))) == 1


def test_a_version_1_store_opens_whole(store):
    store.load((ROOT / f"tests/compat/fixtures/keys-v1.{store.kind}.sql").read_text())
    with store.driver() as driver:
        done = driver(do="claim", key="done")
        assert (done.outcome, done.code, done.result) == (REPLAY, 201, "\0\1\2")
        assert driver(do="claim", key="done", request="other").outcome == MISMATCH
        assert driver(do="claim", key="too-big").kept == -ENODATA
        assert driver(do="claim", key="doubt").outcome == IN_DOUBT
        assert driver(do="claim", key="new").fence > 4


def test_a_newer_store_is_refused_untouched(store):
    store.load("CREATE TABLE again_store (version int); INSERT INTO again_store VALUES (3)")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    got = try_open(store.place)
    assert got.outcome == -EPROTO and "version 3" in got.error
    assert files == {path: path.read_bytes() for path in Path().iterdir()}
    assert store.sql("SELECT version FROM again_store") == [(3,)]


def test_no_create_creates_nothing(store):
    assert (try_open(store.place, flags=1).outcome, os.listdir()) == (-ENOENT, [])
    store.sql("CREATE TABLE mine (n int)")
    assert try_open(store.place, flags=1).outcome == -ENOENT
    assert try_open(store.place, flags=2).outcome == -EINVAL


def test_a_damaged_record_runs_nothing(store, a):
    a(do="claim"), store.sql("UPDATE again_keys SET state = 9")
    got = a(do="run", verdict=OK)
    assert (got.outcome, got.runs) == (-EIO, 0)


def test_sqlite_is_private_and_leaves_the_application_its_own(sqlite_store):
    with sqlite_store.driver() as driver:
        driver(do="claim")
        assert {path.stat().st_mode & 0o777 for path in Path().iterdir()} == {0o600}
    assert sqlite_store.sql("SELECT * FROM pragma_journal_mode, pragma_user_version") == [
        ("wal", 0)
    ]
    assert all(
        name.startswith("again_") for name, in sqlite_store.sql("SELECT name FROM sqlite_master")
    )


def test_sqlite_refuses_a_foreign_file():
    Path("notes").write_text("not a database, " * 99)
    got = try_open("notes")
    assert got.outcome == -EIO and "not a database" in got.error
    assert Path("notes").read_text() == "not a database, " * 99


def test_sqlite_on_a_full_disk_runs_nothing_and_recovers(sqlite_store):
    with sqlite_store.driver() as driver:
        driver(do="claim", key="early", slot=1)
        resource.prlimit(driver.process.pid, resource.RLIMIT_FSIZE, (4096, -1))
        got = driver(do="run", verdict=OK)
        assert (got.outcome, got.runs, driver(do="complete", slot=1).outcome) == (-EIO, 0, -EIO)
        resource.prlimit(driver.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        assert (driver(do="claim").outcome, driver(do="complete", slot=1).outcome) == (ACQUIRED, 0)


def test_postgres_going_down_runs_nothing_and_coming_back_heals(postgres_store):
    with postgres_store.driver() as driver, postgres_store.driver() as idle:
        driver(do="claim", key="early", slot=1)
        postgres_store.server.stop()
        got = driver(do="run", verdict=OK)
        postgres_store.server.start()
        assert (got.outcome, got.runs) == (-EIO, 0) and "refused" in got.error
        assert (driver(do="complete", slot=1).outcome, idle(do="claim").outcome) == (0, ACQUIRED)


def test_postgres_that_hangs_times_out_and_a_lost_commit_can_be_repeated(postgres_store):
    with postgres_store.driver(timeout_ms=300) as driver:
        driver(do="claim")
        ((backend,),) = postgres_store.sql(
            "SELECT pid FROM pg_stat_activity WHERE application_name = 'again'"
            " AND datname = current_database()"
        )
        os.kill(backend, signal.SIGSTOP)
        got = driver(do="complete", result="first")
        os.kill(backend, signal.SIGCONT)
        assert got.outcome == -ECONNRESET and "may have been committed" in got.error
        wait_until(lambda: postgres_store.sql("SELECT state FROM again_keys") == [(1,)])
        assert (driver(do="complete", result="second").outcome, driver(do="claim").result) == (
            0,
            "first",
        )


def test_postgres_spares_a_batch_from_one_locked_key(postgres_store):
    with postgres_store.driver("attach") as app, postgres_store.driver(timeout_ms=300) as driver:
        app(do="sql", sql="BEGIN; SET lock_timeout = '77s'"), app(do="claim_in_transaction")
        assert (
            app(do="sql", sql="SELECT 1 / (current_setting('lock_timeout') = '77s')::int").outcome
            == 0
        )
        assert driver(do="batch", action=[CLAIM] * 3, key=["a", "k", "z"]).outcomes == [
            ACQUIRED,
            -EAGAIN,
            ACQUIRED,
        ]


def test_postgres_reports_a_commit_that_fails(postgres_store):
    with postgres_store.driver() as driver, closing(postgres_store.connect()) as connection:
        connection.cursor().execute(
            """CREATE TABLE allowed (key bytea PRIMARY KEY); INSERT INTO allowed VALUES ('a');
               ALTER TABLE again_keys ADD FOREIGN KEY (key) REFERENCES allowed INITIALLY DEFERRED"""
        )
        assert [driver(do="claim", key=key).outcome for key in "aba"] == [ACQUIRED, -EIO, BUSY]


@pytest.mark.parametrize(
    "password", ["hunter2", "hunter2%zz", "hunter2/x", "x@hunter2", "x/hunter2"]
)
def test_postgres_errors_never_show_the_password(postgres, password):
    got = try_open(postgres.uri("missing").replace("@", f":{password}@"))
    assert got.outcome < 0 and got.error and "hunter2" not in got.error


def test_the_order_example_makes_one_order_for_each_key(postgres_store):
    postgres_store.sql("CREATE TABLE orders (number int, customer text, item text)")
    orders = [BUILD / "examples/orders", postgres_store.place, "ada"]
    with ThreadPoolExecutor(8) as pool:
        receipts = list(
            pool.map(lambda n: output_of(*orders, n // 3, "book").split()[1], range(30))
        )
    assert receipts[::3] == receipts[1::3] == receipts[2::3]
    assert postgres_store.sql("SELECT count(*), max(number) FROM orders") == [(10, 10)]
    assert "another item" in run(*orders, 0, "pen").stderr


def test_unsure_work_can_be_taken_over_at_once(a):
    assert a(do="run", verdict=UNSURE).outcome == IN_DOUBT
    assert a(do="take_over").outcome == 0


def test_work_whose_key_changed_hands_has_no_result_to_give(app):
    got = app(do="run", verdict=OK, result="mine", sql="UPDATE again_keys SET fence = fence + 100")
    assert (got.outcome, got.result) == (-ESTALE, "")
