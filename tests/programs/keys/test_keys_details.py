"""What a claim can say beyond its key: credentials, an older form of its request, and a token."""
from errno import EINVAL, ENOENT, ESTALE

import pytest
from stores import ACQUIRED, BUSY, IN_DOUBT, MISMATCH, REPLAY, WITHHELD

ABANDON, PEEK = 5, 9


@pytest.fixture
def keys(store):
    with store.driver() as driver:
        yield driver


def test_a_result_goes_only_to_the_credentials_that_first_asked(keys):
    keys(do="claim", credentials="first"), keys(do="complete", result="secret")
    assert keys(do="claim", credentials="first").result == "secret"
    for other in ({"credentials": "second"}, {}):
        got = keys(do="claim", **other)
        assert (got.outcome, got.result) == (WITHHELD, "")


def test_an_older_form_of_the_request_matches_but_is_not_stored(keys):
    keys(do="claim", request="old", other_request="unused"), keys(do="complete")
    assert keys(do="claim", request="new", other_request="old").outcome == REPLAY
    assert keys(do="claim", request="unused").outcome == MISMATCH


def test_a_claimant_recognises_its_own_claim_until_someone_takes_it_over(store, keys):
    fence = keys(do="claim", token=7).fence
    assert [keys(do="claim", slot=1, token=token).outcome for token in (0, 8)] == [BUSY] * 2
    store.pass_time(60)
    again = keys(do="claim", token=7)
    assert (again.outcome, again.fence) == (ACQUIRED, fence)
    assert keys(do="claim", slot=1).outcome == BUSY

    store.pass_time(60)
    assert keys(do="claim", slot=1, token=8).outcome == IN_DOUBT
    keys(do="take_over", slot=1)
    assert [keys(do="claim", token=token).outcome for token in (7, 8)] == [BUSY, ACQUIRED]


def test_a_peek_claims_nothing(keys):
    assert keys(do="batch", action=PEEK).outcomes == [-ENOENT]
    assert keys(do="claim", slot=1).outcome == ACQUIRED
    assert keys(do="batch", action=PEEK).outcomes == [BUSY]


def test_a_completed_key_can_be_reopened_by_one_operator(keys):
    keys(do="claim")
    assert keys(do="reopen").outcome == -EINVAL
    keys(do="complete", result="wrong"), keys(do="claim"), keys(do="claim", slot=1)
    assert (keys(do="reopen").outcome, keys(do="reopen", slot=1).outcome) == (0, -ESTALE)
    keys(do="complete", result="right")
    assert keys(do="claim").result == "right"


def test_a_key_in_doubt_tells_its_cause(store, keys):
    def causes():
        return [one["cause"] for one in keys(do="list").listed]

    keys(do="claim")
    assert causes() == [""]
    for given, told in [([], "abandoned"), ("timeout", "timeout"), ("x" * 99, "x" * 63)]:
        assert keys(do="batch", action=ABANDON, cause=given).outcome == 0
        assert causes() == [told]
    keys(do="renew"), store.pass_time(31)
    assert causes() == ["lease"]
    keys(do="abandon"), keys(do="claim"), keys(do="take_over"), store.pass_time(31)
    assert causes() == ["lease"]
    keys(do="abandon"), keys(do="complete")
    assert causes() == [""]


def test_all_who_open_a_store_get_one_secret(store, keys):
    with store.driver("attach") as other:
        secret = other(do="secret").secret
    assert keys(do="secret").secret == secret and len(secret) == 32 and len(set(secret)) > 16
