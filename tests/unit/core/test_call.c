#include "support.h"

static const again_policy steady = {.jitter = AGAIN_JITTER_NONE};
static const again_context idempotent = {.flags = AGAIN_IDEMPOTENT};

static void note_event(int event, const again_status *status, void *log)
{
    (void)status;
    ((char *)log)[strlen(log)] = " ARHD"[event];
}

TEST(there_is_no_wait_after_the_last_attempt)
{
    char log[32] = "";
    again_context context = {.hook = note_event, .user = log};
    again_status status =
        PLAY(&((again_policy){.attempts = 4, .jitter = AGAIN_JITTER_NONE}), &context, transient);
    assert_string_equal(log, "ARARARAD");
    assert_int_equal(status.reason, AGAIN_STOP_ATTEMPTS);
    assert_int_equal(status.elapsed, AGAIN_SECONDS(7));

    memset(log, 0, sizeof log);
    assert_int_equal(PLAY(&(again_policy){.attempts = 1}, &context, transient).elapsed, 0);
    assert_string_equal(log, "AD");
}

TEST(only_an_idempotent_call_repeats_what_may_have_taken_effect)
{
    assert_int_equal(PLAY(NULL, NULL, unsure, ok).reason, AGAIN_STOP_UNSAFE);
    assert_int_equal(PLAY(NULL, &idempotent, unsure, ok).reason, AGAIN_SUCCEEDED);
    assert_int_equal(PLAY(NULL, NULL, transient, ok).reason, AGAIN_SUCCEEDED);
    assert_int_equal(PLAY(NULL, &idempotent, permanent, ok).reason, AGAIN_STOP_PERMANENT);
}

static const again_outcome further = {AGAIN_TRANSIENT, AGAIN_PROGRESS, 0, 0};

TEST(progress_starts_the_count_of_attempts_and_the_backoff_over)
{
    again_policy three = {.attempts = 3, .jitter = AGAIN_JITTER_NONE};
    again_status status = PLAY(&three, NULL, transient, transient, further, transient);
    assert_int_equal(status.reason, AGAIN_STOP_ATTEMPTS);
    assert_int_equal(status.attempts, 5);
    assert_int_equal(status.elapsed, AGAIN_SECONDS(1 + 2 + 1 + 2));
}

TEST(progress_lifts_no_other_limit)
{
    assert_int_equal(PLAY(&(again_policy){.attempts = 1}, NULL, further).attempts, 1);
    assert_int_equal(PLAY(&(again_policy){.deadline = AGAIN_SECONDS(60)}, NULL, further).reason,
                     AGAIN_STOP_DEADLINE);
    assert_int_equal(PLAY(NULL, NULL, {AGAIN_UNSURE, AGAIN_PROGRESS, 0, 0}).reason,
                     AGAIN_STOP_UNSAFE);
}

TEST(maybe_applied_sticks)
{
    again_status status =
        PLAY(NULL, &idempotent, again_from_errno(ETIMEDOUT), again_from_errno(ECONNREFUSED));
    assert_int_equal(status.flags, AGAIN_MAYBE_APPLIED);
    assert_int_equal(status.last.code, ECONNREFUSED);
    assert_int_equal(PLAY(NULL, NULL, transient).flags, 0);
}

TEST(it_stops_as_soon_as_a_wait_would_reach_the_deadline)
{
    again_policy policy = {
        .jitter = AGAIN_JITTER_NONE, .delay = AGAIN_SECONDS(2), .deadline = AGAIN_SECONDS(10)};
    again_status status = PLAY(&policy, &idempotent, transient, transient, unsure);
    assert_int_equal(status.reason, AGAIN_STOP_DEADLINE);
    assert_int_equal(status.attempts, 3);
    assert_int_equal(status.elapsed, AGAIN_SECONDS(6));
    assert_int_equal(status.last.code, unsure.code);
}

TEST(an_attempt_ends_by_the_earliest_limit_and_a_late_success_counts)
{
    again_policy policy = {.timeout = AGAIN_SECONDS(4), .deadline = AGAIN_SECONDS(9)};
    again_call call;
    again_ns until;
    again_init(&call, &policy, &(again_context){.not_after = AGAIN_SECONDS(7)}, 0);
    again_step(&call, 0, &until);
    assert_int_equal(until, AGAIN_SECONDS(4));
    again_report(&call, transient, AGAIN_SECONDS(4));
    assert_int_equal(again_step(&call, AGAIN_SECONDS(6), &until), AGAIN_GO);
    assert_int_equal(until, AGAIN_SECONDS(7));
    again_report(&call, ok, AGAIN_SECONDS(60));
    assert_int_equal(again_status_of(&call)->reason, AGAIN_SUCCEEDED);
}

TEST(nothing_starts_after_the_deadline)
{
    again_ns now = 10;
    again_status status = play_at(&now, NULL, &(again_context){.not_after = 10}, OUTCOMES(ok));
    assert_int_equal(status.reason, AGAIN_STOP_DEADLINE);
    assert_int_equal(status.attempts, 0);
}

TEST(retry_after_is_a_floor_under_the_backoff)
{
    assert_int_equal(
        PLAY(&steady, &idempotent, again_from_http(503, AGAIN_SECONDS(60)), ok).elapsed,
        AGAIN_SECONDS(61));
    assert_int_equal(PLAY(&steady, &idempotent, again_from_http(503, 0), ok).elapsed,
                     AGAIN_SECONDS(1));
    again_status status = PLAY(NULL, &idempotent, again_from_http(429, AGAIN_SECONDS(7200)));
    assert_int_equal(status.reason, AGAIN_STOP_RETRY_AFTER);
    assert_int_equal(status.last.retry_after, AGAIN_SECONDS(7200));
    assert_int_equal(status.elapsed, 0);
}

TEST(reasons_come_in_their_stated_order)
{
    again_policy policy = {.attempts = 1, .deadline = AGAIN_SECONDS(5)};
    again_outcome outcome = {AGAIN_PERMANENT, AGAIN_NO_RETRY, 0, AGAIN_SECONDS(100)};
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_PERMANENT);
    outcome.verdict = AGAIN_UNSURE;
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_UNSAFE);
    outcome.verdict = AGAIN_TRANSIENT;
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_ATTEMPTS);
    policy.attempts = 2;
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_NESTED);
    outcome.flags = 0;
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_RETRY_AFTER);
    outcome.retry_after = AGAIN_SECONDS(10);
    assert_int_equal(PLAY(&policy, NULL, outcome).reason, AGAIN_STOP_DEADLINE);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each layer */
static int requests_through(int layers, const again_context *context, again_ns *now)
{
    if (layers == 0)
        return 1;
    int requests = 0;
    again_call call;
    for (again_init(&call, NULL, context, *now); advance_to_attempt(&call, now);) {
        again_context inner = again_child(&call);
        requests += requests_through(layers - 1, &inner, now);
        again_report(&call, transient, *now);
    }
    return requests;
}

TEST(three_nested_layers_send_13_requests)
{
    assert_int_equal(requests_through(3, NULL, &(again_ns){0}), 13);
}

TEST(a_child_inherits_the_end_of_the_attempt_but_not_idempotence)
{
    again_call call;
    again_init(&call, &(again_policy){.timeout = AGAIN_SECONDS(2)}, &idempotent, 5);
    again_step(&call, 5, NULL);
    assert_int_equal(again_child(&call).not_after, AGAIN_SECONDS(2) + 5);
    assert_int_equal(again_child(&call).flags, 0);
}

TEST(misuse_stops_the_call_as_invalid)
{
    assert_int_equal(PLAY(NULL, NULL, (again_outcome){0}).reason, AGAIN_STOP_INVALID);
    assert_int_equal(PLAY(NULL, NULL, {AGAIN_OK, 1 << 15, 0, 0}).reason, AGAIN_STOP_INVALID);
    assert_int_equal(PLAY(&(again_policy){.delay = 500}, NULL, ok).reason, AGAIN_STOP_INVALID);
    assert_int_equal(PLAY(NULL, &(again_context){.flags = 1 << 9}, ok).reason, AGAIN_STOP_INVALID);

    again_call call;
    again_init(&call, NULL, NULL, 0);
    assert_int_equal(again_step(&call, 0, NULL), AGAIN_GO);
    assert_int_equal(again_step(&call, 0, NULL), AGAIN_STOP);
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_INVALID);
    assert_int_equal(again_status_of(&call)->flags, AGAIN_MAYBE_APPLIED);
}

TEST(time_that_runs_backwards_has_not_passed)
{
    again_call call, moved;
    again_ns until;
    again_init(&call, &steady, NULL, AGAIN_SECONDS(100));
    again_step(&call, AGAIN_SECONDS(100), NULL);
    again_report(&call, transient, AGAIN_SECONDS(50));
    moved = call;
    assert_int_equal(again_step(&moved, AGAIN_SECONDS(20), &until), AGAIN_WAIT);
    assert_int_equal(until, AGAIN_SECONDS(101));
    assert_int_equal(again_status_of(&moved)->elapsed, 0);
}

TEST(giving_up_reads_as_one_line)
{
    char line[200];
    again_status status = {.reason = AGAIN_STOP_ATTEMPTS,
                           .attempts = 5,
                           .elapsed = AGAIN_MS(9300),
                           .last = again_from_http(503, 0)};
    size_t length = again_status_format(&status, line, sizeof line);
    assert_string_equal(line, "gave up after 5 attempts in 9.3s: out of attempts (last code 503)");
    assert_int_equal(again_status_format(&status, line, 5), length);
    assert_string_equal(line, "gave");

    status = PLAY(NULL, &idempotent, again_from_http(429, AGAIN_SECONDS(7200)));
    again_status_format(&status, line, sizeof line);
    assert_contains(line, "for 2h (last code 429); it may have taken effect");
}

TEST(reason_names_are_pinned)
{
    char names[300], *end = names;
    for (again_reason reason = AGAIN_RUNNING; reason <= AGAIN_STOP_RATE + 1; reason++)
        end += sprintf(end, "%s ", again_reason_name(reason));
    assert_string_equal(names, "running succeeded permanent unsafe attempts nested retry-after "
                               "deadline breaker budget down cancelled local invalid too-large "
                               "changed overloaded rate unknown ");
}

static void count_event(int event, const again_status *status, void *counts)
{
    (void)status;
    ((int64_t *)counts)[event]++;
}

static void do_anything(again_call *call, uint64_t *seed, again_ns now)
{
    again_outcome outcome = {.verdict = AGAIN_TRANSIENT};
    if (pick(seed, 8) == 0)
        outcome = (again_outcome){(again_verdict)pick(seed, 6), (uint16_t)pick(seed, 5), 0,
                                  any_limit(seed) * (pick(seed, 3) - 1)};
    int64_t choice = pick(seed, 40);
    if (choice == 0)
        again_abandon(call, (again_reason)pick(seed, 18) - 2, now);
    else if (choice == 1 || (again_step(call, now, NULL) == AGAIN_GO && choice > 2))
        again_report(call, outcome, now);
}

TEST(no_order_of_calls_breaks_the_state_machine)
{
    uint64_t seed = 2;
    for (int round = 0; round < 20000; round++) {
        int64_t counts[AGAIN_EVENT_DONE + 1] = {0};
        again_policy policy = any_policy(&seed);
        again_context context = {.seed = seed, .hook = count_event, .user = counts};
        again_call call;
        const again_status *status = again_status_of(&call);
        again_init(&call, &policy, &context, pick(&seed, 9) ? 0 : INT64_MIN);
        for (int step = 0; step < 30; step++) {
            again_status before = *status;
            do_anything(&call, &seed, any_limit(&seed) * (pick(&seed, 5) ? 1 : -1));
            if (before.reason != AGAIN_RUNNING)
                assert_memory_equal(&before, status, sizeof before);
            assert_true(status->elapsed >= before.elapsed && status->wait >= 0);
            assert_true(status->flags >= before.flags);
            assert_true(status->attempts <= again_policy_resolve(&policy).attempts);
            assert_true(status->reason != AGAIN_SUCCEEDED || status->last.verdict == AGAIN_OK);
            assert_int_equal(counts[AGAIN_EVENT_ATTEMPT], status->attempts);
            assert_int_equal(counts[AGAIN_EVENT_DONE], status->reason != AGAIN_RUNNING);
        }
    }
}

static void write_status(int event, const again_status *status, void *log)
{
    (void)event;
    again_status_format(status, strchr(log, '\0'), 100);
    memcpy(strchr(log, '\0'), "|", 2);
}

TEST(a_hook_can_print_the_failure_and_the_wait)
{
    char log[600] = "";
    again_context context = {.flags = AGAIN_IDEMPOTENT, .hook = write_status, .user = log};
    PLAY(&steady, &context, again_from_http(503, 0), ok);
    assert_string_equal(log, "still running after 1 attempt in 0s|"
                             "attempt 1 failed (code 503); retrying in 1s|"
                             "still running after 2 attempts in 1s|"
                             "succeeded after 2 attempts in 1s|");
}

TEST(an_unknown_effect_is_as_unsafe_as_an_unsure_verdict)
{
    again_status status = PLAY(NULL, NULL, {AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN, 0, 0});
    assert_true(status.reason == AGAIN_STOP_PERMANENT && status.flags == AGAIN_MAYBE_APPLIED);
    status = PLAY(NULL, NULL, {AGAIN_TRANSIENT, AGAIN_EFFECT_UNKNOWN, 0, 0});
    assert_true(status.reason == AGAIN_STOP_UNSAFE && status.flags == AGAIN_MAYBE_APPLIED);
}

TEST(finishing_takes_the_outcome_and_pays_for_no_retry)
{
    char log[8] = "";
    again_budget budget = {0};
    again_context context = {.budget = &budget, .hook = note_event, .user = log};
    again_call call;
    again_init(&call, NULL, &context, 0);
    const again_status *status = again_status_of(&call);
    again_step(&call, 0, NULL);
    again_finish(&call, transient, AGAIN_STOP_CANCELLED, 5);
    assert_true(status->reason == AGAIN_STOP_CANCELLED && status->flags == 0);
    assert_true(status->last.code == transient.code && status->elapsed == 5);
    assert_between(budget_available(&budget, 5), 500, 500);

    again_finish(&call, unsure, AGAIN_STOP_CHANGED, 9);
    assert_true(status->reason == AGAIN_STOP_CHANGED && status->flags == AGAIN_MAYBE_APPLIED);
    assert_string_equal(log, "AD");

    again_init(&call, NULL, NULL, 0);
    again_finish(&call, ok, AGAIN_STOP_CANCELLED, 0);
    assert_int_equal(status->reason, AGAIN_STOP_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(there_is_no_wait_after_the_last_attempt),
        cmocka_unit_test(only_an_idempotent_call_repeats_what_may_have_taken_effect),
        cmocka_unit_test(progress_starts_the_count_of_attempts_and_the_backoff_over),
        cmocka_unit_test(progress_lifts_no_other_limit),
        cmocka_unit_test(maybe_applied_sticks),
        cmocka_unit_test(it_stops_as_soon_as_a_wait_would_reach_the_deadline),
        cmocka_unit_test(an_attempt_ends_by_the_earliest_limit_and_a_late_success_counts),
        cmocka_unit_test(nothing_starts_after_the_deadline),
        cmocka_unit_test(retry_after_is_a_floor_under_the_backoff),
        cmocka_unit_test(reasons_come_in_their_stated_order),
        cmocka_unit_test(three_nested_layers_send_13_requests),
        cmocka_unit_test(a_child_inherits_the_end_of_the_attempt_but_not_idempotence),
        cmocka_unit_test(misuse_stops_the_call_as_invalid),
        cmocka_unit_test(time_that_runs_backwards_has_not_passed),
        cmocka_unit_test(giving_up_reads_as_one_line),
        cmocka_unit_test(reason_names_are_pinned),
        cmocka_unit_test(no_order_of_calls_breaks_the_state_machine),
        cmocka_unit_test(a_hook_can_print_the_failure_and_the_wait),
        cmocka_unit_test(an_unknown_effect_is_as_unsafe_as_an_unsure_verdict),
        cmocka_unit_test(finishing_takes_the_outcome_and_pays_for_no_retry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
