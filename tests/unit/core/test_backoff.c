#include "support.h"

#include <math.h>

enum { DRAWS = 10000, BINS = 20 };

/* The wait that a failing call really gets before retry `retry`. */
static again_ns wait_before(again_policy policy, uint64_t seed, int64_t retry)
{
    policy.attempts = retry + 1;
    return PLAY(&policy, &(again_context){.seed = seed}, transient).wait;
}

TEST(the_default_windows_are_1_2_4_and_8_seconds)
{
    for (int retry = 1; retry <= 4; retry++) {
        assert_int_equal(again_policy_window(NULL, retry), AGAIN_SECONDS(1) << (retry - 1));
        assert_int_equal(again_policy_least_wait(NULL, retry), 0);
    }
    assert_int_equal(again_policy_window(NULL, 6), AGAIN_SECONDS(30));
    assert_int_equal(again_policy_window(NULL, 0), 0);
}

TEST(each_backoff_has_its_own_shape)
{
    again_policy policy = {.jitter = AGAIN_JITTER_NONE, .delay = AGAIN_MS(100), .factor = 1.5};
    assert_int_equal(wait_before(policy, 1, 3), AGAIN_MS(225));
    policy.backoff = AGAIN_BACKOFF_LINEAR;
    assert_int_equal(wait_before(policy, 1, 3), AGAIN_MS(300));
    assert_int_equal(wait_before((again_policy){.backoff = AGAIN_BACKOFF_FIXED}, 1, 3),
                     AGAIN_SECONDS(1));
}

TEST(late_retries_stay_at_the_cap)
{
    static const int64_t retries[] = {5, 32, 64, 65, 1025, 1000000};
    again_policy policy = {
        .jitter = AGAIN_JITTER_NONE, .delay = AGAIN_MS(100), .max_delay = AGAIN_SECONDS(1)};
    for (size_t i = 0; i < COUNT_OF(retries); i++)
        assert_int_equal(wait_before(policy, 1, retries[i]), AGAIN_SECONDS(1));
    assert_int_equal(again_policy_window(&policy, INT64_MAX), AGAIN_SECONDS(1));
}

TEST(a_zero_delay_waits_nothing_with_any_jitter)
{
    for (again_jitter jitter = AGAIN_JITTER_FULL; jitter <= AGAIN_JITTER_NONE; jitter++) {
        again_policy policy = {.attempts = 2000, .jitter = jitter, .delay = AGAIN_ZERO};
        again_status status = PLAY(&policy, NULL, transient);
        assert_int_equal(status.attempts, 2000);
        assert_int_equal(status.elapsed, 0);
    }
}

static void assert_uniform(again_policy policy, int64_t retry, again_ns low, again_ns high)
{
    const double expected = (double)DRAWS / BINS;
    int bins[BINS] = {0};
    double sum = 0, chi_square = 0;
    for (uint64_t seed = 1; seed <= DRAWS; seed++) {
        again_ns wait = wait_before(policy, seed, retry);
        assert_between(wait, low, high);
        bins[(wait - low) * BINS / (high - low + 1)]++;
        sum += (double)wait;
    }
    for (int i = 0; i < BINS; i++)
        chi_square += pow(bins[i] - expected, 2) / expected;
    assert_between(chi_square, 0, 50.8); /* p = 0.0001 at 19 degrees of freedom */
    assert_between(sum / DRAWS / ((double)(low + high) / 2), 0.98, 1.02);
}

TEST(each_jitter_is_uniform_over_its_range)
{
    assert_uniform((again_policy){.jitter = AGAIN_JITTER_FULL}, 20, 0, AGAIN_SECONDS(30));
    assert_uniform((again_policy){.jitter = AGAIN_JITTER_EQUAL}, 20, AGAIN_SECONDS(15),
                   AGAIN_SECONDS(30));
    assert_uniform((again_policy){.jitter = AGAIN_JITTER_DECORRELATED}, 1, AGAIN_SECONDS(1),
                   AGAIN_SECONDS(3));
}

TEST(decorrelated_waits_follow_the_last_one_and_do_not_pile_up_on_the_cap)
{
    again_policy policy = {.jitter = AGAIN_JITTER_DECORRELATED};
    int at_cap = 0, over_half = 0;
    for (uint64_t seed = 1; seed <= DRAWS; seed++) {
        again_ns wait = wait_before(policy, seed, 20);
        assert_between(wait, AGAIN_SECONDS(1), AGAIN_SECONDS(30));
        assert_true(wait <= 3 * wait_before(policy, seed, 19));
        at_cap += wait == AGAIN_SECONDS(30);
        over_half += wait > AGAIN_SECONDS(15);
    }
    assert_between(at_cap, 0, DRAWS * 0.01);
    assert_between(over_half, DRAWS * 0.1, DRAWS * 0.5);
    assert_int_equal(again_policy_window(&policy, 3), AGAIN_SECONDS(27));
}

TEST(a_seed_repeats_its_waits_and_no_seed_does_not)
{
    again_policy policy = {0};
    assert_int_equal(wait_before(policy, 7, 3), wait_before(policy, 7, 3));
    assert_int_not_equal(wait_before(policy, 7, 3), wait_before(policy, 8, 3));
    assert_int_not_equal(wait_before(policy, 0, 3), wait_before(policy, 0, 3));
}

static again_ns from_table(int64_t retry, const again_outcome *last, void *windows)
{
    assert_int_equal(last->code, transient.code);
    return ((again_ns *)windows)[retry - 1];
}

TEST(a_schedule_replaces_the_backoff_but_not_the_cap_or_jitter)
{
    again_ns windows[] = {AGAIN_MS(7), -5, AGAIN_UNLIMITED};
    again_context context = {.schedule = from_table, .user = windows, .seed = 1};
    again_policy policy = {.attempts = 4, .jitter = AGAIN_JITTER_NONE};
    assert_int_equal(PLAY(&policy, &context, transient).elapsed, AGAIN_MS(30007));
    policy.jitter = AGAIN_JITTER_EQUAL;
    again_ns wait = PLAY(&policy, &context, transient).wait;
    assert_between(wait, AGAIN_SECONDS(15), AGAIN_SECONDS(30) - 1);
}

TEST(waits_stay_within_bounds_for_any_policy)
{
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        again_policy policy = any_policy(&seed);
        again_call call;
        const again_status *status = again_status_of(&call);
        again_ns now = 0, cap = again_policy_resolve(&policy).max_delay;
        again_init(&call, &policy, &(again_context){.seed = seed}, now);
        for (int64_t retry = 1; retry < 80 && advance_to_attempt(&call, &now); retry++) {
            again_report(&call, transient, now);
            if (status->reason != AGAIN_RUNNING || status->wait == AGAIN_UNLIMITED - now)
                break;
            assert_true(status->wait >= again_policy_least_wait(&policy, retry));
            assert_true(status->wait <= again_policy_window(&policy, retry));
            assert_true(status->wait <= (cap == AGAIN_ZERO ? 0 : cap));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_windows_are_1_2_4_and_8_seconds),
        cmocka_unit_test(each_backoff_has_its_own_shape),
        cmocka_unit_test(late_retries_stay_at_the_cap),
        cmocka_unit_test(a_zero_delay_waits_nothing_with_any_jitter),
        cmocka_unit_test(each_jitter_is_uniform_over_its_range),
        cmocka_unit_test(decorrelated_waits_follow_the_last_one_and_do_not_pile_up_on_the_cap),
        cmocka_unit_test(a_seed_repeats_its_waits_and_no_seed_does_not),
        cmocka_unit_test(a_schedule_replaces_the_backoff_but_not_the_cap_or_jitter),
        cmocka_unit_test(waits_stay_within_bounds_for_any_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
