#include "support.h"

#include <pthread.h>
#include <stdio.h>

static again_budget budget;
static const again_context shared = {.budget = &budget};
static const again_policy steady = {.backoff = AGAIN_BACKOFF_FIXED};
static const again_outcome overload = {AGAIN_TRANSIENT, AGAIN_OVERLOAD, 0, 0};

static void use_budget(const char *text)
{
    again_budget_settings settings = {0};
    assert_int_equal(again_budget_parse(&settings, text, NULL, 0), 0);
    assert_int_equal(again_budget_init(&budget, &settings), 0);
}

static again_call failed_at(again_ns now, again_outcome outcome)
{
    return after_one_attempt(&steady, &shared, outcome, now);
}

static bool granted(again_ns now, again_outcome outcome)
{
    again_call call = failed_at(now, outcome);
    return again_status_of(&call)->reason == AGAIN_RUNNING;
}

static int drain(again_ns now, again_outcome outcome)
{
    int retries = 0;
    while (retries < 10000 && granted(now, outcome))
        retries++;
    return retries;
}

static void answer(int calls, again_ns now)
{
    while (calls-- > 0)
        after_one_attempt(NULL, &shared, calls % 2 ? ok : permanent, now);
}

TEST(zeroed_memory_is_the_default_budget)
{
    char text[200];
    memset(&budget, 0, sizeof budget);
    format_budget(&budget, text, sizeof text);
    assert_string_equal(text, "percent=33.333333333333336,reserve=500,refill=20s,hold=on");
    assert_int_equal(drain(0, transient), 500);
    answer(10, 0);
    assert_int_equal(drain(0, transient), 5);
    assert_int_equal(drain(AGAIN_SECONDS(60), transient), 3);
    use_budget(text);
    assert_int_equal(drain(0, overload), 200);
    answer(10, 0);
    assert_int_equal(drain(0, overload), 2);
}

TEST(a_quiet_client_always_gets_its_retry)
{
    use_budget("");
    for (int minute = 0; minute < 24 * 60; minute++) {
        again_ns now = AGAIN_SECONDS(60) * minute;
        assert_int_equal(play_at(&now, NULL, &shared, OUTCOMES(transient, ok)).reason, 0);
    }
}

TEST(answers_earn_retries_up_to_the_reserve)
{
    use_budget("percent=10,reserve=50");
    drain(0, transient);
    answer(90, 0);
    assert_int_equal(drain(0, transient), 10);
    answer(1000000, 0);
    assert_int_equal(drain(0, transient), 50);
}

TEST(an_empty_budget_never_touches_a_first_attempt)
{
    use_budget("percent=0,reserve=0");
    again_status status = PLAY(NULL, &shared, transient);
    assert_int_equal(status.reason, AGAIN_STOP_BUDGET);
    assert_int_equal(status.attempts, 1);
    assert_int_equal(PLAY(NULL, &shared, ok).elapsed, 0);
}

TEST(a_healthy_call_writes_nothing)
{
    use_budget("");
    again_budget before = budget;
    answer(10, AGAIN_SECONDS(1000));
    assert_memory_equal(&before, &budget, sizeof budget);
}

TEST(a_lone_call_gets_all_its_attempts)
{
    use_budget("");
    assert_int_equal(PLAY(NULL, &shared, transient).attempts, 5);
}

/* Leaves a down period that has lasted 20 s at `now`, and returns a call that failed in it. */
static again_call caught_in_outage(again_ns now, again_outcome outcome)
{
    again_policy once = {.attempts = 1};
    failed_at(now - AGAIN_SECONDS(20), transient);
    for (int ago = 19; ago > 0; ago--)
        after_one_attempt(&once, &shared, transient, now - AGAIN_SECONDS(ago));
    return failed_at(now, outcome);
}

/* Steps a call until it ends or is sent, while a new call fails every quarter of a second. */
static bool is_sent_amid_failures(again_call *call, again_ns *now)
{
    again_action action;
    while ((action = again_step(call, *now, NULL)) == AGAIN_WAIT)
        after_one_attempt(&(again_policy){.attempts = 1}, &shared, transient,
                          *now += AGAIN_MS(250));
    return action == AGAIN_GO;
}

TEST(while_new_calls_fail_a_call_is_held_and_pays_once)
{
    use_budget("refill=unlimited");
    again_ns now = AGAIN_SECONDS(20);
    again_call call = caught_in_outage(now, transient);
    assert_false(is_sent_amid_failures(&call, &now));
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_DOWN);
    assert_int_equal(again_status_of(&call)->attempts, 1);
    assert_int_equal(now, AGAIN_SECONDS(25));
    assert_between(budget_available(&budget, now), 498, 498);
}

/* Plays the two calls of the timeline in docs/guards.md. */
static void play_timeline(again_ns recovery, char *story, size_t size)
{
    const again_policy policy = {.attempts = 3, .jitter = AGAIN_JITTER_NONE};
    again_ns due[] = {0, AGAIN_MS(500)};
    again_call calls[2];
    use_budget("");
    for (int i = 0; i < 2; i++)
        again_init(&calls[i], &policy, &shared, due[i]);
    for (size_t length = 0; due[0] != due[1] && length < size;) {
        int i = due[1] < due[0];
        again_ns now = due[i];
        bool is_sent = again_step(&calls[i], now, &due[i]) == AGAIN_GO;
        if (is_sent) {
            again_report(&calls[i], now < recovery ? transient : ok, now);
            due[i] = now + again_status_of(&calls[i])->wait;
        }
        again_reason reason = again_status_of(&calls[i])->reason;
        if (reason != AGAIN_RUNNING)
            due[i] = AGAIN_UNLIMITED;
        length +=
            (size_t)snprintf(story + length, size - length, "%g %c %s, %s; ", (double)now / 1e9,
                             "AB"[i], is_sent ? "sent" : "held", again_reason_name(reason));
    }
}

TEST(the_hold_follows_the_timeline_in_the_manual)
{
    char story[400];
    play_timeline(AGAIN_SECONDS(4), story, sizeof story);
    assert_string_equal(story, "0 A sent, running; 0.5 B sent, running; 1 A sent, running; "
                               "1.5 B held, running; 3 A sent, attempts; 3.5 B held, running; "
                               "4.5 B sent, succeeded; ");
    play_timeline(AGAIN_SECONDS(10), story, sizeof story);
    assert_non_null(strstr(story, "3.5 B held, running; 4.5 B sent, down; "));
}

TEST(after_a_timeout_only_an_answer_or_a_long_pause_ends_the_hold)
{
    use_budget("");
    again_call call = caught_in_outage(AGAIN_SECONDS(20), overload), twin = call;
    assert_int_equal(again_step(&call, AGAIN_MS(49999), NULL), AGAIN_WAIT);
    assert_int_equal(again_step(&twin, AGAIN_MS(50000), NULL), AGAIN_GO);
    assert_int_equal(again_step(&call, AGAIN_MS(51000), NULL), AGAIN_WAIT);
    answer(1, AGAIN_MS(51000));
    assert_int_equal(again_step(&call, AGAIN_MS(52000), NULL), AGAIN_GO);
}

TEST(a_call_that_was_held_keeps_its_attempts_for_after_the_outage)
{
    use_budget("");
    again_ns now = AGAIN_SECONDS(20);
    again_call call = caught_in_outage(now, transient);
    for (int held = 0; held < 4; held++) {
        failed_at(now += AGAIN_SECONDS(1), transient);
        assert_int_equal(again_step(&call, now, NULL), AGAIN_WAIT);
    }
    answer(1, now);
    while (is_sent_amid_failures(&call, &now))
        again_report(&call, transient, now);
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_ATTEMPTS);
    assert_int_equal(again_status_of(&call)->attempts, 5);
}

TEST(a_down_period_is_forgotten_after_a_minute)
{
    use_budget("");
    caught_in_outage(AGAIN_SECONDS(20), transient);
    assert_int_equal(play_at(&(again_ns){AGAIN_SECONDS(81)}, NULL, &shared, &transient, 1).attempts,
                     5);
}

TEST(the_hold_can_be_turned_off_and_obeys_the_deadline)
{
    use_budget("hold=off");
    again_call call = caught_in_outage(AGAIN_SECONDS(20), transient);
    assert_int_equal(again_step(&call, AGAIN_SECONDS(21), NULL), AGAIN_GO);

    use_budget("");
    again_ns now = AGAIN_SECONDS(20);
    caught_in_outage(now, transient);
    again_policy hurried = {.backoff = AGAIN_BACKOFF_FIXED, .deadline = AGAIN_MS(2500)};
    call = after_one_attempt(&hurried, &shared, transient, now);
    assert_false(is_sent_amid_failures(&call, &now));
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_DEADLINE);
    assert_int_equal(now, AGAIN_MS(22250));
}

TEST(giving_up_on_an_overloaded_dependency_halves_the_balance)
{
    use_budget("refill=unlimited");
    again_ns now = AGAIN_SECONDS(20);
    again_call call = caught_in_outage(now, overload);
    assert_false(advance_to_attempt(&call, &now));
    assert_between(budget_available(&budget, now), 248.25, 248.25);
}

TEST(a_time_from_before_a_reboot_earns_nothing_and_blocks_nothing)
{
    use_budget("");
    caught_in_outage(AGAIN_SECONDS(1000000), transient);
    drain(AGAIN_SECONDS(1000000), transient);
    assert_false(granted(AGAIN_SECONDS(10), transient));
    assert_int_equal(
        play_at(&(again_ns){AGAIN_SECONDS(110)}, NULL, &shared, &transient, 1).attempts, 5);
}

TEST(bad_settings_are_refused_with_their_cause)
{
    static const char *const cases[][2] = {
        {"percent=100", "below 100"},    {"reserve=unlimited", "1000000"}, {"refill=0", "refill"},
        {"hold=maybe", "use on or off"}, {"ratio=2", "unknown setting"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char why[200];
        again_budget_settings settings = {.reserve = 7};
        assert_int_equal(again_budget_parse(&settings, cases[i][0], why, sizeof why), -EINVAL);
        assert_contains(why, cases[i][1]);
        assert_int_equal(settings.reserve, 7);
    }
    assert_int_equal(again_budget_init(&budget, &(again_budget_settings){.percent = 100}), -EINVAL);
}

TEST(the_bound_holds_over_every_stretch_of_any_history)
{
    uint64_t seed = 5;
    for (int round = 0; round < 300; round++) {
        again_budget_settings settings = {.percent = 1 + (double)pick(&seed, 900) / 10,
                                          .reserve = 1 + pick(&seed, 30),
                                          .refill = AGAIN_MS(1 + pick(&seed, 5000))};
        again_budget_init(&budget, &settings);
        /* excess: retries less earnings so far. Its rise over any stretch is what is bounded. */
        double excess = 0, lowest = 0;
        again_ns now = pick(&seed, AGAIN_SECONDS(1000000));
        for (int step = 0; step < 2000; step++) {
            again_ns gap = pick(&seed, 50) ? pick(&seed, AGAIN_MS(5)) : pick(&seed, AGAIN_MS(9000));
            now += gap;
            excess -= (double)gap / (double)settings.refill;
            if (pick(&seed, 2 + round % 20) == 0) {
                answer(1, now);
                excess -= settings.percent / (100 - settings.percent);
            }
            lowest = excess < lowest ? excess : lowest;
            excess += granted(now, pick(&seed, 9) ? transient : overload);
            assert_between(excess - lowest, 0, (double)settings.reserve + 1);
        }
    }
}

enum { THREADS = 4, ROUNDS = 20000 };

static void *answer_once_and_fail_twice(void *retries)
{
    for (int i = 0; i < ROUNDS; i++) {
        *(int *)retries += granted(0, transient) + granted(0, transient);
        answer(1, 0);
    }
    return NULL;
}

TEST(threads_neither_lose_nor_invent_a_retry)
{
    use_budget("reserve=5000");
    pthread_t threads[THREADS];
    int retries[THREADS] = {0};
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, answer_once_and_fail_twice, &retries[i]);
    int total = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += retries[i];
    }
    assert_int_equal(total + drain(0, transient), 5000 + THREADS * ROUNDS / 2);
}

TEST(one_old_failure_holds_no_later_call)
{
    for (int gap = 2; gap <= 70; gap++) {
        use_budget("");
        again_ns now = AGAIN_SECONDS(gap);
        after_one_attempt(NULL, &shared, unsure, 0);
        again_status status = play_at(&now, &steady, &shared, OUTCOMES(transient, ok));
        assert_true(status.reason == AGAIN_SUCCEEDED && status.elapsed == AGAIN_SECONDS(1));
    }
}

TEST(a_rest_of_any_length_refills_it)
{
    static const char *const settings[] = {"refill=10ms", "refill=100us", "refill=1s"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        use_budget(settings[i]);
        for (again_ns now = 0, hours = 1; hours < 5000; hours += 1 + hours / 25) {
            assert_int_equal(drain(now, transient), 500);
            now += AGAIN_SECONDS(3600) * hours;
            assert_between(budget_available(&budget, now), 500, 500);
        }
    }
}

static void answer_for(int seconds, int rate, again_ns *now)
{
    for (; seconds > 0; seconds--, *now += AGAIN_SECONDS(1))
        answer(rate, *now);
}

TEST(a_reserve_that_is_a_time_follows_the_traffic)
{
    again_ns now = AGAIN_SECONDS(1000);
    use_budget("reserve=10s,refill=unlimited");
    assert_int_equal(budget_available(&budget, now), 500);
    answer_for(35, 400, &now);
    assert_int_equal(budget_available(&budget, now), 4000);
    answer_for(30, 100, &now);
    assert_int_equal(budget_available(&budget, now), 1000);
    answer(1, now + AGAIN_SECONDS(60));
    assert_int_equal(budget_available(&budget, now), 500);
}

TEST(an_outage_does_not_shrink_a_reserve_that_is_a_time)
{
    again_ns now = AGAIN_SECONDS(1000);
    use_budget("reserve=10s,refill=unlimited");
    answer_for(20, 400, &now);
    for (int i = 0; i < 1000; i++)
        assert_true(granted(now, transient));
    answer_for(100, 2, &now);
    assert_int_equal(drain(now + AGAIN_SECONDS(600), transient), 4000 - 1000 + 100);
}

TEST(a_reserve_is_a_count_or_a_time)
{
    char text[200];
    again_budget_settings settings = {.reserve = 7};
    assert_int_equal(again_budget_parse(&settings, "Reserve = 1.5 Minutes", NULL, 0), 0);
    assert_true(settings.reserve == 0 && settings.reserve_time == AGAIN_SECONDS(90));
    assert_int_equal(again_budget_parse(&settings, "reserve=10", NULL, 0), 0);
    assert_true(settings.reserve == 10 && settings.reserve_time == 0);
    const char *const bad[] = {"reserve=0s", "reserve=2h", "reserve=1.5", "reserve=5k"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(again_budget_parse(&settings, bad[i], NULL, 0), -EINVAL);
    settings.reserve_time = AGAIN_SECONDS(10);
    assert_int_equal(again_budget_init(&budget, &settings), -EINVAL);
    use_budget("percent=10,reserve=10s");
    format_budget(&budget, text, sizeof text);
    assert_string_equal(text, "percent=10,reserve=10s,refill=20s,hold=on");
}

TEST(the_status_shows_the_hold_until_an_answer_ends_it)
{
    again_budget_status status;
    use_budget("reserve=10");
    after_one_attempt(NULL, &shared, transient, AGAIN_MS(100));
    after_one_attempt(NULL, &shared, transient, AGAIN_MS(200));
    again_budget_read(&budget, AGAIN_MS(200), &status);
    assert_true(status.is_holding && status.available == 8 && status.settings.reserve == 10);
    answer(1, AGAIN_MS(200));
    again_budget_read(&budget, AGAIN_MS(200), &status);
    assert_false(status.is_holding);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zeroed_memory_is_the_default_budget),
        cmocka_unit_test(a_quiet_client_always_gets_its_retry),
        cmocka_unit_test(answers_earn_retries_up_to_the_reserve),
        cmocka_unit_test(an_empty_budget_never_touches_a_first_attempt),
        cmocka_unit_test(a_healthy_call_writes_nothing),
        cmocka_unit_test(a_lone_call_gets_all_its_attempts),
        cmocka_unit_test(while_new_calls_fail_a_call_is_held_and_pays_once),
        cmocka_unit_test(the_hold_follows_the_timeline_in_the_manual),
        cmocka_unit_test(after_a_timeout_only_an_answer_or_a_long_pause_ends_the_hold),
        cmocka_unit_test(a_call_that_was_held_keeps_its_attempts_for_after_the_outage),
        cmocka_unit_test(a_down_period_is_forgotten_after_a_minute),
        cmocka_unit_test(the_hold_can_be_turned_off_and_obeys_the_deadline),
        cmocka_unit_test(giving_up_on_an_overloaded_dependency_halves_the_balance),
        cmocka_unit_test(a_time_from_before_a_reboot_earns_nothing_and_blocks_nothing),
        cmocka_unit_test(bad_settings_are_refused_with_their_cause),
        cmocka_unit_test(the_bound_holds_over_every_stretch_of_any_history),
        cmocka_unit_test(threads_neither_lose_nor_invent_a_retry),
        cmocka_unit_test(one_old_failure_holds_no_later_call),
        cmocka_unit_test(a_rest_of_any_length_refills_it),
        cmocka_unit_test(a_reserve_that_is_a_time_follows_the_traffic),
        cmocka_unit_test(an_outage_does_not_shrink_a_reserve_that_is_a_time),
        cmocka_unit_test(a_reserve_is_a_count_or_a_time),
        cmocka_unit_test(the_status_shows_the_hold_until_an_answer_ends_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
