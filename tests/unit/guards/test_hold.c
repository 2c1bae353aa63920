/* The budget's hold, with many calls on one fake clock. */
#include "support.h"

enum { MOST_CALLS = 200 };

/* A batch of calls, and the trouble that it meets. */
typedef struct batch {
    const char *policy;
    int calls;
    int workers;       /* 0 for one for each call */
    again_ns outage;   /* attempts that begin before this time fail */
    int failures_each; /* and so do this many of each call */
    again_ns failure_time, success_time, retry_after;
} batch;

typedef struct tally {
    int succeeded, attempts;
    again_ns longest_call;
} tally;

typedef struct worker {
    again_call call;
    again_ns due;
    again_outcome outcome; /* of the attempt in flight */
    bool is_busy;
} worker;

static void work(worker *one, const batch *plan)
{
    again_ns now = one->due;
    const again_status *status = again_status_of(&one->call);
    if (status->in_flight) {
        again_report(&one->call, one->outcome, now);
    } else if (again_step(&one->call, now, &one->due) == AGAIN_GO) {
        uint16_t flags = plan->retry_after ? AGAIN_OVERLOAD : 0;
        bool fails = now < plan->outage || status->attempts <= plan->failures_each;
        one->outcome = fails ? (again_outcome){.verdict = AGAIN_TRANSIENT,
                                               .flags = flags,
                                               .retry_after = plan->retry_after}
                             : ok;
        one->due = now + (fails ? plan->failure_time : plan->success_time);
    }
}

/* The workers start a millisecond apart. Call number N draws the same backoffs in every play. */
static tally play_batch(const batch *plan, again_budget *budget, uint64_t seed)
{
    static worker workers[MOST_CALLS];
    again_policy policy = {0};
    assert_int_equal(again_policy_parse(&policy, plan->policy, NULL, 0), 0);
    int count = plan->workers ? plan->workers : plan->calls, begun = 0;
    for (int i = 0; i < count; i++)
        workers[i] = (worker){.due = AGAIN_MS(i)};
    tally total = {0};
    for (int ended = 0; ended < plan->calls;) {
        worker *next = workers;
        for (int i = 1; i < count; i++)
            next = workers[i].due < next->due ? &workers[i] : next;
        if (!next->is_busy && begun == plan->calls) {
            next->due = AGAIN_UNLIMITED;
            continue;
        }
        if (!next->is_busy) {
            again_context context = {.budget = budget, .seed = seed * 1000 + (uint64_t)++begun};
            again_init(&next->call, &policy, &context, next->due);
        }
        work(next, plan);
        const again_status *status = again_status_of(&next->call);
        next->is_busy = status->reason == AGAIN_RUNNING;
        if (next->is_busy)
            continue;
        ended++;
        total.succeeded += status->reason == AGAIN_SUCCEEDED;
        total.attempts += (int)status->attempts;
        if (status->elapsed > total.longest_call)
            total.longest_call = status->elapsed;
    }
    return total;
}

static void assert_does_as_well(batch plan)
{
    for (uint64_t seed = 1; seed <= 3; seed++) {
        again_budget budget = {0};
        int with = play_batch(&plan, &budget, seed).succeeded;
        int without = play_batch(&plan, NULL, seed).succeeded;
        if (with < without)
            fail_msg("%d of %d succeed, but %d without a budget: '%s', %g s, %d failures each",
                     with, plan.calls, without, plan.policy, (double)plan.outage / 1e9,
                     plan.failures_each);
    }
}

static const char *const policies[] = {
    "",
    "attempts=3",
    "delay=200ms",
    "backoff=fixed",
    "jitter=none",
    "jitter=decorrelated",
    "attempts=unlimited,deadline=10s",
};
static const int sizes[] = {2, 8, 60};

TEST(a_batch_that_meets_an_outage_does_as_well_as_without_a_budget)
{
    static const int outages[] = {200, 1000, 2900, 4000, 9000, 14900};
    for (size_t p = 0; p < COUNT_OF(policies); p++)
        for (size_t s = 0; s < COUNT_OF(sizes); s++)
            for (size_t o = 0; o < COUNT_OF(outages); o++)
                assert_does_as_well((batch){policies[p], sizes[s], .outage = AGAIN_MS(outages[o]),
                                            .failure_time = AGAIN_MS(10),
                                            .success_time = AGAIN_MS(50)});
}

/* The last policy is left out: the time that such calls are held is lost to a deadline. */
TEST(a_batch_whose_calls_each_fail_at_first_does_as_well_as_without_a_budget)
{
    for (size_t p = 0; p < COUNT_OF(policies) - 1; p++)
        for (size_t s = 0; s < COUNT_OF(sizes); s++)
            for (int failures = 1; failures <= 4; failures++)
                assert_does_as_well((batch){policies[p], sizes[s], .failures_each = failures,
                                            .failure_time = AGAIN_MS(10),
                                            .success_time = AGAIN_MS(50)});
}

TEST(a_batch_with_few_workers_does_as_well_as_without_a_budget)
{
    for (int workers = 1; workers <= 16; workers *= 4)
        for (int trouble = 1; trouble <= 4; trouble++) {
            batch plan = {"", 80, workers, .failure_time = AGAIN_MS(10),
                          .success_time = AGAIN_MS(50)};
            plan.failures_each = trouble;
            assert_does_as_well(plan);
            plan.failures_each = 0;
            plan.outage = AGAIN_SECONDS(trouble) * trouble;
            assert_does_as_well(plan);
        }
}

TEST(slow_answers_slow_failures_and_retry_after_cost_a_batch_nothing)
{
    for (int seconds = 1; seconds <= 32; seconds *= 2) {
        again_ns outage = AGAIN_SECONDS(seconds), quick = AGAIN_MS(10);
        assert_does_as_well((batch){"", 60, 0, outage, 0, quick, AGAIN_SECONDS(60), 0});
        assert_does_as_well((batch){"", 60, 0, outage, 0, AGAIN_SECONDS(5), quick, 0});
        assert_does_as_well((batch){"", 60, 0, outage, 0, quick, quick, AGAIN_SECONDS(5)});
    }
}

TEST(a_batch_spares_a_dead_dependency_and_ends_soon_after_its_longest_backoffs)
{
    batch plan = {"", MOST_CALLS, .outage = AGAIN_UNLIMITED, .failure_time = AGAIN_MS(10)};
    for (uint64_t seed = 1; seed <= 10; seed++) {
        again_budget budget = {0};
        tally total = play_batch(&plan, &budget, seed);
        assert_between(total.attempts, MOST_CALLS, MOST_CALLS + 25);
        assert_true(total.longest_call < AGAIN_SECONDS(20));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_that_meets_an_outage_does_as_well_as_without_a_budget),
        cmocka_unit_test(a_batch_whose_calls_each_fail_at_first_does_as_well_as_without_a_budget),
        cmocka_unit_test(a_batch_with_few_workers_does_as_well_as_without_a_budget),
        cmocka_unit_test(slow_answers_slow_failures_and_retry_after_cost_a_batch_nothing),
        cmocka_unit_test(a_batch_spares_a_dead_dependency_and_ends_soon_after_its_longest_backoffs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
