"""Migrating a store from format 1, on both databases. tests/compat checks what its keys mean."""
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from errno import EPROTO
from pathlib import Path

import psycopg2
import pytest
from old_stores import RELEASES, restore, rows_of, version_of
from stores import ACQUIRED, BUSY, PostgresStore, SqliteStore
from support import BUILD, Driver, output_of, run

TOOL = BUILD / "bin/again-keys"
NO_CREATE = 1
# The system calls by which a process changes a store.
WRITING_CALLS = {"sqlite": ["pwrite64", "fdatasync", "fsync", "unlink"], "postgres": ["sendto"]}
each_release = pytest.mark.parametrize("release", RELEASES)


def another(store, name):
    return SqliteStore(name) if store.kind == "sqlite" else PostgresStore(store.server)


def schema_of(store):
    if store.kind == "sqlite":
        assert store.sql("PRAGMA integrity_check") == [("ok",)]
        return store.sql(
            """SELECT name, sql FROM sqlite_master WHERE type <> 'table' UNION ALL
               SELECT t.name || '.' || c.name, json_array(c.type, "notnull", dflt_value, pk)
               FROM sqlite_master t, pragma_table_info(t.name) c
               WHERE c.name <> 'token_set' ORDER BY 1"""
        )
    return store.sql(
        """SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' UNION ALL
           SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
           FROM information_schema.columns WHERE table_schema = 'public' ORDER BY 1"""
    )


def attempt_to(how, store):
    with Driver("keys_driver") as driver:
        return driver(do=how, place=store.place)


@each_release
@pytest.mark.parametrize("how, flags", [("open", 0), ("open", NO_CREATE), ("attach", 0)])
def test_a_migrated_store_has_its_rows_and_the_schema_of_a_new_one(store, release, how, flags):
    before = rows_of(restore(store, release, "replies"))
    new = another(store, "new.db")
    with store.driver(how, flags=flags) as migrated, new.driver() as created:
        assert migrated(do="secret").secret != created(do="secret").secret
    assert len(before) > 10 and rows_of(store) == before
    assert version_of(store) == 2 and schema_of(store) == schema_of(new)


@each_release
def test_processes_that_start_together_migrate_once(store, release):
    def start(how):
        with store.driver(how, timeout_ms=30000) as driver:
            return driver(do="secret").secret, driver(do="claim").outcome

    before = rows_of(restore(store, release, "keys"))
    with ThreadPoolExecutor(8) as pool:
        secrets, outcomes = zip(*pool.map(start, ["open", "attach"] * 4))
    assert len(set(secrets)) == 1 and sorted(outcomes) == [ACQUIRED] + [BUSY] * 7
    assert rows_of(store)[:-1] == before


def versions_after_kills(store, release, call):
    """Kills a migration at its first `call`, another at its second, and so on."""
    for number in range(1, 200):
        victim = restore(another(store, f"{call}-{number}.db"), release, "keys")
        rows, schema = rows_of(victim), schema_of(victim)
        create = [TOOL, "--store", victim.place, "create"]
        fault = f"inject=?{call}:signal=KILL:when={number}"
        if run("strace", "-o", "trace", "-e", fault, *create).returncode != -signal.SIGKILL:
            return
        yield (version := version_of(victim))
        assert rows_of(victim) == rows and (version == 2 or schema_of(victim) == schema)
        output_of(*create)
        assert version_of(victim) == 2 and rows_of(victim) == rows and schema_of(victim) != schema
    pytest.fail("the migration makes more calls than expected")


@each_release
@pytest.mark.exhaustive
def test_a_kill_before_any_write_loses_nothing(store, release):
    calls = WRITING_CALLS[store.kind]
    versions = [one for call in calls for one in versions_after_kills(store, release, call)]
    assert versions.count(1) > 5 and versions.count(2) > 1


def test_a_migration_that_fails_leaves_the_old_format(store):
    restore(store, "0.1", "keys").sql("CREATE TABLE again_keys_former (in_the_way integer)")
    before = rows_of(store), schema_of(store)
    refused = attempt_to("open", store)
    assert refused.outcome == -EPROTO and "again_keys_former" in refused.error
    assert (rows_of(store), schema_of(store)) == before


def test_a_token_that_is_older_than_its_claim_stays_void(store):
    restore(store, "0.2", "details").sql("UPDATE again_keys SET claimed = token_set + 1")
    with store.driver() as driver:
        assert driver(do="claim", scope="shop", key="taken-over", token=3).outcome == BUSY


def test_a_process_of_0_2_can_claim_no_key_once_its_store_is_migrated(store):
    claim = """INSERT INTO again_keys (fence, scope, key, fingerprint, claimed, expires)
               VALUES ({0}, 's', '{0}', '', 0, 0) ON CONFLICT (scope, key) DO NOTHING"""
    with closing(restore(store, "0.2", "keys").connect()) as old:
        old.cursor().execute(claim.format(100))
        output_of(TOOL, "--store", store.place, "create")
        with pytest.raises((sqlite3.Error, psycopg2.Error), match="ON CONFLICT"):
            old.cursor().execute(claim.format(101))


@pytest.mark.parametrize("how", ["open", "attach"])
def test_a_user_who_may_only_read_a_sqlite_store_is_told_the_command(sqlite_store, how):
    # A file's mode would not stop root. This write version makes it read-only for everyone.
    with Path(restore(sqlite_store, "0.2", "keys").place).open("r+b") as file:
        file.seek(18)
        file.write(b"\3")
    refused = attempt_to(how, sqlite_store)
    assert refused.outcome == -EPROTO and refused.error.endswith("run: again-keys create")
    assert version_of(sqlite_store) == 1


def test_a_sqlite_store_waits_beyond_its_timeout_for_another_migration(sqlite_store):
    with closing(restore(sqlite_store, "0.2", "keys").connect()) as other:
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(1) as pool:
            opening = pool.submit(sqlite_store.driver, timeout_ms=20)
            assert not wait([opening], timeout=0.5).done
            other.execute("COMMIT")
            with opening.result():
                assert version_of(sqlite_store) == 2
