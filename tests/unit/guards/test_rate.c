/* The rate guard, through the calls that use it, on a fake clock. */
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>

#define START AGAIN_SECONDS(1000)

static again_rate rate;
static again_context paced;
static const again_policy no_backoff = {.delay = AGAIN_ZERO};

static void use_rate(const char *text)
{
    again_rate_settings settings;
    assert_int_equal(again_rate_parse(&settings, text, NULL, 0), 0);
    assert_int_equal(again_rate_init(&rate, &settings), 0);
    paced = (again_context){.flags = AGAIN_IDEMPOTENT, .rate = &rate};
}

static again_rate_status status_at(again_ns now)
{
    again_rate_status status;
    again_rate_read(&rate, now, &status);
    return status;
}

static again_action arrive(again_call *call, const again_policy *policy, again_ns now)
{
    again_init(call, policy, &paced, now);
    return again_step(call, now, NULL);
}

/* When a call that arrives at `now` makes its attempt, which succeeds. */
static again_ns turn_from(again_ns now)
{
    assert_int_equal(play_at(&now, NULL, &paced, OUTCOMES(ok)).reason, AGAIN_SUCCEEDED);
    return now;
}

/* Steps calls that have arrived, the last one first, and notes when each gets its turn. */
static void run_queue(again_call *calls, size_t count, again_ns now, again_ns *turns)
{
    for (again_ns next = now; next != AGAIN_UNLIMITED;) {
        now = next;
        next = AGAIN_UNLIMITED;
        for (size_t i = count; i-- > 0;) {
            again_ns until;
            again_action action = again_step(&calls[i], now, &until);
            if (action == AGAIN_WAIT && until < next)
                next = until;
            if (action == AGAIN_GO) {
                turns[i] = now;
                again_report(&calls[i], ok, now);
            }
        }
    }
}

TEST(attempts_are_spaced_evenly_in_order_of_arrival)
{
    again_call calls[40];
    again_ns turns[COUNT_OF(calls)];
    use_rate("20/s");
    assert_int_equal(turn_from(START), START);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(arrive(&calls[i], NULL, START), AGAIN_WAIT);
    assert_int_equal(again_status_of(&calls[39])->wait, AGAIN_SECONDS(2));
    assert_int_equal(status_at(START).queued, 40);
    run_queue(calls, COUNT_OF(calls), START, turns);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(turns[i], START + AGAIN_MS(50) * (int64_t)(i + 1));
}

TEST(a_rest_earns_a_burst_and_no_more)
{
    use_rate("10/s,burst=3");
    for (again_ns now = -START; now <= START; now += START) {
        for (int i = 0; i < 3; i++)
            assert_int_equal(turn_from(now), now);
        assert_between(turn_from(now) - now, AGAIN_MS(100), AGAIN_MS(120));
    }
}

TEST(a_turn_that_would_come_too_late_stops_the_call_at_once)
{
    again_call call;
    use_rate("1/m");
    turn_from(START);
    assert_int_equal(arrive(&call, &(again_policy){.deadline = AGAIN_SECONDS(59)}, START),
                     AGAIN_STOP);
    char line[200];
    again_status_format(again_status_of(&call), line, sizeof line);
    assert_contains(line, "after 0 attempts in 0s: the rate limit leaves no turn in time; the next "
                          "is in 1m");
    paced.queue_timeout = AGAIN_SECONDS(59);
    assert_int_equal(arrive(&call, NULL, START), AGAIN_STOP);
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_RATE);
    assert_int_equal(status_at(START).refused, 2);
    assert_int_equal(turn_from(START + AGAIN_SECONDS(1)), START + AGAIN_SECONDS(60));
}

TEST(a_call_joins_the_queue_only_with_time_left_for_its_attempt)
{
    again_call call;
    use_rate("1/s");
    arrive(&call, NULL, START);
    again_report(&call, ok, START + AGAIN_MS(200));
    again_ns now = START + AGAIN_MS(500);
    assert_int_equal(arrive(&call, &(again_policy){.deadline = AGAIN_MS(600)}, now), AGAIN_STOP);
    assert_int_equal(arrive(&call, &(again_policy){.deadline = AGAIN_MS(950)}, now), AGAIN_WAIT);
}

TEST(calls_that_die_in_the_queue_cost_the_next_only_a_moment)
{
    again_call call;
    use_rate("1/m");
    turn_from(START);
    for (int i = 0; i < 20; i++)
        arrive(&call, NULL, START);
    assert_between(turn_from(START) - START, AGAIN_SECONDS(60), AGAIN_SECONDS(61));
    assert_int_equal(status_at(START + AGAIN_SECONDS(62)).queued, 0);
}

TEST(calls_that_are_abandoned_give_their_turns_back)
{
    again_call calls[3];
    use_rate("1/s");
    turn_from(START);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        arrive(&calls[i], NULL, START);
    again_abandon(&calls[2], AGAIN_STOP_CANCELLED, START);
    again_abandon(&calls[0], AGAIN_STOP_CANCELLED, START);
    assert_int_equal(status_at(START).queued, 1);
}

TEST(a_throttle_pauses_those_who_wait_already_and_keeps_their_order)
{
    again_call first, calls[5];
    again_ns turns[COUNT_OF(calls)];
    use_rate("10/s");
    arrive(&first, NULL, START);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        arrive(&calls[i], NULL, START);
    again_report(&first, again_from_http(429, AGAIN_SECONDS(5)), START);
    assert_int_equal(status_at(START).pause, AGAIN_SECONDS(5));
    run_queue(calls, COUNT_OF(calls), START, turns);
    assert_int_equal(turns[0], START + AGAIN_SECONDS(5));
    for (size_t i = 1; i < COUNT_OF(calls); i++)
        assert_true(turns[i] - turns[i - 1] >= AGAIN_MS(100));
}

TEST(a_pause_is_bounded_by_the_callers_limits)
{
    again_call call;
    use_rate("auto");
    after_one_attempt(NULL, &paced, again_from_http(429, AGAIN_SECONDS(50)), START);
    paced.queue_timeout = AGAIN_SECONDS(30);
    assert_int_equal(arrive(&call, NULL, START), AGAIN_STOP);
    paced.waits_out_pauses = true;
    assert_int_equal(arrive(&call, &(again_policy){.max_retry_after = AGAIN_SECONDS(40)}, START),
                     AGAIN_STOP);
    assert_int_equal(turn_from(START), START + AGAIN_SECONDS(50));
}

TEST(no_answer_pauses_for_more_than_an_hour)
{
    use_rate("auto");
    after_one_attempt(NULL, &paced, again_from_http(429, AGAIN_UNLIMITED), START);
    assert_int_equal(status_at(START).pause, AGAIN_SECONDS(3600));
}

TEST(a_retry_after_a_throttle_needs_no_budget_and_opens_no_breaker)
{
    again_budget budget;
    again_breaker breaker;
    again_budget_init(&budget, &(again_budget_settings){.reserve = AGAIN_ZERO});
    again_breaker_init(&breaker, &(again_breaker_settings){.failures = 1});
    use_rate("auto");
    paced.budget = &budget;
    again_outcome throttle = again_from_http(429, 0);
    assert_int_equal(PLAY(&no_backoff, &paced, transient, ok).reason, AGAIN_STOP_BUDGET);
    paced.breaker = &breaker;
    assert_int_equal(PLAY(&no_backoff, &paced, throttle, throttle, ok).reason, AGAIN_SUCCEEDED);
}

TEST(only_a_throttle_engages_auto)
{
    static const struct {
        again_outcome outcome;
        bool is_throttle;
    } cases[] = {
        {{AGAIN_UNSURE, AGAIN_OVERLOAD | AGAIN_THROTTLED, 429, 0}, true},
        {{AGAIN_UNSURE, AGAIN_OVERLOAD, 429, 0}, false},
        {{AGAIN_TRANSIENT, AGAIN_THROTTLED, 1, 0}, true},
        {{AGAIN_UNSURE, 0, 503, AGAIN_SECONDS(1)}, true},
        {{AGAIN_UNSURE, 0, 503, 0}, false},
        {{AGAIN_UNSURE, AGAIN_OVERLOAD, 504, 0}, false},
        {{AGAIN_UNSURE, AGAIN_HEALTHY, 409, AGAIN_SECONDS(1)}, false},
        {{AGAIN_OK, 0, 202, AGAIN_SECONDS(1)}, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        use_rate("auto");
        after_one_attempt(NULL, &paced, cases[i].outcome, START);
        assert_int_equal(status_at(START).per_second != 0, cases[i].is_throttle);
    }
}

TEST(auto_starts_below_what_was_accepted_and_lets_go_after_a_calm)
{
    again_call calls[50];
    use_rate("auto");
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(arrive(&calls[i], NULL, START), AGAIN_GO);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        again_report(&calls[i], i < 20 ? ok : again_from_http(429, 0), START);
    assert_between(status_at(START).per_second, 13.9, 14.1);
    assert_between(status_at(START + AGAIN_SECONDS(1)).per_second, 27.9, 28.1);
    assert_true(status_at(START + AGAIN_SECONDS(60)).per_second == 0);
}

TEST(a_rate_comes_back_within_seconds_after_an_outage_that_asked_for_waits)
{
    use_rate("100/s");
    again_ns now = START;
    for (int i = 0; i < 20; i++)
        play_at(&now, &no_backoff, &paced, OUTCOMES(again_from_http(503, AGAIN_SECONDS(1))));
    assert_true(status_at(now).per_second < 10);
    assert_true(status_at(now + AGAIN_SECONDS(10)).per_second == 100);
}

TEST(attempts_stop_at_the_end_of_a_quota_before_any_throttle)
{
    again_call call, other;
    use_rate("auto");
    arrive(&call, NULL, START);
    arrive(&other, NULL, START);
    again_report_quota(&call, 3, AGAIN_SECONDS(10), START);
    /* `other` is in flight, and takes one of the three. */
    assert_between(turn_from(turn_from(START)) - START, 0, AGAIN_MS(100));
    assert_int_equal(turn_from(START + AGAIN_SECONDS(1)), START + AGAIN_SECONDS(10));
}

TEST(after_the_end_of_one_window_each_later_one_gets_its_burst_and_no_more)
{
    use_rate("10/10s,burst=10");
    for (int i = 0; i < 10; i++)
        turn_from(START);
    again_ns now = START + AGAIN_SECONDS(1);
    after_one_attempt(NULL, &paced, again_from_http(429, AGAIN_SECONDS(9)), now);
    int in_window[4] = {0};
    for (int i = 0; i < 30; i++) {
        now = turn_from(now);
        assert_true(now < START + AGAIN_SECONDS(40));
        in_window[(now - START) / AGAIN_SECONDS(10)]++;
    }
    assert_memory_equal(in_window, ((int[]){0, 10, 10, 10}), sizeof in_window);
}

TEST(a_damaged_word_does_not_stop_calls)
{
    enum { FIRST_WORD_OF_STATE = sizeof(again_rate_settings) / sizeof rate.opaque[0] };
    for (size_t word = FIRST_WORD_OF_STATE; word < COUNT_OF(rate.opaque); word++) {
        for (int fill = 0x11; fill <= 0xff; fill += 0x11) {
            use_rate("10/s,burst=2");
            turn_from(START);
            memset(&rate.opaque[word], fill, sizeof rate.opaque[word]);
            assert_between(turn_from(START) - START, 0, AGAIN_SECONDS(1));
        }
    }
}

TEST(a_slow_answers_quota_is_out_of_date)
{
    again_call slow, quick;
    use_rate("auto");
    arrive(&slow, NULL, START);
    arrive(&quick, NULL, START);
    again_report_quota(&quick, 100, AGAIN_SECONDS(60), START);
    again_report_quota(&slow, 0, AGAIN_SECONDS(30), START);
    assert_int_equal(turn_from(START), START);
}

static void answer_with_quota(int64_t remaining, again_ns reset_after, again_outcome outcome,
                              again_ns now)
{
    again_call call;
    assert_int_equal(arrive(&call, &(again_policy){.attempts = 1}, now), AGAIN_GO);
    again_report_quota(&call, remaining, reset_after, now);
    again_report(&call, outcome, now);
}

/* Uses the last 10 attempts of a bucket that holds 3,600 and gains 10 a second. */
static void drain_bucket(again_ns now)
{
    for (int64_t left = 9; left >= 0; left--)
        answer_with_quota(left, (3600 - left) * AGAIN_MS(100), ok, now);
}

TEST(a_spent_token_bucket_is_used_as_it_refills)
{
    use_rate("auto");
    drain_bucket(START);
    for (int64_t i = 1; i <= 20; i++)
        assert_int_equal(turn_from(START + (i - 1) * AGAIN_MS(100)), START + i * AGAIN_MS(100));
}

TEST(a_token_bucket_serves_its_queue_in_order_of_arrival)
{
    again_call in_flight, calls[10];
    again_ns turns[COUNT_OF(calls)], now = START + AGAIN_MS(100);
    use_rate("auto");
    drain_bucket(START);
    assert_int_equal(arrive(&in_flight, NULL, now), AGAIN_GO);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        /* The last one arrives just as an answer shows room. */
        if (i == COUNT_OF(calls) - 1)
            again_report_quota(&in_flight, 1, 3599 * AGAIN_MS(100), now);
        assert_int_equal(arrive(&calls[i], NULL, now), AGAIN_WAIT);
    }
    run_queue(calls, COUNT_OF(calls), now, turns);
    for (size_t i = 1; i < COUNT_OF(calls); i++)
        assert_true(turns[i] > turns[i - 1]);
}

TEST(a_window_is_waited_out_even_after_a_bucket)
{
    use_rate("auto");
    drain_bucket(START);
    again_ns now = START + AGAIN_SECONDS(1), end = now + AGAIN_SECONDS(30);
    for (int64_t left = 9; left >= 0; left--, now += AGAIN_MS(10))
        answer_with_quota(left, end - now, ok, now);
    assert_int_equal(turn_from(now), end);
}

TEST(a_turn_to_a_longer_quota_is_not_taken_for_a_bucket)
{
    use_rate("auto");
    answer_with_quota(9, AGAIN_SECONDS(1), ok, START);
    answer_with_quota(0, AGAIN_SECONDS(50), ok, START);
    assert_int_equal(turn_from(START), START + AGAIN_SECONDS(50));
}

TEST(a_throttles_wait_wins_over_the_reset_of_its_quota)
{
    use_rate("auto");
    answer_with_quota(0, AGAIN_SECONDS(360), again_from_http(429, AGAIN_MS(100)), START);
    assert_int_equal(status_at(START).pause, AGAIN_MS(100));
    answer_with_quota(0, AGAIN_SECONDS(360), ok, START + AGAIN_SECONDS(2));
    assert_int_equal(status_at(START + AGAIN_SECONDS(2)).pause, AGAIN_MS(100));
}

TEST(a_pause_from_before_a_reboot_blocks_nothing)
{
    use_rate("1/h");
    after_one_attempt(NULL, &paced, again_from_http(429, AGAIN_SECONDS(600)), START);
    assert_int_equal(turn_from(AGAIN_SECONDS(20)), AGAIN_SECONDS(20));
    assert_int_equal(turn_from(AGAIN_SECONDS(20)), AGAIN_SECONDS(3620));
}

/* The first to hang up leaves its ticket in the middle, and all later ones pile up behind it. */
TEST(callers_who_keep_hanging_up_do_not_stop_the_queue)
{
    again_call calls[3];
    int sent = 0;
    use_rate("10/s");
    turn_from(START);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(arrive(&calls[i], NULL, START), AGAIN_WAIT);
    for (int i = 1; i <= 10000; i++) {
        again_ns now = START + AGAIN_MS(i);
        again_call *call = &calls[(size_t)i % COUNT_OF(calls)];
        again_abandon(call, AGAIN_STOP_CANCELLED, now);
        if (arrive(call, NULL, now) == AGAIN_GO) {
            again_report(call, ok, now);
            sent++;
        }
    }
    assert_between(sent, 75, 100);
}

TEST(those_who_left_the_middle_of_the_queue_delay_nobody)
{
    again_call calls[100], late;
    use_rate("1/s");
    turn_from(START);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(arrive(&calls[i], NULL, START), AGAIN_WAIT);
    for (size_t i = 1; i < COUNT_OF(calls) - 1; i++)
        again_abandon(&calls[i], AGAIN_STOP_CANCELLED, START);
    assert_int_equal(status_at(START).queued, 2);
    assert_int_equal(arrive(&late, NULL, START), AGAIN_WAIT);
    assert_int_equal(again_status_of(&late)->wait, AGAIN_SECONDS(3));
}

static _Atomic again_ns shared_clock;
static atomic_int let_through;

static void *race(void *unused)
{
    for (int i = 0; i < 20000; i++) {
        again_call call;
        again_ns now = atomic_fetch_add(&shared_clock, 10000);
        if (arrive(&call, NULL, now) == AGAIN_GO)
            let_through++;
        else
            again_abandon(&call, AGAIN_STOP_CANCELLED, now);
    }
    return unused;
}

TEST(racing_threads_keep_to_the_rate)
{
    pthread_t threads[4];
    use_rate("1000/s");
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, race, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    /* The clock ran for 0.8 s. How much of that is used depends on when threads lose their core. */
    assert_between(let_through, 1, 800);
    assert_int_equal(status_at(shared_clock).attempts, let_through);
}

TEST(a_rate_is_read_as_people_write_it)
{
    static const char *const cases[][2] = {
        {"20/s", "20/s"},
        {" 20 / S\r\n", "20/s"},
        {"600/m", "10/s"},
        {"100/min", "100/m"},
        {"5000/h", "5000/h"},
        {"1000 requests per Day", "1000/d"},
        {"20r/s", "20/s"},
        {"20 req/sec", "20/s"},
        {"1 request per second", "1/s"},
        {"20 QPS", "20/s"},
        {"500 RPM", "500/m"},
        {"0.5/s", "30/m"},
        {"200/10s", "20/s"},
        {"900 per 15 minutes", "1/s"},
        {"1/7s", "1/7s"},
        {"10/7s", "1/700ms"},
        {"0.50000000001/s", "30/m"},
        {"9999999.0001/s", "9999999.0001/s"},
        {"922303720367/4001d", "2668.0358856090375/s"},
        {"AUTO", "auto"},
        {"20/s burst=5", "20/s,burst=5"},
        {"auto, Burst = 5", "auto,burst=5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_rate_settings settings;
        char text[200] = "";
        if (again_rate_parse(&settings, cases[i][0], text, sizeof text) == 0)
            again_rate_format(&settings, text, sizeof text);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(a_bad_rate_gets_a_message_that_shows_a_good_one)
{
    static const char *const cases[][2] = {
        {"20", "\"20\" has no unit; write one like 20/s, 600/m, 5000/h or auto"},
        {"0/s", "is zero, so nothing would ever be sent; write one like 20/s"},
        {"fast", "is not a rate; write one like 20/s"},
        {"", "is not a rate"},
        {"-5/s", "is not a rate"},
        {"5s", "has no unit that is known; write one like 20/s"},
        {"5/10", "has no unit that is known"},
        {"5/0s", "has no unit that is known"},
        {"5/month", "has no unit that is known"},
        {"5,000/h", "has a comma"},
        {"0,5/s", "has a comma"},
        {"5 000/h", "needs its number in plain digits"},
        {"5_000/h", "needs its number in plain digits"},
        {"5k/h", "needs its number in plain digits"},
        {"burst=5", "\"burst=5\" is not a rate"},
        {"5/s,burst=0", "burst must be from 1"},
        {"5/s,size=2", "unknown setting \"size\""},
        {"99999999/s", "must be from"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_rate_settings settings = {.per_second = 7};
        char why[200];
        assert_int_equal(again_rate_parse(&settings, cases[i][0], why, sizeof why), -EINVAL);
        assert_contains(why, cases[i][1]);
        assert_true(settings.per_second == 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attempts_are_spaced_evenly_in_order_of_arrival),
        cmocka_unit_test(a_rest_earns_a_burst_and_no_more),
        cmocka_unit_test(a_turn_that_would_come_too_late_stops_the_call_at_once),
        cmocka_unit_test(a_call_joins_the_queue_only_with_time_left_for_its_attempt),
        cmocka_unit_test(calls_that_die_in_the_queue_cost_the_next_only_a_moment),
        cmocka_unit_test(calls_that_are_abandoned_give_their_turns_back),
        cmocka_unit_test(a_throttle_pauses_those_who_wait_already_and_keeps_their_order),
        cmocka_unit_test(a_pause_is_bounded_by_the_callers_limits),
        cmocka_unit_test(no_answer_pauses_for_more_than_an_hour),
        cmocka_unit_test(a_retry_after_a_throttle_needs_no_budget_and_opens_no_breaker),
        cmocka_unit_test(only_a_throttle_engages_auto),
        cmocka_unit_test(auto_starts_below_what_was_accepted_and_lets_go_after_a_calm),
        cmocka_unit_test(a_rate_comes_back_within_seconds_after_an_outage_that_asked_for_waits),
        cmocka_unit_test(attempts_stop_at_the_end_of_a_quota_before_any_throttle),
        cmocka_unit_test(after_the_end_of_one_window_each_later_one_gets_its_burst_and_no_more),
        cmocka_unit_test(a_damaged_word_does_not_stop_calls),
        cmocka_unit_test(a_slow_answers_quota_is_out_of_date),
        cmocka_unit_test(a_spent_token_bucket_is_used_as_it_refills),
        cmocka_unit_test(a_token_bucket_serves_its_queue_in_order_of_arrival),
        cmocka_unit_test(a_window_is_waited_out_even_after_a_bucket),
        cmocka_unit_test(a_turn_to_a_longer_quota_is_not_taken_for_a_bucket),
        cmocka_unit_test(a_throttles_wait_wins_over_the_reset_of_its_quota),
        cmocka_unit_test(a_pause_from_before_a_reboot_blocks_nothing),
        cmocka_unit_test(callers_who_keep_hanging_up_do_not_stop_the_queue),
        cmocka_unit_test(those_who_left_the_middle_of_the_queue_delay_nobody),
        cmocka_unit_test(racing_threads_keep_to_the_rate),
        cmocka_unit_test(a_rate_is_read_as_people_write_it),
        cmocka_unit_test(a_bad_rate_gets_a_message_that_shows_a_good_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
