#include "support.h"

#include <pthread.h>
#include <stdatomic.h>

static again_breaker breaker;
static const again_context guarded = {.breaker = &breaker};

static bool admitted(again_call *call, again_ns now)
{
    again_init(call, NULL, &guarded, now);
    return again_step(call, now, NULL) == AGAIN_GO;
}

static void fail_times(int count)
{
    while (count-- > 0)
        after_one_attempt(NULL, &guarded, transient, 0);
}

static int set_up(void **state)
{
    (void)state;
    memset(&breaker, 0, sizeof breaker);
    return 0;
}

#define tear_down NULL

TEST(five_failures_in_a_row_open_it)
{
    fail_times(4);
    after_one_attempt(NULL, &guarded, permanent, 0);
    fail_times(4);
    assert_false(breaker_is_open(&breaker));
    assert_int_equal(PLAY(NULL, &guarded, transient).reason, AGAIN_STOP_BREAKER);
    again_status refused = PLAY(NULL, &guarded, ok);
    assert_int_equal(refused.reason, AGAIN_STOP_BREAKER);
    assert_int_equal(refused.attempts, 0);
}

TEST(only_a_probe_since_it_opened_closes_it)
{
    again_call early, first, second, other;
    assert_true(admitted(&early, 0));
    fail_times(5);
    assert_false(admitted(&other, AGAIN_MS(9999)));
    assert_true(admitted(&first, AGAIN_SECONDS(10)));
    assert_false(admitted(&other, AGAIN_SECONDS(19)));
    assert_true(admitted(&second, AGAIN_SECONDS(20)));
    again_report(&early, ok, AGAIN_SECONDS(21));
    assert_true(breaker_is_open(&breaker));
    again_report(&first, ok, AGAIN_SECONDS(21));
    assert_false(breaker_is_open(&breaker));

    for (int i = 0; i < 5; i++)
        after_one_attempt(NULL, &guarded, transient, AGAIN_SECONDS(22));
    again_report(&second, ok, AGAIN_SECONDS(23));
    assert_true(breaker_is_open(&breaker));
}

TEST(a_failed_probe_leaves_it_open_and_spends_no_budget)
{
    again_budget budget = {0};
    again_context both = {.breaker = &breaker, .budget = &budget};
    again_breaker_init(&breaker, &(again_breaker_settings){.failures = 1, .cooldown = AGAIN_MS(5)});
    fail_times(1);
    again_status status = play_at(&(again_ns){AGAIN_MS(5)}, NULL, &both, &transient, 1);
    assert_true(status.attempts == 1 && status.reason == AGAIN_STOP_BREAKER);
    assert_between(budget_available(&budget, 0), 500, 500);
}

TEST(bad_settings_are_refused)
{
    again_breaker_settings cases[] = {{.failures = -1}, {.cooldown = 10}, {.flags = 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(again_breaker_init(&breaker, &cases[i]), -EINVAL);
}

static void *try_each_cooldown(void *probes)
{
    again_call call;
    for (int round = 1; round <= 10000; round++)
        *(atomic_int *)probes += admitted(&call, AGAIN_SECONDS(10) * round);
    return NULL;
}

TEST(racing_threads_get_one_probe_for_each_cooldown)
{
    atomic_int probes = 0;
    pthread_t threads[4];
    fail_times(5);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, try_each_cooldown, &probes);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(probes, 10000);
}

TEST(it_closes_when_answers_take_longer_than_the_cooldown)
{
    enum { ANSWER_SECONDS = 12, SECONDS = 23 };
    again_call calls[SECONDS];
    fail_times(5);
    for (int second = 0; second < SECONDS; second++) {
        assert_true(breaker_is_open(&breaker));
        admitted(&calls[second], AGAIN_SECONDS(second));
        if (second >= ANSWER_SECONDS)
            again_report(&calls[second - ANSWER_SECONDS], ok, AGAIN_SECONDS(second));
    }
    assert_false(breaker_is_open(&breaker));
}

TEST(it_goes_by_health_and_not_by_the_verdict)
{
    static const struct {
        again_outcome outcome;
        bool opens_it, resets_the_count;
    } cases[] = {
        {{AGAIN_PERMANENT, AGAIN_UNHEALTHY, 0, 0}, true, false},
        {{AGAIN_TRANSIENT, AGAIN_HEALTHY, 0, 0}, false, true},
        {{AGAIN_PERMANENT, AGAIN_HEALTH_UNKNOWN, 0, 0}, false, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_breaker_init(&breaker, NULL);
        fail_times(4);
        after_one_attempt(NULL, &guarded, cases[i].outcome, 0);
        assert_int_equal(breaker_is_open(&breaker), cases[i].opens_it);
        fail_times(1);
        assert_int_equal(breaker_is_open(&breaker), !cases[i].resets_the_count);
    }
}

static void abandon_five_attempts(again_reason reason)
{
    again_call call;
    for (int i = 0; i < 5; i++) {
        assert_true(admitted(&call, 0));
        again_abandon(&call, reason, AGAIN_SECONDS(1));
    }
}

TEST(attempts_that_callers_stop_waiting_for_open_it)
{
    abandon_five_attempts(AGAIN_STOP_LOCAL);
    assert_false(breaker_is_open(&breaker));
    abandon_five_attempts(AGAIN_STOP_CANCELLED);
    assert_true(breaker_is_open(&breaker));
}

TEST(it_can_count_calls_in_place_of_attempts)
{
    again_breaker_init(&breaker, &(again_breaker_settings){.flags = AGAIN_BREAKER_ONCE_PER_CALL});
    for (int i = 0; i < 4; i++)
        assert_int_equal(PLAY(NULL, &guarded, transient).attempts, 5);
    assert_int_equal(PLAY(NULL, &guarded, transient).reason, AGAIN_STOP_BREAKER);
}

TEST(its_settings_are_read_and_written_as_text)
{
    char text[200];
    again_breaker_settings settings = {0};
    assert_int_equal(again_breaker_parse(&settings, " Failures = 3", NULL, 0), 0);
    assert_int_equal(again_breaker_parse(&settings, "failures=0", text, sizeof text), -EINVAL);
    assert_contains(text, "at least 1");
    again_breaker_format(&settings, text, sizeof text);
    assert_string_equal(text, "failures=3,cooldown=10s");
}

TEST(the_status_counts_failures_until_it_opens)
{
    again_breaker counted;
    again_breaker_status status;
    again_breaker_init(&counted, &(again_breaker_settings){.failures = 3});
    for (int i = 1; i <= 3; i++) {
        after_one_attempt(NULL, &(again_context){.breaker = &counted}, transient, 0);
        again_breaker_read(&counted, &status);
        assert_int_equal(status.is_open, i == 3);
        assert_int_equal(status.failures, i == 3 ? 0 : i);
    }
    assert_int_equal(status.settings.failures, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(five_failures_in_a_row_open_it, set_up, tear_down),
        cmocka_unit_test_setup_teardown(only_a_probe_since_it_opened_closes_it, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failed_probe_leaves_it_open_and_spends_no_budget, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(bad_settings_are_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(racing_threads_get_one_probe_for_each_cooldown, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(it_closes_when_answers_take_longer_than_the_cooldown,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(it_goes_by_health_and_not_by_the_verdict, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(attempts_that_callers_stop_waiting_for_open_it, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(it_can_count_calls_in_place_of_attempts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(its_settings_are_read_and_written_as_text, set_up,
                                        tear_down),
        cmocka_unit_test(the_status_counts_failures_until_it_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
