#include "support.h"

#include <limits.h>

static const again_policy hourly = {.backoff = AGAIN_BACKOFF_FIXED, .delay = AGAIN_SECONDS(3600)};

static again_outcome fail_at_once(const again_call *call, void *arg)
{
    (void)call, (void)arg;
    return transient;
}

static again_outcome time_out(const again_call *call, void *clock)
{
    ((again_fake_clock *)clock)->now += again_status_of(call)->finish_by - again_now_of(call);
    return transient;
}

TEST(both_blocking_forms_wait_on_the_fake_clock)
{
    again_fake_clock clock = {0};
    again_context context = {.clock = &clock};
    again_status status;
    assert_int_equal(again_run(&hourly, &context, fail_at_once, NULL, &status),
                     AGAIN_STOP_ATTEMPTS);
    assert_int_equal(status.elapsed, 4 * hourly.delay);
    assert_int_equal(clock.now, 4 * hourly.delay);

    again_call call;
    int64_t attempts = 0;
    for (again_begin(&call, &hourly, &context); again_next(&call); attempts++) {
        assert_int_equal(again_now_of(&call), (4 + attempts) * hourly.delay);
        again_record(&call, attempts < 2 ? transient : ok);
    }
    assert_int_equal(again_status_of(&call)->reason, AGAIN_SUCCEEDED);
    assert_int_equal(again_status_of(&call)->elapsed, 2 * hourly.delay);
}

TEST(the_time_that_attempts_take_counts_against_the_deadline)
{
    again_fake_clock clock = {0};
    again_policy policy = {.backoff = AGAIN_BACKOFF_FIXED,
                           .timeout = AGAIN_SECONDS(10),
                           .deadline = AGAIN_SECONDS(25)};
    again_status status;
    again_run(&policy, &(again_context){.clock = &clock}, time_out, &clock, &status);
    assert_int_equal(status.reason, AGAIN_STOP_DEADLINE);
    assert_int_equal(status.attempts, 3);
    assert_int_equal(clock.now, AGAIN_SECONDS(25));
}

static again_ns time_of_failing(again_fake_clock *clock, uint64_t seed)
{
    again_status status;
    again_run(NULL, &(again_context){.clock = clock, .seed = seed}, fail_at_once, NULL, &status);
    return status.elapsed;
}

TEST(jitter_differs_between_calls_but_not_between_runs)
{
    again_fake_clock one = {0}, other = {0};
    again_ns first = time_of_failing(&one, 0), second = time_of_failing(&one, 0);
    assert_true(first != second);
    assert_int_equal(time_of_failing(&other, 0), first);
    assert_int_equal(time_of_failing(&other, 0), second);
    assert_int_equal(time_of_failing(&one, 99), time_of_failing(&one, 99));
}

static again_outcome call_inner(const again_call *call, void *arg)
{
    again_context inner = again_child(call);
    return again_run(&hourly, &inner, fail_at_once, arg, NULL) ? permanent : ok;
}

TEST(a_nested_call_runs_on_the_same_clock)
{
    again_fake_clock clock = {0};
    again_run(NULL, &(again_context){.clock = &clock}, call_inner, NULL, NULL);
    assert_int_equal(clock.now, 4 * hourly.delay);
}

static again_outcome succeed(const again_call *call, void *arg)
{
    (void)call, (void)arg;
    return ok;
}

TEST(a_breaker_closes_again_when_the_fake_clock_has_moved_on)
{
    again_fake_clock clock = {0};
    again_breaker breaker;
    again_breaker_init(&breaker, &(again_breaker_settings){.failures = 2});
    again_context context = {.clock = &clock, .breaker = &breaker};
    again_policy once = {.attempts = 1};
    again_run(&once, &context, fail_at_once, NULL, NULL);
    again_run(&once, &context, fail_at_once, NULL, NULL);
    assert_int_equal(again_run(&once, &context, succeed, NULL, NULL), AGAIN_STOP_BREAKER);
    clock.now += AGAIN_SECONDS(3600);
    assert_int_equal(again_run(&once, &context, succeed, NULL, NULL), AGAIN_SUCCEEDED);
}

/* Runs failing calls under every guard that waits. With `early`, each timer fires too soon at
 * first. Returns a hash of when the attempts began and how the calls ended. */
static uint64_t play_with_timers(const again_policy *policy, uint64_t seed, uint64_t *early)
{
    again_budget budget;
    again_rate rate;
    again_budget_init(&budget, NULL);
    again_rate_init(&rate, &(again_rate_settings){.per_second = 3});
    again_ns now = 0, until;
    uint64_t story = 0;
    for (uint64_t i = 0; i < 20; i++) {
        again_call call;
        again_context context = {.seed = seed + i, .budget = &budget, .rate = &rate};
        again_init(&call, policy, &context, now);
        for (again_action action; (action = again_step(&call, now, &until)) != AGAIN_STOP;) {
            if (action == AGAIN_GO) {
                story = story * 31 + (uint64_t)now;
                again_report(&call, transient, now);
            } else {
                now =
                    early && pick(early, 4) ? until - 1 - pick(early, until - now + 1) / 2 : until;
            }
        }
        story = story * 31 + (uint64_t)again_status_of(&call)->reason;
    }
    return story;
}

TEST(a_timer_that_fires_early_changes_nothing)
{
    for (uint64_t seed = 1; seed <= 200; seed++) {
        uint64_t draws = seed;
        again_policy policy = {.attempts = 1 + pick(&draws, 8),
                               .delay = AGAIN_MS(1 + pick(&draws, 2000)),
                               .deadline = AGAIN_SECONDS(pick(&draws, 10))};
        assert_int_equal(play_with_timers(&policy, seed, &draws),
                         play_with_timers(&policy, seed, NULL));
    }
}

TEST(a_timeout_in_milliseconds_is_never_short)
{
    assert_int_equal(again_ms_until(1, 0), 1);
    assert_int_equal(again_ms_until(AGAIN_MS(5), 0), 5);
    assert_int_equal(again_ms_until(AGAIN_MS(5), -1), 6);
    assert_int_equal(again_ms_until(7, 7), 0);
    assert_int_equal(again_ms_until(0, AGAIN_SECONDS(1)), 0);
    assert_int_equal(again_ms_until(AGAIN_UNLIMITED - 1, INT64_MIN), INT_MAX);
    assert_int_equal(again_ms_until(AGAIN_UNLIMITED, 0), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_blocking_forms_wait_on_the_fake_clock),
        cmocka_unit_test(the_time_that_attempts_take_counts_against_the_deadline),
        cmocka_unit_test(jitter_differs_between_calls_but_not_between_runs),
        cmocka_unit_test(a_nested_call_runs_on_the_same_clock),
        cmocka_unit_test(a_breaker_closes_again_when_the_fake_clock_has_moved_on),
        cmocka_unit_test(a_timer_that_fires_early_changes_nothing),
        cmocka_unit_test(a_timeout_in_milliseconds_is_never_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
