#include "support.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static const again_policy long_wait = {.backoff = AGAIN_BACKOFF_FIXED, .delay = AGAIN_SECONDS(30)};
static again_cancel *cancel;

static again_outcome fail_then_succeed(const again_call *call, void *failures)
{
    return again_status_of(call)->attempts <= *(int *)failures ? transient : ok;
}

static void on_alarm_in_100ms(void (*handler)(int))
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
}

static void trigger_cancel(int number)
{
    (void)number;
    again_cancel_trigger(cancel);
}

static void *trigger_cancel_in_100ms(void *unused)
{
    usleep(100000);
    again_cancel_trigger(cancel);
    return unused;
}

static void assert_cancelled_after(int attempts)
{
    again_status status;
    again_context context = {.cancel = cancel};
    assert_int_equal(again_run(&long_wait, &context, fail_then_succeed, &(int){9}, &status),
                     AGAIN_STOP_CANCELLED);
    assert_int_equal(status.attempts, attempts);
    assert_between(status.elapsed, 0, AGAIN_SECONDS(15));
}

static int set_up(void **state)
{
    (void)state;
    return again_cancel_new(&cancel);
}

static int tear_down(void **state)
{
    (void)state;
    again_cancel_free(cancel);
    return 0;
}

TEST(the_callback_form_heals_and_really_waits)
{
    again_policy policy = {.backoff = AGAIN_BACKOFF_FIXED, .delay = AGAIN_MS(10)};
    again_status status;
    again_ns began = again_now();
    assert_int_equal(again_run(&policy, NULL, fail_then_succeed, &(int){2}, &status), 0);
    assert_true(again_now() - began >= AGAIN_MS(20) && status.elapsed >= AGAIN_MS(20));
    assert_int_equal(status.attempts, 3);
    assert_int_equal(again_run(NULL, NULL, NULL, NULL, NULL), AGAIN_STOP_INVALID);
}

static void spoil_errno(int event, const again_status *status, void *user)
{
    (void)event, (void)status, (void)user;
    errno = EDOM;
}

TEST(the_loop_form_keeps_errno)
{
    again_call call;
    again_policy policy = {.attempts = 3, .delay = AGAIN_MS(1)};
    for (again_begin(&call, &policy, &(again_context){.hook = spoil_errno}); again_next(&call);) {
        errno = ECONNREFUSED;
        again_record(&call, again_from_errno(errno));
    }
    assert_int_equal(errno, ECONNREFUSED);
    assert_int_equal(again_status_of(&call)->attempts, 3);
}

TEST(a_stray_continue_cannot_spin)
{
    again_call call;
    again_begin(&call, NULL, NULL);
    assert_true(again_next(&call));
    assert_false(again_next(&call));
    assert_int_equal(again_status_of(&call)->reason, AGAIN_STOP_INVALID);
}

TEST(a_thread_can_cancel_a_wait)
{
    pthread_t thread;
    pthread_create(&thread, NULL, trigger_cancel_in_100ms, NULL);
    assert_cancelled_after(1);
    pthread_join(thread, NULL);
}

TEST(a_signal_handler_can_cancel_a_wait)
{
    on_alarm_in_100ms(trigger_cancel);
    assert_cancelled_after(1);
}

TEST(a_cancel_stays_triggered)
{
    struct pollfd watch = {.fd = again_cancel_fd(cancel), .events = POLLIN};
    assert_int_equal(poll(&watch, 1, 0), 0);
    again_cancel_trigger(cancel);
    assert_cancelled_after(0);
    assert_cancelled_after(0);
    assert_int_equal(poll(&watch, 1, 0), 1);
}

static void ignore(int number)
{
    (void)number;
}

TEST(other_signals_do_not_shorten_a_wait)
{
    again_policy policy = {.backoff = AGAIN_BACKOFF_FIXED, .delay = AGAIN_MS(200)};
    again_context contexts[] = {{.cancel = NULL}, {.cancel = cancel}};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        on_alarm_in_100ms(ignore);
        again_ns began = again_now();
        assert_int_equal(again_run(&policy, &contexts[i], fail_then_succeed, &(int){1}, NULL), 0);
        assert_true(again_now() - began >= policy.delay);
    }
}

TEST(keys_are_distinct_version_4_uuids)
{
    regex_t uuid;
    regcomp(&uuid, "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",
            REG_EXTENDED);
    char keys[2][AGAIN_KEY_SIZE] = {"", ""};
    for (int i = 0; i < 100; i++) {
        assert_int_equal(again_key_make(keys[i % 2]), 0);
        assert_int_equal(regexec(&uuid, keys[i % 2], 0, NULL, 0), 0);
        assert_string_not_equal(keys[0], keys[1]);
    }
    regfree(&uuid);
}

static const again_policy no_wait = {.delay = AGAIN_ZERO};

TEST(a_loop_that_is_left_on_success_does_not_starve_its_guards)
{
    again_breaker breaker = {0};
    again_budget budget = {0};
    again_context context = {.breaker = &breaker, .budget = &budget};
    int attempts = 0, successes = 0;
    for (int i = 0; i < 20000; i++) {
        again_call call;
        for (again_begin(&call, &no_wait, &context); again_next(&call);) {
            if (++attempts % 10 != 0) {
                successes++;
                break;
            }
            again_record(&call, transient);
        }
    }
    assert_int_equal(successes, 20000);

    again_call call;
    for (again_begin(&call, &no_wait, &context); again_next(&call);)
        again_record(&call, transient);
    assert_true(breaker_is_open(&breaker));
}

static again_outcome be_interrupted(const again_call *call, void *unused)
{
    (void)call, (void)unused;
    again_cancel_trigger(cancel);
    return again_from_errno(EINTR);
}

TEST(an_attempt_that_a_cancel_ends_early_does_not_open_the_breaker)
{
    again_breaker breaker;
    again_breaker_init(&breaker, &(again_breaker_settings){.failures = 1});
    again_context context = {.flags = AGAIN_IDEMPOTENT, .breaker = &breaker, .cancel = cancel};
    assert_int_equal(again_run(NULL, &context, be_interrupted, NULL, NULL), AGAIN_STOP_CANCELLED);
    assert_false(breaker_is_open(&breaker));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_callback_form_heals_and_really_waits, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_loop_form_keeps_errno, set_up, tear_down),
        cmocka_unit_test(a_loop_that_is_left_on_success_does_not_starve_its_guards),
        cmocka_unit_test_setup_teardown(
            an_attempt_that_a_cancel_ends_early_does_not_open_the_breaker, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stray_continue_cannot_spin, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_thread_can_cancel_a_wait, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_signal_handler_can_cancel_a_wait, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_stays_triggered, set_up, tear_down),
        cmocka_unit_test_setup_teardown(other_signals_do_not_shorten_a_wait, set_up, tear_down),
        cmocka_unit_test_setup_teardown(keys_are_distinct_version_4_uuids, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
