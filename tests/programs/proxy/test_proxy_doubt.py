"""The proxy and a store that loses replies, is damaged, or has much to do."""
import os
import resource
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from proxied import MIB, answer_on
from relay import Relay
from scripted import after, close, reply
from support import SANITIZERS, peak_kib_of, wait_until

KEY = "order-of-today"
CREATED = reply(201, b"made")
DUPLICATES = 2000
MONTH = 31 * 86400 * 1_000_000


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as running:
        yield running


@pytest.fixture
def relayed(proxy, relay, postgres_store):
    return lambda *flags: proxy("--store", relay.before(postgres_store.place), *flags)


def rows_in(store):
    return store.sql("SELECT count(*) FROM again_keys")[0][0]


def is_up(front):
    return front.metrics()["store_up"] == 1


@pytest.mark.parametrize("what", ["request", "reply"])
def test_the_retry_of_a_lost_claim_runs_without_waiting(server, relay, relayed, what):
    front = relayed("--key-wait", "0")
    relay.lose(what, KEY.encode())
    assert (front.post(KEY).problem, server.seen) == ("store-down", [])
    assert (front.post(KEY).status, len(server.seen)) == (200, 1)


def test_the_retry_of_a_lost_claim_runs_at_another_proxy(server, relay, relayed):
    front, other = relayed(), relayed()
    relay.lose("reply", KEY.encode())
    assert front.post(KEY).problem == "store-down"
    assert (other.post(KEY).status, len(server.seen)) == (200, 1)


def claim_late(front, relay):
    """The store runs the claim only after the proxy has found it back and the key free."""
    relay.lose("delayed", KEY.encode())
    assert front.post(KEY).problem == "store-down"
    wait_until(lambda: is_up(front))
    # The pause between its looks at the key grows, so the next one is then some way off.
    wait_until(lambda: relay.answers[KEY.encode()] >= 10)
    relay.go_on.set()
    wait_until(lambda: relay.lost)


def test_a_claim_that_the_store_runs_late_is_released(relay, relayed, postgres_store):
    claim_late(relayed(), relay)
    assert postgres_store.sql("SELECT is_called FROM again_fences") == [(True,)]
    wait_until(lambda: rows_in(postgres_store) == 0)


def test_a_retry_does_not_wait_for_the_release_of_a_late_claim(relay, relayed):
    claim_late(front := relayed("--key-wait", "0"), relay)
    assert front.post(KEY).status == 200


def test_a_late_claim_is_released_at_the_exit(relay, relayed, postgres_store):
    claim_late(front := relayed(), relay)
    front.stop()
    assert rows_in(postgres_store) == 0


def test_a_lost_claim_does_not_release_the_key_of_another(server, relay, relayed):
    server.script(close)
    front, other = relayed("--key-wait", "0"), relayed()
    assert other.post(KEY).status == 502
    relay.lose("reply", KEY.encode())
    assert front.post(KEY).problem == "store-down"
    wait_until(lambda: front.post(KEY).problem == "key-in-doubt")
    assert len(server.seen) == 1


def test_a_lost_take_over_puts_the_key_back_in_doubt(server, relay, relayed, postgres_store):
    server.script(close, CREATED)
    front = relayed("--upstream-dedupes", "-p", "attempts=1", "--lease", "1h")
    assert front.post(KEY).status == 502
    [(fence, claimed)] = postgres_store.sql("SELECT fence, claimed FROM again_keys")
    relay.lose("reply", claimed.to_bytes(8, "big"))  # a take-over names the claim that it replaces
    assert front.post(KEY).problem == "store-down"
    lapsed = f"fence > {fence} AND expires <= date_part('epoch', clock_timestamp()) * 1000000"
    wait_until(lambda: postgres_store.sql(f"SELECT 1 FROM again_keys WHERE {lapsed}"))
    assert (front.post(KEY).status, len(server.seen)) == (201, 2)


def test_a_damaged_record_fails_only_its_own_key(server, proxy, store):
    front = proxy("--store", store.place)
    front.post(KEY)
    store.sql("UPDATE again_keys SET fingerprint = substr(fingerprint, 1, 5)")
    assert (front.post(KEY).problem, len(server.seen)) == ("reply-unreadable", 1)
    assert is_up(front) and "fails" not in front.said()


def test_a_missing_grant_keeps_the_store_down_until_it_is_given(proxy, postgres_store):
    owner, role = proxy("--store", postgres_store.place), f"clerk_{os.getpid()}"
    owner.post(KEY)
    postgres_store.sql(f"CREATE ROLE {role} LOGIN")
    postgres_store.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    front = proxy("--store", postgres_store.place.replace("again@", f"{role}@"))
    assert not is_up(front) and "again_fences" in front.said()
    for _ in range(25):
        assert front.post("new").problem == "store-down"
        time.sleep(0.1)
    assert "is back" not in front.said()
    postgres_store.sql(f"GRANT USAGE ON SEQUENCE again_fences TO {role}")
    wait_until(lambda: is_up(front))


def test_purging_goes_on_and_the_store_stays_down_while_claims_fail(proxy, sqlite_store):
    front = proxy("--store", sqlite_store.place)
    for key in "abc":
        front.post(key)
    refuse = "BEGIN SELECT RAISE(ABORT, 'no room'); END"
    sqlite_store.sql(f"CREATE TRIGGER refuse BEFORE INSERT ON again_keys {refuse}")
    assert front.post("new").problem == "store-down"
    # Checks of the store are as frequent as purges, so one comes between these.
    oldest = "fence = (SELECT min(fence) FROM again_keys)"
    for left in 2, 1, 0:
        sqlite_store.sql(f"UPDATE again_keys SET expires = expires - {MONTH} WHERE {oldest}")
        wait_until(lambda: rows_in(sqlite_store) == left)
    assert not is_up(front) and "is back" not in front.said()
    sqlite_store.sql("DROP TRIGGER refuse")
    assert front.post("new").status == 200 and is_up(front)


def test_a_sqlite_store_whose_file_is_gone_stays_down(server, proxy, sqlite_store):
    front = proxy("--store", sqlite_store.place)
    front.post(KEY)
    Path(sqlite_store.place).unlink()
    wait_until(lambda: not is_up(front))
    time.sleep(1.5)  # longer than from one check of the store to the next
    assert {front.post(key).problem for key in (KEY, "new")} == {"store-down"}
    assert len(server.seen) == 1 and not Path(sqlite_store.place).exists()


def test_a_duplicates_wait_ends_on_time_while_the_store_is_locked(server, proxy, sqlite_store):
    server.script(after(go_on := threading.Event(), CREATED), CREATED)
    first = proxy("--store", sqlite_store.place).begin("POST", body=b"", key=KEY)
    wait_until(lambda: server.seen)
    front = proxy("--store", sqlite_store.place, "--key-wait", "2s")
    duplicate = front.begin("POST", body=b"", key=KEY)
    assert front.post("later").status == 201  # claims run in order, so the duplicate now waits
    with closing(sqlite_store.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert answer_on(duplicate).problem == "key-busy"
    go_on.set()
    assert answer_on(first).status == 201


def test_a_locked_store_holds_no_request_past_its_deadline(server, proxy, sqlite_store):
    server.script(CREATED)
    front = proxy("--store", sqlite_store.place)
    assert front.post("done").status == 201
    keys, hurry = ["first", "done", "queued"], {"x-envoy-expected-rq-timeout-ms": "100"}
    with closing(sqlite_store.connect()) as lock:
        lock.execute("BEGIN IMMEDIATE")
        for key in keys:
            with front.begin("POST", "/orders", hurry, b"order", key) as connection:
                connection.settimeout(3)  # less than the store's own timeout
                assert answer_on(connection).problem == "store-down"
    assert len(server.seen) == 1
    assert [front.post(key).status for key in keys] == [201] * 3 and len(server.seen) == 3


def test_a_reply_is_stored_after_its_client_was_answered_at_the_deadline(
    server, proxy, sqlite_store
):
    server.script(after(go_on := threading.Event(), CREATED))
    front = proxy("--store", sqlite_store.place, "--deadline", "700ms")
    with front.begin("POST", body=b"", key=KEY) as connection:
        wait_until(lambda: server.seen)
        with closing(sqlite_store.connect()) as lock:
            lock.execute("BEGIN IMMEDIATE")
            go_on.set()
            connection.settimeout(3)
            assert answer_on(connection).problem == "reply-not-recorded"
    wait_until(lambda: front.metrics()["keys_total{state=completed}"] == 1)
    assert front.ask("POST", body=b"", key=KEY).is_replay and len(server.seen) == 1


def files_of_size(front, size):
    found = set()
    for descriptor in Path(f"/proc/{front.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if (status := descriptor.stat()).st_size == size:
                found.add(status.st_ino)
    return found


def test_waiting_duplicates_share_one_copy_of_a_large_reply(server, proxy, store, monkeypatch):
    # AddressSanitizer would keep 256 MiB of what was freed, and that would count in the peak.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=8", prepend=":")
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    go_on, large = threading.Event(), os.urandom(MIB)
    server.script(after(go_on, reply(201, large)), CREATED)
    front = proxy("--store", store.place, "--key-wait", "60s", "--max-memory", "64M")
    with ExitStack() as stack:
        waiting = [
            stack.enter_context(front.begin("POST", body=b"", key=KEY)) for _ in range(DUPLICATES)
        ]
        wait_until(lambda: server.seen and front.metrics()["connections"] >= DUPLICATES)
        assert {front.post(str(other)).body for other in range(20)} == {b"made"}
        go_on.set()
        assert all(answer_on(connection).body == large for connection in waiting[::20])
        assert len(files_of_size(front, MIB)) <= 2  # the first request's, and the duplicates'
        assert peak_kib_of(front.process) < (192 if SANITIZERS else 128) << 10
    assert len(server.seen) == 21
