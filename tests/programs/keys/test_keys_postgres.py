"""Keys on PostgreSQL as it is deployed: migration, failover, poolers, roles, and large batches."""
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import copy
from errno import EAGAIN, ECONNRESET, EIO, EPROTO, ESTALE

import psycopg2
import pytest
from old_stores import RELEASES, restore, rows_of, version_of
from servers import Postgres, pgbouncer
from stores import ACQUIRED, BUSY, REPLAY, PostgresStore
from support import BUILD, Driver, output_of, run, wait_until

CLAIM, COMPLETE = 1, 2
KEYS = [f"key-{n:02}" for n in range(16)]  # enough to be sent as arrays
TOOL = BUILD / "bin/again-keys"
LOCK_A_KEY = """INSERT INTO again_keys (fence, scope, key, fingerprint, claimed, expires)
                VALUES (nextval('again_fences'), 's', 'locked', '', 0, 0)"""


@pytest.fixture
def store(postgres_store):
    return postgres_store


@pytest.fixture(params=RELEASES)
def old_store(store, request):
    return restore(store, request.param, "keys")


def reached_at(store, place):
    other = copy(store)
    other.place = place
    return other


def new_role(store):
    role = "role_" + uuid.uuid4().hex
    store.sql(f"CREATE ROLE {role} LOGIN")
    return role, reached_at(store, store.place.replace("again@", f"{role}@"))


def create(store):
    """Opens and checks the store."""
    return run(TOOL, "--store", store.place, "create")


def attempt_to(how, store, **settings):
    with Driver("keys_driver") as driver:
        return driver(do=how, place=store.place, **settings)


def is_waited_for(store, table):
    return store.sql(f"SELECT 1 FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted")


def open_transaction(store, sql):
    connection = psycopg2.connect(store.place)
    connection.cursor().execute(sql)
    return closing(connection)


def require_of_each_write(store, condition):
    """The condition is tested as the transaction commits."""
    store.sql(
        f"""CREATE FUNCTION test() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN ASSERT {condition}; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER test AFTER INSERT OR UPDATE ON again_keys
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION test()"""
    )


def batch(driver, action, keys=KEYS, **order):
    return driver(do="batch", action=[action] * len(keys), key=keys, **order).outcomes


# ---- Migration. test_keys_migration.py has what holds for both databases. ----


def delay_last_step(store, seconds):
    store.sql(
        f"""CREATE FUNCTION crawl() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END $$;
            CREATE TRIGGER crawl AFTER UPDATE ON again_store EXECUTE FUNCTION crawl()"""
    )


def test_pending_keys_are_listed_from_their_index(old_store):
    old_store.sql(
        """INSERT INTO again_keys SELECT n, 'bulk', int4send(n), '', 0, 4e15, 1, 0,
           repeat('x', 500)::bytea FROM generate_series(1, 20000) n"""
    )
    output_of(TOOL, "--store", old_store.place, "list", "--in-doubt")
    scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'again_keys_pending'"
    wait_until(lambda: old_store.sql(scans) != [(0,)])


@pytest.mark.parametrize("how", ["open", "attach"])
@pytest.mark.parametrize("rights", ["SELECT", "ALL"])
def test_a_role_that_may_not_migrate_is_told_the_command_that_mends_it(old_store, how, rights):
    role, theirs = new_role(old_store)
    old_store.sql(f"GRANT {rights} ON again_store, again_keys, again_fences TO {role}")
    refused = attempt_to(how, theirs)
    assert refused.outcome == -EPROTO and refused.error.endswith("run: again-keys create")
    assert create(old_store).returncode == 0 and attempt_to(how, theirs).outcome == 0


@pytest.mark.parametrize("how, table", [("open", "again_keys"), ("attach", "again_store")])
def test_a_migration_that_waits_for_a_long_transaction_lets_others_pass(old_store, how, table):
    with ThreadPoolExecutor(1) as pool:
        with open_transaction(old_store, f"SELECT FROM {table}"):
            patient = pool.submit(attempt_to, how, old_store, timeout_ms=30000)
            wait_until(lambda: is_waited_for(old_store, table))
            old_store.sql("SET lock_timeout = '3s'; UPDATE again_keys SET code = code")
            impatient = attempt_to(how, old_store, timeout_ms=500)
            assert impatient.outcome == -EAGAIN and "another transaction" in impatient.error
        assert patient.result().outcome == 0 and version_of(old_store) == 2


def test_a_migration_outlasts_the_timeouts_and_leaves_an_applications_settings(old_store):
    name = old_store.place.rsplit("/", 1)[1]
    delay_last_step(old_store, 1.6)
    old_store.sql(f"ALTER DATABASE {name} SET statement_timeout = '1s'")
    unchanged = """DO $$ BEGIN ASSERT current_setting('statement_timeout') = '1s'
        AND current_setting('lock_timeout') = '0'
        AND current_setting('client_min_messages') = 'notice'; END $$"""
    with old_store.driver("attach", timeout_ms=1000) as app:
        assert app(do="sql", sql=unchanged).outcome == 0


def test_a_server_that_crashes_at_the_end_of_a_migration_loses_nothing():
    with Postgres() as server, ThreadPoolExecutor(1) as pool:
        store = restore(PostgresStore(server), "0.2", "replies")
        before = rows_of(store)
        delay_last_step(store, 60)
        opening = pool.submit(attempt_to, "open", store)
        wait_until(lambda: store.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        server.stop()
        assert opening.result().outcome == -EIO
        server.start()
        store.sql("DROP TRIGGER crawl ON again_store")
        assert version_of(store) == 1 and create(store).returncode == 0
        assert rows_of(store) == before


# ---- A store that is replaced ----


def test_a_database_that_is_made_anew_is_down_until_the_old_one_is_back(store):
    name = store.place.rsplit("/", 1)[1]
    admin = reached_at(store, store.server.uri())

    def disconnect():
        backends = f"FROM pg_stat_activity WHERE datname = '{name}'"
        wait_until(lambda: not admin.sql(f"SELECT pg_terminate_backend(pid) {backends}"))

    def is_down(driver):
        answer = driver(do="claim")
        return answer.outcome == -EIO and "dropped or replaced" in answer.error

    with store.driver() as driver:
        assert driver(do="run", verdict=1, result="done").outcome == ACQUIRED
        disconnect()
        admin.sql(f"ALTER DATABASE {name} RENAME TO old_{name}")
        admin.sql(f"CREATE DATABASE {name}")
        assert is_down(driver)
        assert create(store).returncode == 0
        assert is_down(driver) and rows_of(store) == []

        disconnect()
        admin.sql(f"DROP DATABASE {name}")
        admin.sql(f"ALTER DATABASE old_{name} RENAME TO {name}")
        assert driver(do="claim").result == "done"


# ---- Failover ----


def test_after_a_failover_the_new_primary_is_found():
    with Postgres() as first:
        store = PostgresStore(first)
        create(store)
        with Postgres(primary=first) as second, ExitStack() as drivers:
            hosts = f"127.0.0.1:{first.port},127.0.0.1:{second.port}"
            both = reached_at(store, store.place.replace(f"127.0.0.1:{first.port}", hosts))
            standby = reached_at(store, store.place.replace(f":{first.port}", f":{second.port}"))
            early, late = (drivers.enter_context(both.driver()) for _ in range(2))
            assert early(do="claim").outcome == ACQUIRED
            wait_until(lambda: standby.sql("SELECT 1 FROM again_keys"))

            first.demote()
            refused = early(do="complete")
            assert refused.outcome == -EIO and "read-only" in refused.error
            assert "k" in output_of(TOOL, "--store", both.place, "list").split()
            stranded = drivers.enter_context(both.driver())

            second.promote()
            assert stranded(do="claim").outcome == BUSY
            assert early(do="complete", result="done").outcome == 0
            assert late(do="claim").result == "done"


@pytest.mark.parametrize("is_pooled", [False, True], ids=["direct", "pooled"])
def test_without_its_synchronous_standby_one_backend_is_left_and_nothing_is_acknowledged(
    is_pooled, tmp_path
):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Postgres() as first, ExitStack() as running:
        store = PostgresStore(first)
        create(store)
        second = running.enter_context(Postgres(primary=first))
        first.require_standby()
        port = running.enter_context(pgbouncer(tmp_path, first)) if is_pooled else first.port
        ours = reached_at(store, store.place.replace(f":{first.port}", f":{port}"))
        standby = reached_at(store, store.place.replace(f":{first.port}", f":{second.port}"))
        wait_until(lambda: store.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        driver = running.enter_context(ours.driver(timeout_ms=1000))

        second.stop()
        try:
            assert driver(do="claim", token=7).outcome == -ECONNRESET
            with ours.driver(timeout_ms=1000) as newcomer:
                for one, key in (driver, "k"), (driver, "other"), (newcomer, "third"):
                    refused = one(do="claim", key=key, token=7)
                    assert refused.outcome == -EIO and "synchronous standby" in refused.error
            assert len(store.sql(waiting)) == 1 and rows_of(store) == []
            assert driver(do="list").outcome == 0
        finally:
            second.start()
        wait_until(lambda: driver(do="claim", token=7).outcome == ACQUIRED)
        wait_until(lambda: rows_of(standby) == rows_of(store))


# ---- PgBouncer ----


@pytest.fixture
def pooled(store, tmp_path):
    """Its pool has several sessions, whose defaults are of no use to a key store."""
    name = store.place.rsplit("/", 1)[1]
    store.sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    store.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    with pgbouncer(tmp_path, store.server) as port:
        through = reached_at(store, store.place.replace(f":{store.server.port}", f":{port}"))
        with ExitStack() as held:
            connections = [held.enter_context(open_transaction(through, "SELECT")) for _ in "abc"]
            for connection in connections:
                connection.commit()
        yield through


def test_through_pgbouncer_every_write_is_durable_and_no_setting_is_left(pooled):
    with pooled.driver() as a, pooled.driver() as b:
        require_of_each_write(
            pooled,
            "current_setting('synchronous_commit') = 'on'"
            " AND current_setting('transaction_isolation') = 'read committed'",
        )
        for key in "abcd":
            assert [one(do="claim", key=key).outcome for one in (a, b)] == [ACQUIRED, BUSY]
            assert a(do="complete", result=key).outcome == 0
            assert b(do="claim", key=key).result == key
        assert (batch(a, CLAIM), batch(a, COMPLETE)) == ([ACQUIRED] * 16, [0] * 16)
    left = """SELECT pg_backend_pid(), current_setting('synchronous_commit'),
              current_setting('transaction_isolation'), current_setting('lock_timeout'),
              (SELECT count(*) FROM pg_prepared_statements)"""
    sessions = [pooled.sql(left)[0] for _ in range(6)]
    assert len({session[0] for session in sessions}) > 1
    assert {session[1:] for session in sessions} == {("off", "serializable", "0", 0)}


def test_through_pgbouncer_a_locked_key_times_out_cleanly(pooled):
    with pooled.driver(timeout_ms=1000) as driver, open_transaction(pooled, LOCK_A_KEY):
        assert batch(driver, CLAIM, ["a", "locked", "z"]) == [ACQUIRED, -EAGAIN, ACQUIRED]


def test_through_pgbouncer_many_migrate_at_once_and_no_lock_is_left(old_store, pooled):
    before = rows_of(old_store)
    with ThreadPoolExecutor(6) as pool:
        opened = list(pool.map(create, [pooled] * 6))
    assert [(one.returncode, one.stderr) for one in opened] == [(0, "")] * 6
    assert version_of(pooled) == 2 and rows_of(pooled) == before
    assert not pooled.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")


def test_through_pgbouncer_the_proxys_check_finds_a_store_that_was_made_anew(pooled, proxy):
    front = proxy("--store", pooled.place)
    assert front.post().status == 200
    pooled.sql("DROP TABLE again_store, again_keys; DROP SEQUENCE again_fences")
    assert create(pooled).returncode == 0
    wait_until(lambda: front.post(uuid.uuid4().hex).status == 503)
    assert front.post().status == 503


# ---- Roles ----


@pytest.mark.parametrize(
    "right",
    [
        "SELECT ON public.again_store",
        "SELECT ON public.again_keys",
        "INSERT ON public.again_keys",
        "UPDATE, DELETE ON public.again_keys",
        "USAGE ON SEQUENCE public.again_fences",
    ],
)
def test_a_missing_right_is_named_as_the_grant_that_mends_it(store, right):
    create(store)
    role, theirs = new_role(store)
    store.sql(
        f"""GRANT ALL ON again_store, again_keys TO {role}; GRANT USAGE ON again_fences TO {role};
            REVOKE {right} FROM {role}"""
    )
    refused = create(theirs)
    grant = refused.stderr.split("run: ")[1].strip()
    assert refused.returncode != 0 and grant == f"GRANT {right} TO {role};"
    store.sql(grant)
    assert create(theirs).returncode == 0


def test_a_second_store_in_a_database_draws_a_warning_that_names_both(store):
    assert create(store).stderr == ""
    role, theirs = new_role(store)
    store.sql(f"CREATE SCHEMA AUTHORIZATION {role}; ALTER ROLE {role} SET search_path = {role}")
    assert f"schema {role}, but there is another in public;" in create(theirs).stderr
    assert f"schema public, but there is another in {role};" in create(store).stderr


# ---- Batches that are sent as arrays ----


def test_a_large_batch_is_one_statement_and_each_key_gets_its_own_outcome(store):
    with store.driver() as a, store.driver() as b:
        b(do="claim", key=KEYS[3])
        assert batch(a, CLAIM, note="why", token=7) == [ACQUIRED] * 3 + [BUSY] + [ACQUIRED] * 12
        ours = "FROM again_keys WHERE note = 'why' AND token = 7"
        fences_and_statements = "count(DISTINCT fence), count(DISTINCT cmin::text)"
        assert store.sql(f"SELECT {fences_and_statements} {ours}") == [(15, 1)]

        b(do="release")
        assert batch(a, CLAIM, token=7) == [ACQUIRED] * 16
        store.sql(f"UPDATE again_keys SET fence = -1 WHERE key = '{KEYS[9]}'")
        assert batch(a, COMPLETE, result="done") == [0] * 9 + [-ESTALE] + [0] * 6
        done = "SELECT count(*), count(DISTINCT cmin::text) FROM again_keys WHERE result = 'done'"
        assert store.sql(done) == [(15, 1)]
        assert batch(b, CLAIM) == [REPLAY] * 9 + [BUSY] + [REPLAY] * 6


def test_a_key_twice_in_a_large_batch_is_acquired_once(store):
    with store.driver() as driver:
        assert batch(driver, CLAIM, [*KEYS[:15], KEYS[4]]) == [ACQUIRED] * 15 + [BUSY]


def test_a_large_batch_is_spared_from_one_locked_key(store):
    with store.driver(timeout_ms=1000) as driver, open_transaction(store, LOCK_A_KEY):
        assert batch(driver, CLAIM, ["locked", *KEYS[:15]]) == [-EAGAIN] + [ACQUIRED] * 15


def test_rows_of_a_batch_that_did_not_commit_count_for_nothing(store):
    with store.driver() as driver:
        store.sql(
            """CREATE SEQUENCE tries; CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$
               BEGIN RETURN CASE WHEN nextval('tries') <= 16 THEN NEW END; END $$;
               CREATE TRIGGER skip BEFORE INSERT ON again_keys
               FOR EACH ROW EXECUTE FUNCTION skip()"""
        )
        require_of_each_write(store, "false")
        assert ACQUIRED not in batch(driver, CLAIM)


def test_nodes_that_race_for_the_same_keys_acquire_each_once(store):
    def race(seed):
        won, shuffle = [], random.Random(seed)
        with store.driver(timeout_ms=30000) as driver:
            for turn in range(30):
                keys = shuffle.sample([f"{turn}-{n}" for n in range(24)], 16)
                outcomes = batch(driver, CLAIM, keys)
                assert set(outcomes) <= {ACQUIRED, BUSY}
                won += [key for key, outcome in zip(keys, outcomes) if outcome == ACQUIRED]
        return won

    create(store)
    with ThreadPoolExecutor(4) as pool:
        won = sum(pool.map(race, range(4)), [])
    assert len(won) == len(set(won)) == store.sql("SELECT count(*) FROM again_keys")[0][0]
