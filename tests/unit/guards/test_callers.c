/* A rate for each caller, through the calls that use it, on a fake clock. */
#include "support.h"

#include <string.h>

#define START AGAIN_SECONDS(1000)
#define AN_HOUR AGAIN_SECONDS(3600)
#define TRIP AGAIN_MS(50)
enum { LOGIN = 1, PAGE, SEARCH, CORE, WORKERS = 50, CALLS = 400, BURST = 5 };

static again_rate shared;
static again_callers callers;
static const again_policy once = {.attempts = 1};

static void start_afresh(void)
{
    memset(&shared, 0, sizeof shared);
    memset(&callers, 0, sizeof callers);
}

static again_context context_for(uint64_t caller, uint64_t kind)
{
    return (again_context){.flags = AGAIN_IDEMPOTENT,
                           .seed = caller,
                           .rate = &shared,
                           .callers = &callers,
                           .caller = caller,
                           .kind = kind};
}

static again_action arrive(again_call *call, uint64_t caller, uint64_t kind, again_ns now)
{
    again_context context = context_for(caller, kind);
    again_init(call, &once, &context, now);
    return again_step(call, now, NULL);
}

/* Whether the call is sent at once. It is then throttled with `wait`, or succeeds if that is 0. */
static bool is_sent(uint64_t caller, uint64_t kind, again_ns wait, again_ns now)
{
    again_call call;
    if (arrive(&call, caller, kind, now) != AGAIN_GO) {
        again_abandon(&call, AGAIN_STOP_CANCELLED, now);
        return false;
    }
    again_report(&call, again_from_http(wait ? 429 : 200, wait), now);
    return true;
}

static again_callers_status status_at(again_ns now)
{
    again_callers_status status;
    again_callers_read(&callers, now, &status);
    return status;
}

static void a_pause_outlasts_a_million_other_callers(void **state)
{
    (void)state;
    start_afresh();
    assert_true(is_sent(1, PAGE, AN_HOUR, START));
    for (uint64_t caller = 2; caller < 1000000; caller++)
        assert_true(is_sent(caller, PAGE, 0, START));
    assert_false(is_sent(1, PAGE, 0, START));
}

static void a_full_table_forgets_the_idlest_pause(void **state)
{
    (void)state;
    start_afresh();
    again_ns now = START;
    for (uint64_t caller = 1; caller <= 5000; caller++, now += AGAIN_MS(600))
        assert_true(is_sent(caller, PAGE, AN_HOUR, now));
    assert_between(status_at(now).paused, 3000, 4096);
    assert_false(is_sent(5000, PAGE, 0, now));
    again_call call;
    assert_int_equal(arrive(&call, 1, PAGE, now), AGAIN_GO);
}

static void another_kind_tests_a_pause_one_request_at_a_time(void **state)
{
    (void)state;
    for (int is_for_all = 0; is_for_all <= 1; is_for_all++) {
        start_afresh();
        again_call test, next;
        assert_true(is_sent(1, LOGIN, AN_HOUR, START));
        assert_int_equal(arrive(&test, 1, PAGE, START), AGAIN_GO);
        assert_int_equal(arrive(&next, 1, PAGE, START), AGAIN_WAIT);
        again_report(&test, is_for_all ? again_from_http(429, AN_HOUR) : ok, START + TRIP);
        assert_int_equal(again_step(&next, START + TRIP, NULL), is_for_all ? AGAIN_STOP : AGAIN_GO);
        assert_false(is_sent(1, LOGIN, 0, START + TRIP));
    }
}

static void a_server_that_says_stop_is_not_hammered_by_endless_kinds(void **state)
{
    (void)state;
    start_afresh();
    int sent = 0;
    for (again_ns time = 0; time < AGAIN_SECONDS(600); time += AGAIN_MS(10))
        sent += is_sent(1, (uint64_t)time + 1, AN_HOUR - time, START + time);
    assert_between(sent, 20, 60);
}

static void an_unknown_kind_learns_its_bucket_from_its_answer(void **state)
{
    (void)state;
    start_afresh();
    again_call call;
    for (uint64_t kind = SEARCH; kind <= CORE; kind++) {
        assert_int_equal(arrive(&call, 1, kind, START), AGAIN_GO);
        again_report_bucket(&call, kind, START);
        again_report_quota(&call, kind == SEARCH ? 0 : 100, AN_HOUR, START);
        again_report(&call, ok, START);
    }
    assert_false(is_sent(1, SEARCH, 0, START));
    assert_true(is_sent(1, CORE, 0, START) && is_sent(1, PAGE, 0, START));
}

static void a_wrong_guess_at_a_shared_limit_spares_a_caller_that_has_had_answers(void **state)
{
    (void)state;
    start_afresh();
    for (int i = 0; i < 3; i++)
        assert_true(is_sent(9, PAGE, 0, START));
    again_ns now = START + AGAIN_SECONDS(5);
    for (uint64_t caller = 1; caller <= 3; caller++)
        assert_true(is_sent(caller, PAGE, AN_HOUR, now));
    assert_true(is_sent(9, PAGE, 0, now));
    assert_false(is_sent(10, PAGE, 0, now));
    assert_true(is_sent(10, PAGE, 0, now + AGAIN_SECONDS(2)));
}

/* ---- A batch against token buckets, whose throttles ask for a second ---- */

typedef struct bucket {
    double used;
    again_ns at;
} bucket;

static bool accepts(bucket *limit, double per_second, again_ns now)
{
    limit->used -= (double)(now - limit->at) / 1e9 * per_second;
    limit->used = limit->used > 0 ? limit->used : 0;
    limit->at = now;
    bool has_room = limit->used + 1 <= BURST;
    limit->used += has_room;
    return has_room;
}

typedef struct worker {
    again_call call;
    again_ns wake;
    uint64_t key;
    bool is_busy, is_in_flight, is_accepted;
} worker;

typedef struct batch {
    uint64_t keys, limits; /* the keys are spread over the limits, which allow 20/s in all */
    int begun, ended, succeeded, attempts;
    bucket buckets[WORKERS];
    again_ns now;
} batch;

static void work(batch *run, worker *one)
{
    if (!one->is_busy && run->begun < CALLS) {
        one->key = (uint64_t)run->begun++ % (run->keys ? run->keys : 1);
        again_context context = context_for(one->key + 1, PAGE);
        context.callers = run->keys ? &callers : NULL;
        again_init(&one->call, NULL, &context, run->now);
        one->is_busy = true;
    }
    if (!one->is_busy || run->now < one->wake)
        return;
    if (one->is_in_flight)
        again_report(&one->call, one->is_accepted ? ok : again_from_http(429, AGAIN_SECONDS(1)),
                     run->now);
    again_action action = again_step(&one->call, run->now, &one->wake);
    one->is_in_flight = action == AGAIN_GO;
    if (action == AGAIN_GO) {
        run->attempts++;
        one->is_accepted =
            accepts(&run->buckets[one->key % run->limits], 20 / (double)run->limits, run->now);
        one->wake = run->now + TRIP;
    } else if (action == AGAIN_STOP) {
        run->ended++;
        run->succeeded += again_status_of(&one->call)->reason == AGAIN_SUCCEEDED;
        one->is_busy = false;
    }
}

/* With no keys, the calls have only the shared rate. */
static batch run_batch(uint64_t keys, uint64_t limits, double given)
{
    static worker workers[WORKERS];
    memset(workers, 0, sizeof workers);
    start_afresh();
    assert_int_equal(again_rate_init(&shared, &(again_rate_settings){.per_second = given}), 0);
    batch run = {.keys = keys, .limits = limits, .now = START};
    for (; run.ended < CALLS && run.now < START + AGAIN_SECONDS(120); run.now += AGAIN_MS(1))
        for (size_t i = 0; i < WORKERS; i++)
            work(&run, &workers[i]);
    return run;
}

static void many_callers_under_one_limit_do_about_as_well_as_one(void **state)
{
    (void)state;
    static const uint64_t counts[] = {1, 2, 3, 4, 5, 8, 15, 25, 50, 400};
    batch alone = run_batch(0, 1, 0);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        batch run = run_batch(counts[i], 1, 0);
        assert_int_equal(run.succeeded, CALLS);
        assert_between(run.attempts, CALLS, alone.attempts + CALLS / 50.0);
        assert_between(run.now - START, 0, 1.1 * (double)(alone.now - START));
    }
}

static void many_callers_with_a_limit_each_are_not_slowed_as_one(void **state)
{
    (void)state;
    batch alone = run_batch(0, 1, 0);
    for (uint64_t keys = 2; keys <= 10; keys += 4) {
        batch run = run_batch(keys, keys, 0);
        assert_int_equal(run.succeeded, CALLS);
        assert_between(run.now, START, alone.now);
    }
}

static void a_given_rate_that_is_too_high_is_lowered_as_it_is_without_callers(void **state)
{
    (void)state;
    batch alone = run_batch(0, 1, 40);
    batch run = run_batch(1, 1, 40);
    assert_int_equal(run.attempts, alone.attempts);
    assert_between(run.now, START, alone.now + TRIP);
    assert_int_equal(run_batch(WORKERS, 1, 40).succeeded, CALLS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pause_outlasts_a_million_other_callers),
        cmocka_unit_test(a_full_table_forgets_the_idlest_pause),
        cmocka_unit_test(another_kind_tests_a_pause_one_request_at_a_time),
        cmocka_unit_test(a_server_that_says_stop_is_not_hammered_by_endless_kinds),
        cmocka_unit_test(an_unknown_kind_learns_its_bucket_from_its_answer),
        cmocka_unit_test(a_wrong_guess_at_a_shared_limit_spares_a_caller_that_has_had_answers),
        cmocka_unit_test(many_callers_under_one_limit_do_about_as_well_as_one),
        cmocka_unit_test(a_given_rate_that_is_too_high_is_lowered_as_it_is_without_callers),
        cmocka_unit_test(many_callers_with_a_limit_each_are_not_slowed_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
