"""Callers who share a scope: each has its own keys, but no request runs twice under one key."""
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from errno import EEXIST, EINVAL, ENOENT

import pytest
from stores import ACQUIRED, BUSY, IN_DOUBT, MISMATCH, REPLAY, USED, WITHHELD

OK, CLAIM, COMPLETE, PEEK = 1, 1, 2, 9
MONTH = 30 * 86400


@pytest.fixture
def keys(store):
    with store.driver() as driver:
        yield driver


def claims(keys, *pairs):
    """Each pair is a caller's letter and a request's digit."""
    return [keys(do="claim", slot=9, caller=who, request=what).outcome for who, what in pairs]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "step, own", [("renew", BUSY), ("abandon", IN_DOUBT), ("complete", REPLAY)]
)
def test_a_request_runs_once_and_each_caller_has_one_request(keys, step, own, is_first):
    assert is_first or claims(keys, "z9") == [ACQUIRED]
    keys(do="claim", caller="a", request="1"), keys(do=step)
    assert claims(keys, "a1", "a2", "b1", "b2") == [own, MISMATCH, USED, ACQUIRED]
    assert claims(keys, "b2", "b1", "a2", "c2") == [BUSY, MISMATCH, MISMATCH, USED]


def test_a_result_goes_only_to_its_caller_and_the_hint_only_to_others(keys):
    for caller in "ab":
        keys(do="run", verdict=OK, caller=caller, request=caller, result=caller, hint=caller * 1024)
    for caller in "ab":
        own, other = (keys(do="claim", caller=who, request=caller) for who in (caller, "c"))
        assert (own.result, own.hint) == (caller, "")
        assert (other.outcome, other.kept, other.hint) == (USED, -EINVAL, caller * 1024)
        assert {keys(do=step).outcome for step in ("take_over", "reopen", "release")} == {-EINVAL}
    assert keys(do="claim", caller="c", hint="x" * 1025).outcome == -EINVAL


def test_a_caller_with_new_credentials_is_told_that_it_is_done(keys):
    keys(do="run", verdict=OK, caller="a", credentials="old")
    assert keys(do="claim", caller="a", credentials="new").outcome == WITHHELD
    assert keys(do="claim", caller="a", credentials="new", request="2").outcome == MISMATCH


def test_claims_with_a_caller_never_meet_those_without(keys):
    assert claims(keys, ("", 1), "a1", ("", 1), "a1") == [ACQUIRED, ACQUIRED, BUSY, BUSY]


def test_a_peek_answers_as_a_claim_would(keys):
    claims(keys, "a1")
    got = keys(do="batch", action=[PEEK] * 4, caller=list("aabb"), request=list("1212"))
    assert got.outcomes == [BUSY, MISMATCH, USED, -ENOENT]


@pytest.mark.parametrize("ending", ["release", "expiry", "purge"])
def test_the_second_callers_key_outlasts_the_firsts(store, keys, ending):
    keys(do="claim", caller="a", request="1"), claims(keys, "b2")
    keys(do="release" if ending == "release" else "complete"), store.pass_time(MONTH)
    assert ending != "purge" or keys(do="purge", rows=9).outcome == 1
    assert claims(keys, "b2", "b1", "b3", "a2") == [IN_DOUBT, MISMATCH, MISMATCH, USED]
    assert claims(keys, "c1", "a1", "a3") == [ACQUIRED, USED, ACQUIRED]


def test_a_claim_clears_two_expired_keys_that_are_in_its_way(store, keys):
    for caller, request in ("a1", "b2"):
        keys(do="run", verdict=OK, caller=caller, request=request)
    store.pass_time(MONTH)
    assert claims(keys, "a2", "b1") == [ACQUIRED] * 2


def test_processes_that_race_acquire_each_request_and_each_caller_once(store, keys):
    def race(driver, pair):
        who, what = pair
        return [driver(do="claim", key=n, caller=who, request=what).outcome for n in range(40)]

    pairs = ["a1", "a2", "b1", "b2"]
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        drivers = [stack.enter_context(store.driver()) for _ in pairs]
        for outcomes in zip(*pool.map(race, drivers, pairs)):
            winners = [pair for pair, outcome in zip(pairs, outcomes) if outcome == ACQUIRED]
            assert winners in (["a1", "b2"], ["a2", "b1"]) and min(outcomes) > 0


def test_a_large_batch_gives_each_caller_its_own_answer(keys):
    pairs = [(n % 4, f"c{n // 4 % 25}", f"r{n // 4 % 25 if n < 100 else n}") for n in range(200)]
    pairs += [(n % 4, f"other{n}", "r0") for n in range(20)]
    order = dict(zip(("key", "caller", "request"), map(list, zip(*pairs))))
    refused = [MISMATCH] * 100 + [USED] * 20
    got = keys(do="batch", action=[CLAIM] * 200, **order)
    assert got.outcomes == [ACQUIRED] * 100 + refused[:100]
    assert keys(do="batch", action=[COMPLETE] * 50).outcomes == [0] * 50
    got = keys(do="batch", action=[CLAIM] * 220, **order)
    assert got.outcomes == [REPLAY] * 50 + [BUSY] * 50 + refused


def test_a_listing_goes_on_in_the_middle_of_a_keys_callers(keys):
    for start in range(0, 1250, 250):
        names = list(range(start, start + 250))
        assert keys(do="batch", action=[CLAIM] * 250, caller=names, request=names).outcome == 0
    for state in (0, BUSY):
        fences = [one["fence"] for one in keys(do="list", state=state).listed]
        assert len(set(fences)) == len(fences) == 1250


def test_an_operator_picks_one_callers_key_by_its_fence(store, keys):
    claims(keys, "a1")
    fence = keys(do="claim", caller="b", request="2").fence
    store.pass_time(31)
    found = [keys(do="find", fence=one).outcome for one in (0, 99, fence)]
    assert found == [-EEXIST, -ENOENT, IN_DOUBT]
    assert (keys(do="take_over").outcome, keys(do="complete").outcome) == (0, 0)
    assert claims(keys, "a1", "b2") == [IN_DOUBT, REPLAY]


def test_batches_with_crossed_requests_for_one_key_do_not_deadlock(postgres_store):
    """Each insert is slow, so that both batches have made their first before either goes on."""
    with postgres_store.driver() as one, postgres_store.driver() as other:
        postgres_store.sql(
            """CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NEW; END';
               CREATE TRIGGER slow BEFORE INSERT ON again_keys
               FOR EACH ROW EXECUTE FUNCTION slow()"""
        )

        # One of the two orders crosses, whichever way the callers' hashes sort.
        for key, requests in ("k1", "12"), ("k2", "21"):
            orders = [(one, "ab", "12"), (other, "cd", requests)]
            with ThreadPoolExecutor(2) as pool:
                answers = pool.map(
                    lambda order: order[0](
                        do="batch",
                        key=key,
                        action=[CLAIM] * 2,
                        caller=list(order[1]),
                        request=list(order[2]),
                    ).outcomes,
                    orders,
                )
            assert sorted(sum(answers, [])) == [ACQUIRED, ACQUIRED, USED, USED]
