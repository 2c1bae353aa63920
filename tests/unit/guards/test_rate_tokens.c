/* Quotas of tokens: batches against a model of a vendor's buckets, on a fake clock. */
#include "support.h"

#include <again/http.h>
#include <stdio.h>
#include <strings.h>

#define START AGAIN_SECONDS(1000)
#define TICK AGAIN_MS(5)
#define EPOCH INT64_C(1798794300)

enum { WORKERS = 20, CALLS = 300, MOST_HEADERS = 12, PER_MINUTE = 60000 };

typedef struct scenario {
    const char *quota;   /* the one that binds, as its headers name it */
    bool is_anthropic;   /* rounds counts to thousands and resets to seconds */
    int cost, spread;    /* a call takes cost ± spread tokens */
    int latency_ms;      /* on average */
    double level;        /* at the start */
    double others_share; /* of the refill, which somebody else takes */
} scenario;

typedef struct header {
    char name[64], value[32];
} header;

typedef struct worker {
    again_call call;
    bool has_call;
    int cost, status; /* the status is 0 unless an attempt is in flight */
    again_ns due;
    header headers[MOST_HEADERS];
} worker;

static again_rate rate;
static const again_context paced = {.flags = AGAIN_IDEMPOTENT, .rate = &rate};
static uint32_t seed;

static int around(int mean, int spread)
{
    seed = seed * 1664525 + 1013904223;
    return mean - spread + (int)((seed >> 8) % (uint32_t)(2 * spread + 1));
}

static const char *look_up(const void *headers, const char *name, size_t index)
{
    for (const header *one = headers; one->name[0] && index == 0; one++)
        if (strcasecmp(one->name, name) == 0)
            return one->value;
    return NULL;
}

static void add_header(header *to, const char *name, int64_t value, const char *unit)
{
    while (to->name[0])
        to++;
    (void)snprintf(to->name, sizeof to->name, "%s", name);
    (void)snprintf(to->value, sizeof to->value, "%lld%s", (long long)value, unit);
}

static void add_quota(header *to, bool is_anthropic, const char *quota, int64_t limit, double level,
                      again_ns now)
{
    static const char *const parts[] = {"limit", "remaining", "reset"};
    double seconds = 60 * (1 - level / (double)limit);
    int64_t exact[] = {limit, (int64_t)level, (int64_t)(seconds * 1000)};
    int64_t rounded[] = {limit, (int64_t)(level / 1000 + 0.5) * 1000,
                         EPOCH + (int64_t)((double)now / 1e9 + seconds)};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char name[64];
        if (is_anthropic)
            (void)snprintf(name, sizeof name, "anthropic-ratelimit-%s-%s", quota, parts[i]);
        else
            (void)snprintf(name, sizeof name, "x-ratelimit-%s-%s", parts[i], quota);
        add_header(to, name, (is_anthropic ? rounded : exact)[i],
                   !is_anthropic && i == 2 ? "ms" : "");
    }
}

/* The headers describe the moment of arrival, and also name a quota that is never near its end. */
static void serve(scenario *server, worker *one, again_ns now)
{
    memset(one->headers, 0, sizeof one->headers);
    bool has_room = server->level >= one->cost;
    if (has_room)
        server->level -= one->cost;
    else
        add_header(one->headers, "retry-after-ms", (int64_t)(one->cost - server->level) + 1, "");
    if (strcmp(server->quota, "tokens") != 0)
        add_quota(one->headers, server->is_anthropic, "tokens", 9000000, 8990000, now);
    add_quota(one->headers, server->is_anthropic, server->quota, PER_MINUTE, server->level, now);
    one->status = has_room ? 200 : 429;
    one->due = now + AGAIN_MS(has_room ? around(server->latency_ms, server->latency_ms / 2) : 20);
}

static void deliver(worker *one, again_ns now)
{
    again_http_result result = {.stage = AGAIN_HTTP_ANSWERED,
                                .status = one->status,
                                .unix_now = AGAIN_SECONDS(EPOCH + now / AGAIN_SECONDS(1)),
                                .lookup = look_up,
                                .headers = one->headers};
    again_http_report_quotas(&one->call, &result, now);
    again_report(&one->call,
                 again_http_judge(&(again_http_request){.method = "GET"}, &result, NULL), now);
    one->status = 0;
}

typedef struct batch {
    int failed, throttles;
    double slowness; /* its time, divided by the least that the quota allows */
} batch;

static batch run_batch(scenario server)
{
    static worker workers[WORKERS];
    memset(workers, 0, sizeof workers);
    again_rate_init(&rate, NULL);
    seed = 1;
    batch result = {0};
    double gain = PER_MINUTE / 60.0 * (1 - server.others_share), lacking = -server.level;
    again_ns now = START;
    for (int begun = 0, ended = 0; ended < CALLS; now += TICK) {
        assert_true(now < START + AGAIN_SECONDS(10000));
        server.level += gain * (double)TICK / 1e9;
        server.level = server.level < PER_MINUTE ? server.level : PER_MINUTE;
        for (worker *one = workers; one < workers + WORKERS; one++) {
            if (!one->has_call && begun < CALLS) {
                *one = (worker){.has_call = true, .cost = around(server.cost, server.spread)};
                again_init(&one->call, &(again_policy){.jitter = AGAIN_JITTER_NONE}, &paced, now);
                lacking += one->cost;
                begun++;
            }
            if (!one->has_call || now < one->due)
                continue;
            result.throttles += one->status == 429;
            if (one->status)
                deliver(one, now);
            again_action action = again_step(&one->call, now, &one->due);
            if (action == AGAIN_GO) {
                serve(&server, one, now);
            } else if (action == AGAIN_STOP) {
                result.failed += again_status_of(&one->call)->reason != AGAIN_SUCCEEDED;
                one->has_call = false;
                ended++;
            }
        }
    }
    result.slowness = (double)(now - START) / 1e9 / (lacking / gain + server.latency_ms / 1e3);
    return result;
}

static void assert_paced(scenario server, int most_throttles)
{
    batch result = run_batch(server);
    assert_int_equal(result.failed, 0);
    assert_between(result.throttles, 0, most_throttles);
    assert_between((int)(100 * result.slowness), 99, 110);
}

TEST(a_batch_keeps_to_each_of_openais_quotas_of_tokens)
{
    assert_paced((scenario){"tokens", false, 500, 0, 100, PER_MINUTE, 0}, 0);
    assert_paced((scenario){"project-tokens", false, 500, 0, 100, PER_MINUTE, 0}, 0);
}

TEST(a_batch_keeps_to_each_of_anthropics_quotas_though_they_are_rounded)
{
    assert_paced((scenario){"tokens", true, 500, 0, 100, PER_MINUTE, 0}, 0);
    assert_paced((scenario){"input-tokens", true, 800, 700, 2000, PER_MINUTE, 0}, 3);
    assert_paced((scenario){"output-tokens", true, 500, 400, 6000, PER_MINUTE, 0}, 3);
}

TEST(costs_may_vary_and_answers_may_be_slow)
{
    assert_paced((scenario){"tokens", false, 1000, 950, 100, PER_MINUTE, 0}, 3);
    assert_paced((scenario){"tokens", false, 1000, 950, 10000, PER_MINUTE, 0}, 3);
}

TEST(a_batch_leaves_room_for_others_who_draw_on_the_bucket)
{
    assert_paced((scenario){"tokens", false, 500, 300, 1000, PER_MINUTE, 0.6}, 3);
}

/* The first attempts go out together, before any answer. */
TEST(a_bucket_that_is_too_small_for_the_first_attempts_throttles_few_others)
{
    assert_paced((scenario){"tokens", false, 500, 300, 1000, 0, 0}, 2 * WORKERS);
    assert_paced((scenario){"tokens", false, 15000, 0, 1000, PER_MINUTE, 0}, 2 * WORKERS);
}

/* Sends one attempt, which must not have to wait, and answers it. */
static void answer_at(again_ns now, double level)
{
    worker one = {.status = 200};
    again_init(&one.call, NULL, &paced, now);
    assert_int_equal(again_step(&one.call, now, NULL), AGAIN_GO);
    add_quota(one.headers, false, "tokens", PER_MINUTE, level, now);
    deliver(&one, now);
}

static again_ns pause_at(again_ns now)
{
    again_rate_status status;
    again_rate_read(&rate, now, &status);
    return status.pause;
}

TEST(a_rare_caller_is_not_charged_for_what_others_took)
{
    again_rate_init(&rate, NULL);
    for (int64_t i = 0; i < 5; i++) {
        answer_at(START + AGAIN_SECONDS(50 * i), 10000);
        assert_int_equal(pause_at(START + AGAIN_SECONDS(50 * i)), 0);
    }
}

TEST(a_spent_quota_of_tokens_is_not_waited_out_whole_or_after_a_reboot)
{
    again_rate_init(&rate, NULL);
    answer_at(START, 0);
    assert_between(pause_at(START), 1, AGAIN_SECONDS(8));
    answer_at(AGAIN_SECONDS(20), 59000);
    answer_at(AGAIN_SECONDS(20), 58000);
}

TEST(only_a_throttle_with_tokens_left_teaches_a_rate_of_requests)
{
    for (int level = 0; level <= 50000; level += 50000) {
        worker one = {.status = 429};
        again_rate_init(&rate, NULL);
        again_init(&one.call, NULL, &paced, START);
        assert_int_equal(again_step(&one.call, START, NULL), AGAIN_GO);
        add_header(one.headers, "retry-after-ms", 100, "");
        add_quota(one.headers, false, "tokens", PER_MINUTE, level, START);
        deliver(&one, START);
        again_rate_status status;
        again_rate_read(&rate, START, &status);
        assert_int_equal(status.per_second > 0, level > 0);
    }
}

TEST(a_rest_earns_no_more_than_the_bucket_holds)
{
    again_rate_init(&rate, NULL);
    answer_at(START, 59000);
    answer_at(START, 58000);
    again_call call;
    again_ns now = START + AGAIN_SECONDS(300);
    int sent = 0;
    for (; sent < 1000; sent++) {
        again_init(&call, NULL, &paced, now);
        if (again_step(&call, now, NULL) != AGAIN_GO)
            break;
    }
    assert_between(sent, 50, 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_keeps_to_each_of_openais_quotas_of_tokens),
        cmocka_unit_test(a_batch_keeps_to_each_of_anthropics_quotas_though_they_are_rounded),
        cmocka_unit_test(costs_may_vary_and_answers_may_be_slow),
        cmocka_unit_test(a_batch_leaves_room_for_others_who_draw_on_the_bucket),
        cmocka_unit_test(a_bucket_that_is_too_small_for_the_first_attempts_throttles_few_others),
        cmocka_unit_test(a_rare_caller_is_not_charged_for_what_others_took),
        cmocka_unit_test(a_spent_quota_of_tokens_is_not_waited_out_whole_or_after_a_reboot),
        cmocka_unit_test(only_a_throttle_with_tokens_left_teaches_a_rate_of_requests),
        cmocka_unit_test(a_rest_earns_no_more_than_the_bucket_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
