#include "support.h"

#include "flags.h"
#include "upstream/balancer.h"

const char program_name[] = "test";
const int program_failure = 2;

enum { MOST = 4, A = 0, B = 1, C = 2 };
#define QUICK AGAIN_MS(10)

/* Endpoints, and how each of them answers. */
static struct {
    balancer *balancer;
    endpoint_health *endpoints[MOST];
    size_t count;
    endpoint_report reports[MOST];
    again_ns latencies[MOST];
    int chosen[MOST];
    again_ns now;
} pool;

static int close_pool(void **state)
{
    (void)state;
    for (size_t i = 0; i < pool.count; i++)
        health_leave(pool.endpoints[i]);
    balancer_free(pool.balancer);
    return 0;
}

static endpoint_health *join(size_t number)
{
    char url[64], why[WHY_SIZE];
    origin name;
    snprintf(url, sizeof url, "http://127.0.0.1:%zu", 9000 + number);
    assert_true(read_origin("upstream", url, &name, why));
    return balancer_join(pool.balancer, &name, &name.fixed);
}

static void open_pool(size_t count)
{
    memset(&pool, 0, sizeof pool);
    pool.balancer = balancer_new(1);
    pool.now = AGAIN_SECONDS(1000);
    for (; pool.count < count; pool.count++) {
        pool.endpoints[pool.count] = join(pool.count);
        pool.latencies[pool.count] = QUICK;
    }
}

static size_t choose(endpoint_search *search)
{
    return balancer_choose(pool.balancer, pool.endpoints, pool.count, search, pool.now);
}

/* One whole attempt, with its failovers. Returns where it ended, or pool.count. */
static size_t attempt(tried_endpoints *tried, bool is_write)
{
    endpoint_search search = {.tried = tried, .is_write = is_write};
    size_t place;
    while ((place = choose(&search)) < pool.count) {
        pool.chosen[place]++;
        pool.now += pool.latencies[place];
        health_report(pool.endpoints[place], &search, pool.reports[place], "a test", pool.now);
        if (pool.reports[place] != REPORT_UNREACHABLE)
            break;
    }
    return place;
}

/* One call after another. It counts the choices anew. */
static void call_for(again_ns duration, bool is_write)
{
    memset(pool.chosen, 0, sizeof pool.chosen);
    for (again_ns end = pool.now + duration; pool.now < end;)
        attempt(&(tried_endpoints){0}, is_write);
}

static bool is_in_service(size_t place)
{
    return health_read(pool.endpoints[place], pool.now).is_in_service;
}

TEST(idle_endpoints_share_the_calls_evenly)
{
    open_pool(3);
    call_for(AGAIN_SECONDS(30), false);
    for (size_t i = 0; i < pool.count; i++)
        assert_between(pool.chosen[i], 900, 1100);
}

TEST(of_two_the_one_with_fewer_in_flight_is_chosen)
{
    open_pool(2);
    tried_endpoints tried = {0};
    size_t busy = choose(&(endpoint_search){.tried = &tried});
    call_for(AGAIN_SECONDS(1), false);
    assert_int_equal(pool.chosen[busy], 0);
}

TEST(workers_that_join_with_one_address_share_its_health)
{
    open_pool(2);
    endpoint_health *again = join(B);
    assert_ptr_equal(again, pool.endpoints[B]);
    health_leave(again);
    assert_string_equal(health_name(pool.endpoints[B]), "127.0.0.1:9001");
}

TEST(a_call_tries_every_endpoint_before_it_repeats_one_and_never_the_same_twice_running)
{
    open_pool(4);
    tried_endpoints tried = {0};
    size_t last = MOST;
    for (size_t i = 0; i < 40; i++) {
        size_t place = attempt(&tried, false);
        assert_int_not_equal(place, last);
        assert_true(i >= pool.count || pool.chosen[place] == 1);
        last = place;
    }
}

TEST(an_attempt_tries_each_unreachable_endpoint_once)
{
    open_pool(3);
    pool.reports[A] = pool.reports[B] = pool.reports[C] = REPORT_UNREACHABLE;
    for (int round = 1; round <= 3; round++) {
        assert_int_equal(attempt(&(tried_endpoints){0}, true), pool.count);
        for (size_t i = 0; i < pool.count; i++)
            assert_true(pool.chosen[i] == round && !is_in_service(i));
    }
    pool.reports[B] = REPORT_ANSWERED;
    assert_int_equal(attempt(&(tried_endpoints){0}, true), B);
    assert_true(is_in_service(B));
}

TEST(trials_come_ever_more_rarely_from_one_second_to_thirty)
{
    open_pool(2);
    pool.reports[A] = REPORT_UNREACHABLE;
    while (pool.chosen[A] == 0)
        attempt(&(tried_endpoints){0}, false);
    static const int least_seconds[] = {1, 2, 4, 8, 16, 20, 20};
    for (size_t i = 0; i < COUNT_OF(least_seconds); i++) {
        again_ns began = pool.now, least = AGAIN_SECONDS(least_seconds[i]);
        for (pool.chosen[A] = 0; pool.chosen[A] == 0;)
            attempt(&(tried_endpoints){0}, false);
        again_ns most = least * 3 / 2 + 3 * QUICK;
        assert_between(pool.now - began, least - QUICK, most);
    }
    pool.reports[A] = REPORT_ANSWERED;
    call_for(AGAIN_SECONDS(31), false);
    assert_true(is_in_service(A));
}

TEST(a_write_is_the_trial_only_when_no_read_comes)
{
    open_pool(2);
    pool.reports[A] = REPORT_UNREACHABLE;
    while (pool.chosen[A] == 0)
        attempt(&(tried_endpoints){0}, true);
    call_for(AGAIN_MS(1900), true);
    assert_int_equal(pool.chosen[A], 0);
    call_for(AGAIN_MS(700), true);
    assert_int_equal(pool.chosen[A], 1);
}

TEST(an_endpoint_that_fails_at_once_attracts_nothing_and_is_out_after_five)
{
    open_pool(2);
    pool.reports[A] = REPORT_FAILED;
    pool.latencies[A] = 1;
    for (int calls = 0; is_in_service(A); calls++) {
        assert_true(calls < 1000);
        attempt(&(tried_endpoints){0}, true);
    }
    assert_int_equal(pool.chosen[A], 5);
    assert_true(pool.chosen[B] > 300);
}

TEST(when_all_fail_none_is_taken_out_and_all_serve_as_soon_as_they_recover)
{
    open_pool(3);
    call_for(AGAIN_SECONDS(1), false);
    pool.reports[A] = REPORT_FAILED; /* the first to show it */
    call_for(AGAIN_SECONDS(6), false);
    assert_false(is_in_service(A));
    pool.reports[B] = pool.reports[C] = REPORT_FAILED;
    call_for(AGAIN_SECONDS(60), false);
    assert_true(is_in_service(A) && is_in_service(B) && is_in_service(C));
}

TEST(failures_that_all_endpoints_share_eject_none)
{
    open_pool(3);
    unsigned short seed[3] = {1, 2, 3};
    for (int calls = 0; calls < 50000; calls++) {
        endpoint_report report = erand48(seed) < 0.3 ? REPORT_FAILED : REPORT_ANSWERED;
        pool.reports[A] = pool.reports[B] = pool.reports[C] = report;
        attempt(&(tried_endpoints){0}, false);
    }
    int64_t ejections = 0;
    for (size_t i = 0; i < pool.count; i++)
        ejections += health_read(pool.endpoints[i], pool.now).ejections;
    assert_between(ejections, 0, 2);
}

TEST(an_answer_from_before_an_ejection_does_not_end_it)
{
    open_pool(1);
    tried_endpoints tried = {0};
    endpoint_search early = {.tried = &tried};
    choose(&early);
    pool.reports[A] = REPORT_UNREACHABLE;
    attempt(&(tried_endpoints){0}, false);
    health_report(pool.endpoints[A], &early, REPORT_ANSWERED, "", pool.now);
    assert_false(is_in_service(A));
}

TEST(a_slow_endpoint_is_avoided_even_without_load_and_used_again_once_it_is_quick)
{
    open_pool(3);
    pool.latencies[A] = AGAIN_SECONDS(2);
    call_for(AGAIN_SECONDS(70), false);
    assert_between(pool.chosen[A], 3, 5);
    pool.latencies[A] = QUICK;
    call_for(AGAIN_SECONDS(30), false);
    call_for(AGAIN_SECONDS(3), false);
    assert_between(pool.chosen[A], 70, 130);
}

TEST(slow_requests_that_all_endpoints_share_do_not_unbalance_them)
{
    open_pool(2);
    unsigned short seed[3] = {1, 2, 3};
    for (int calls = 0; calls < 20000; calls++) {
        pool.latencies[A] = pool.latencies[B] = erand48(seed) < 0.1 ? AGAIN_MS(500) : QUICK;
        attempt(&(tried_endpoints){0}, false);
    }
    assert_between(pool.chosen[A], 9500, 10500);
}

TEST(two_bad_probes_take_an_endpoint_out_until_a_good_one_or_until_probes_stop)
{
    open_pool(2);
    health_note_probe(pool.endpoints[A], true, "", pool.now);
    health_note_probe(pool.endpoints[A], false, "a test", pool.now);
    assert_true(is_in_service(A));
    health_note_probe(pool.endpoints[A], false, "a test", pool.now);
    call_for(AGAIN_SECONDS(4), false);
    assert_int_equal(pool.chosen[A], 0);
    health_note_probe(pool.endpoints[A], true, "", pool.now);
    assert_true(is_in_service(A));

    health_note_probe(pool.endpoints[B], false, "a test", pool.now); /* its first */
    assert_false(is_in_service(B));
    pool.now += AGAIN_SECONDS(5);
    assert_true(is_in_service(B));
}

TEST(a_good_probe_undoes_a_refusal_but_not_failed_requests)
{
    open_pool(3);
    pool.reports[A] = REPORT_UNREACHABLE;
    pool.reports[B] = REPORT_FAILED;
    call_for(AGAIN_SECONDS(10), false);
    health_note_probe(pool.endpoints[A], true, "", pool.now);
    health_note_probe(pool.endpoints[B], true, "", pool.now);
    assert_true(is_in_service(A));
    assert_false(is_in_service(B));
}

TEST(a_paused_endpoint_is_used_again_when_its_pause_ends)
{
    open_pool(2);
    health_pause(pool.endpoints[A], AGAIN_SECONDS(120), pool.now);
    call_for(AGAIN_SECONDS(119), false);
    assert_int_equal(pool.chosen[A], 0);
    call_for(AGAIN_SECONDS(3), false);
    assert_between(pool.chosen[A], 70, 130);
}

TEST(pauses_never_send_all_calls_to_a_few_endpoints)
{
    open_pool(3);
    health_pause(pool.endpoints[A], AGAIN_SECONDS(120), pool.now);
    health_pause(pool.endpoints[B], AGAIN_SECONDS(120), pool.now);
    pool.reports[A] = pool.reports[B] = REPORT_ABANDONED;
    call_for(AGAIN_SECONDS(3), false);
    assert_between(pool.chosen[C], 70, 130);
}

TEST(an_endpoint_that_rejects_everything_is_avoided_until_it_recovers)
{
    open_pool(2);
    pool.reports[A] = REPORT_REJECTED;
    pool.latencies[A] = 1;
    call_for(AGAIN_SECONDS(10), false);
    assert_between(pool.chosen[A], 15, 35);
    pool.reports[A] = REPORT_ANSWERED;
    pool.latencies[A] = QUICK;
    call_for(AGAIN_SECONDS(2), false);
    call_for(AGAIN_SECONDS(2), false);
    assert_between(pool.chosen[A], 70, 130);
}

TEST(rejections_that_all_endpoints_share_do_not_unbalance_them)
{
    open_pool(2);
    unsigned short seed[3] = {1, 2, 3};
    for (int calls = 0; calls < 20000; calls++) {
        pool.reports[A] = pool.reports[B] = erand48(seed) < 0.7 ? REPORT_REJECTED : REPORT_ANSWERED;
        attempt(&(tried_endpoints){0}, false);
    }
    assert_between(pool.chosen[A], 9500, 10500);
}

TEST(an_endpoint_that_hangs_is_tried_ever_more_rarely_until_it_recovers)
{
    open_pool(2);
    pool.reports[A] = REPORT_ABANDONED;
    pool.latencies[A] = 3 * QUICK;
    call_for(AGAIN_SECONDS(60), false);
    assert_between(pool.chosen[A], 7, 9);
    pool.reports[A] = REPORT_ANSWERED;
    pool.latencies[A] = QUICK;
    call_for(AGAIN_SECONDS(31), false);
    call_for(AGAIN_SECONDS(2), false);
    assert_between(pool.chosen[A], 70, 130);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(idle_endpoints_share_the_calls_evenly, close_pool),
        cmocka_unit_test_teardown(of_two_the_one_with_fewer_in_flight_is_chosen, close_pool),
        cmocka_unit_test_teardown(workers_that_join_with_one_address_share_its_health, close_pool),
        cmocka_unit_test_teardown(
            a_call_tries_every_endpoint_before_it_repeats_one_and_never_the_same_twice_running,
            close_pool),
        cmocka_unit_test_teardown(an_attempt_tries_each_unreachable_endpoint_once, close_pool),
        cmocka_unit_test_teardown(trials_come_ever_more_rarely_from_one_second_to_thirty,
                                  close_pool),
        cmocka_unit_test_teardown(a_write_is_the_trial_only_when_no_read_comes, close_pool),
        cmocka_unit_test_teardown(
            an_endpoint_that_fails_at_once_attracts_nothing_and_is_out_after_five, close_pool),
        cmocka_unit_test_teardown(
            when_all_fail_none_is_taken_out_and_all_serve_as_soon_as_they_recover, close_pool),
        cmocka_unit_test_teardown(failures_that_all_endpoints_share_eject_none, close_pool),
        cmocka_unit_test_teardown(an_answer_from_before_an_ejection_does_not_end_it, close_pool),
        cmocka_unit_test_teardown(
            a_slow_endpoint_is_avoided_even_without_load_and_used_again_once_it_is_quick,
            close_pool),
        cmocka_unit_test_teardown(slow_requests_that_all_endpoints_share_do_not_unbalance_them,
                                  close_pool),
        cmocka_unit_test_teardown(
            two_bad_probes_take_an_endpoint_out_until_a_good_one_or_until_probes_stop, close_pool),
        cmocka_unit_test_teardown(a_good_probe_undoes_a_refusal_but_not_failed_requests,
                                  close_pool),
        cmocka_unit_test_teardown(a_paused_endpoint_is_used_again_when_its_pause_ends, close_pool),
        cmocka_unit_test_teardown(pauses_never_send_all_calls_to_a_few_endpoints, close_pool),
        cmocka_unit_test_teardown(an_endpoint_that_rejects_everything_is_avoided_until_it_recovers,
                                  close_pool),
        cmocka_unit_test_teardown(rejections_that_all_endpoints_share_do_not_unbalance_them,
                                  close_pool),
        cmocka_unit_test_teardown(
            an_endpoint_that_hangs_is_tried_ever_more_rarely_until_it_recovers, close_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
