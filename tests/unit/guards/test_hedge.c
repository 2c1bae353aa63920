/* Hedging, on a fake clock. */
#include "support.h"

#include <errno.h>

#define START AGAIN_SECONDS(1000)
#define DELAY AGAIN_MS(50)

static const again_outcome lost = {.verdict = AGAIN_UNSURE};
static again_hedge hedge;
static again_budget budget;
static again_context hedged;
static again_call call;

static void use_delay(again_ns delay)
{
    assert_int_equal(again_hedge_init(&hedge, &(again_hedge_settings){.delay = delay}), 0);
    again_budget_init(&budget, NULL);
    hedged = (again_context){.flags = AGAIN_IDEMPOTENT, .hedge = &hedge, .budget = &budget};
}

static const again_status *begin(const again_policy *policy, again_ns now)
{
    again_init(&call, policy, &hedged, now);
    assert_int_equal(again_step(&call, now, NULL), AGAIN_GO);
    return again_status_of(&call);
}

static const again_status *begin_both(void)
{
    const again_status *status = begin(NULL, START);
    assert_int_equal(again_hedge_begin(&call, START + DELAY), 2);
    return status;
}

static again_hedge_status guard_status(void)
{
    again_hedge_status status;
    again_hedge_read(&hedge, &status);
    return status;
}

/* True if it was hedged. The first attempt wins. */
static bool answer_after(again_ns now, again_ns latency)
{
    begin(NULL, now);
    again_ns due = again_hedge_time(&call);
    bool is_hedged = due < now + latency && again_hedge_begin(&call, due) != 0;
    again_report_attempt(&call, 1, ok, now + latency);
    return is_hedged;
}

TEST(a_hedge_is_due_after_the_delay_and_only_once)
{
    use_delay(DELAY);
    const again_status *status = begin(NULL, START);
    assert_int_equal(again_hedge_time(&call), START + DELAY);
    assert_int_equal(again_hedge_begin(&call, START + DELAY - 1), 0);
    assert_int_equal(again_hedge_begin(&call, START + DELAY), 2);
    assert_true(status->attempts == 2 && status->in_flight == 2);
    again_report_attempt(&call, 2, lost, START + 2 * DELAY);
    assert_int_equal(again_hedge_time(&call), AGAIN_UNLIMITED);
    assert_int_equal(again_hedge_begin(&call, START + 9 * DELAY), 0);
}

TEST(the_first_answer_wins_and_the_loser_is_no_failure)
{
    for (int64_t winner = 1; winner <= 2; winner++) {
        use_delay(DELAY);
        again_breaker breaker;
        again_breaker_init(&breaker, &(again_breaker_settings){.failures = 1});
        hedged.breaker = &breaker;
        const again_status *status = begin_both();
        again_report_attempt(&call, winner, ok, START + 2 * DELAY);
        again_report_attempt(&call, 3 - winner, lost, START + 3 * DELAY);
        assert_true(status->reason == AGAIN_SUCCEEDED && status->in_flight == 0);
        assert_true(status->flags & AGAIN_MAYBE_APPLIED);
        assert_false(breaker_is_open(&breaker));
        assert_true(budget_available(&budget, START) == 500);
        assert_true(guard_status().hedges == 1 && guard_status().wins == winner - 1);
    }
}

TEST(a_refusal_is_an_answer_but_a_bad_certificate_waits_for_the_other)
{
    use_delay(DELAY);
    const again_status *status = begin_both();
    again_report_attempt(&call, 2, again_from_http(404, 0), START + DELAY);
    assert_int_equal(status->reason, AGAIN_STOP_PERMANENT);
    begin_both();
    again_outcome distrusted = {.verdict = AGAIN_PERMANENT, .flags = AGAIN_UNHEALTHY};
    again_report_attempt(&call, 2, distrusted, START + DELAY);
    assert_true(status->reason == AGAIN_RUNNING && status->in_flight == 1);
}

TEST(a_failure_waits_for_the_other_attempt_and_its_retry_after_is_kept)
{
    for (int64_t first = 1; first <= 2; first++) {
        use_delay(DELAY);
        const again_status *status = begin_both();
        again_report_attempt(&call, first, again_from_http(503, AGAIN_SECONDS(30)), START + DELAY);
        again_report_attempt(&call, first, ok, START + DELAY);
        assert_true(status->reason == AGAIN_RUNNING && status->in_flight == 1);
        again_report_attempt(&call, 3 - first, lost, START + DELAY + AGAIN_SECONDS(10));
        assert_true(status->reason == AGAIN_RUNNING && status->in_flight == 0);
        assert_between(status->wait, AGAIN_SECONDS(20), AGAIN_SECONDS(22));

        again_ns now = START + AGAIN_SECONDS(60);
        assert_int_equal(again_step(&call, now, NULL), AGAIN_GO);
        assert_int_equal(again_hedge_time(&call), now + DELAY);
        again_report_attempt(&call, 3, ok, now);
        assert_true(status->reason == AGAIN_SUCCEEDED && guard_status().wins == 0);
    }
}

TEST(the_released_functions_are_the_case_of_one_attempt)
{
    use_delay(DELAY);
    const again_status *status = begin_both();
    again_drop_attempt(&call, 1);
    again_drop_attempt(&call, 2);
    again_report(&call, ok, START + DELAY);
    assert_true(status->reason == AGAIN_SUCCEEDED && guard_status().wins == 1);
    begin_both();
    again_report(&call, ok, START + DELAY);
    assert_int_equal(status->reason, AGAIN_STOP_INVALID);
}

TEST(a_call_that_may_not_run_twice_is_never_hedged)
{
    use_delay(DELAY);
    const uint64_t flags[] = {0, AGAIN_IDEMPOTENT | AGAIN_IN_RETRY};
    for (size_t i = 0; i < 2; i++) {
        hedged.flags = flags[i];
        begin(NULL, START);
        assert_int_equal(again_hedge_begin(&call, START + DELAY), 0);
    }
    hedged.flags = AGAIN_IDEMPOTENT;
    const again_policy policies[] = {{.attempts = 1}, {.timeout = DELAY}};
    for (size_t i = 0; i < 2; i++) {
        begin(&policies[i], START);
        assert_int_equal(again_hedge_time(&call), AGAIN_UNLIMITED);
    }
}

TEST(none_is_sent_while_the_budget_is_spent_or_holding)
{
    use_delay(DELAY);
    again_budget_init(&budget, &(again_budget_settings){.reserve = AGAIN_ZERO});
    assert_false(answer_after(START, 2 * DELAY));
    again_budget_init(&budget, NULL);
    for (again_ns now = START; now <= START + AGAIN_SECONDS(1); now += AGAIN_MS(500)) {
        begin(NULL, now);
        again_report(&call, lost, now);
    }
    assert_false(answer_after(START + AGAIN_SECONDS(1), 2 * DELAY));
    assert_true(answer_after(START + AGAIN_SECONDS(2), 2 * DELAY));
}

TEST(a_hedge_needs_a_free_turn_under_a_rate)
{
    use_delay(DELAY);
    again_rate rate;
    hedged.rate = &rate;
    again_rate_init(&rate, &(again_rate_settings){.per_second = 10});
    assert_false(answer_after(START, 2 * DELAY));
    again_rate_init(&rate, &(again_rate_settings){.per_second = 100});
    assert_true(answer_after(START, 2 * DELAY));
    again_rate_status status;
    again_rate_read(&rate, START, &status);
    assert_true(status.attempts == 2 && guard_status().hedges == 1);
}

TEST(a_general_slowdown_adds_a_twentieth_to_the_load)
{
    use_delay(DELAY);
    int hedges = 0;
    for (int i = 0; i < 2000; i++)
        hedges += answer_after(START + AGAIN_SECONDS(i), 2 * DELAY);
    assert_between(hedges, 100, 110);
}

TEST(the_automatic_delay_follows_the_95th_percentile_of_late)
{
    use_delay(0);
    again_ns now = START;
    for (int i = 0; i < 39; i++)
        assert_false(answer_after(now, AGAIN_MS(i)));
    assert_int_equal(guard_status().delay, AGAIN_UNLIMITED);
    for (again_ns unit = AGAIN_MS(1); unit <= AGAIN_MS(100); unit *= 10) {
        for (int i = 0; i < 6000; i++, now += AGAIN_MS(10))
            answer_after(now - unit * (i % 100 + 1), unit * (i % 100 + 1));
        assert_between(guard_status().delay, 95 * unit, 120 * unit);
    }
    answer_after(now + AGAIN_SECONDS(60), AGAIN_MS(1));
    assert_int_equal(guard_status().delay, AGAIN_UNLIMITED);
}

TEST(a_delay_that_looks_like_milliseconds_is_refused)
{
    assert_int_equal(again_hedge_init(&hedge, &(again_hedge_settings){.delay = 50}), -EINVAL);
}

TEST(settings_are_read_and_written_as_text)
{
    char text[100];
    again_hedge_settings settings = {0};
    assert_int_equal(again_hedge_parse(&settings, "delay=50ms", NULL, 0), 0);
    assert_int_equal(again_hedge_parse(&settings, "delay=0", NULL, 0), -EINVAL);
    again_hedge_format(&settings, text, sizeof text);
    assert_string_equal(text, "delay=50ms");
    assert_int_equal(again_hedge_init(&hedge, &settings), 0);
    assert_int_equal(guard_status().settings.delay, AGAIN_MS(50));
    assert_int_equal(again_hedge_parse(&settings, "delay=auto", NULL, 0), 0);
    again_hedge_format(&settings, text, sizeof text);
    assert_string_equal(text, "delay=auto");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hedge_is_due_after_the_delay_and_only_once),
        cmocka_unit_test(the_first_answer_wins_and_the_loser_is_no_failure),
        cmocka_unit_test(a_refusal_is_an_answer_but_a_bad_certificate_waits_for_the_other),
        cmocka_unit_test(a_failure_waits_for_the_other_attempt_and_its_retry_after_is_kept),
        cmocka_unit_test(the_released_functions_are_the_case_of_one_attempt),
        cmocka_unit_test(a_call_that_may_not_run_twice_is_never_hedged),
        cmocka_unit_test(none_is_sent_while_the_budget_is_spent_or_holding),
        cmocka_unit_test(a_hedge_needs_a_free_turn_under_a_rate),
        cmocka_unit_test(a_general_slowdown_adds_a_twentieth_to_the_load),
        cmocka_unit_test(the_automatic_delay_follows_the_95th_percentile_of_late),
        cmocka_unit_test(a_delay_that_looks_like_milliseconds_is_refused),
        cmocka_unit_test(settings_are_read_and_written_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
