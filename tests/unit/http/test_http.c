#include "support.h"

#include <again/http.h>
#include <strings.h>

#define NOW AGAIN_SECONDS(1798794300) /* Fri, 01 Jan 2027 09:05:00 GMT */
#define DATE "Date: Fri, 01 Jan 2027 09:05:00 GMT"

typedef const char *header_lines[6];

static const again_http_request get = {.method = "GET"}, put = {.method = "PUT"};
static const again_http_request keyed = {.method = "POST", .is_keyed = true};

static const char *look_up(const void *headers, const char *name, size_t index)
{
    size_t size = strlen(name);
    for (const char *const *line = headers; *line; line++)
        if (strncasecmp(*line, name, size) == 0 && (*line)[size] == ':' && index-- == 0)
            return *line + size + 1;
    return NULL;
}

static again_http_result answer(int status, const char *const *lines)
{
    return (again_http_result){.stage = AGAIN_HTTP_ANSWERED,
                               .status = status,
                               .unix_now = NOW,
                               .lookup = lines ? look_up : NULL,
                               .headers = lines};
}

static again_outcome judge(const again_http_request *request, int status, const char *const *lines)
{
    again_http_result result = answer(status, lines);
    return again_http_judge(request, &result, NULL);
}

TEST(a_request_can_repeat_by_its_method_its_key_or_the_callers_word)
{
    assert_true(again_http_can_repeat(&put));
    assert_true(again_http_can_repeat(&keyed));
    assert_false(again_http_can_repeat(&(again_http_request){.method = "POST"}));
    assert_true(
        again_http_can_repeat(&(again_http_request){.method = "POST", .is_idempotent = true}));
}

TEST(a_throttle_waits_for_the_reset_in_every_vendors_form)
{
    static const struct {
        int64_t wait_ms;
        header_lines lines;
    } cases[] = {
        {2000, {"X-RateLimit-Reset: 1798794302"}},
        {2000, {"x-ratelimit-remaining: 0", "x-ratelimit-reset: 1798794302"}},
        {2500, {"x-rate-limit-remaining: 0", "x-rate-limit-reset: 1798794302500"}},
        {1250,
         {"X-RateLimit-Remaining: 0", "X-RateLimit-Reset-After: 1.25",
          "X-RateLimit-Reset: 1798794309.1"}},
        {30000, {"X-RateLimit-Remaining: 0", "X-RateLimit-Reset:  30 "}},
        {12,
         {"x-ratelimit-remaining-requests: 0", "x-ratelimit-reset-requests: 12ms",
          "x-ratelimit-remaining-tokens: 9", "x-ratelimit-reset-tokens: 6m0s"}},
        {360000,
         {"x-ratelimit-remaining-requests: 0", "x-ratelimit-reset-requests: 12ms",
          "x-ratelimit-remaining-tokens: 0", "x-ratelimit-reset-tokens: 6m0s"}},
        {3000,
         {"anthropic-ratelimit-requests-remaining: 0",
          "anthropic-ratelimit-requests-reset: 2027-01-01T09:05:03Z"}},
        {3500,
         {"anthropic-ratelimit-input-tokens-remaining: 0",
          "anthropic-ratelimit-input-tokens-reset: 2027-01-01T10:35:03.5+01:30"}},
        {2000, {"RateLimit: \"api\";r=0;t=2"}},
        {7000, {"RateLimit: \"a,b;r=0\";r=5;t=99, \"c\"; r=0; t=2", "RateLimit: d;a=0;w=7"}},
        {4000, {"RateLimit: limit=10, remaining=0, reset=4"}},
        {5000, {"RateLimit-Remaining: 0", "RateLimit-Reset: 5"}},
        {9000, {"X-RateLimit-Reset: Fri, 01 Jan 2027 09:05:09 GMT"}},
        /* The server's clock is an hour behind ours. */
        {2000, {"Date: Fri, 01 Jan 2027 08:05:00 GMT", "X-RateLimit-Reset: 1798790702"}},
        /* Requests remain, so the tokens were too few for this one. */
        {3000, {"x-ratelimit-remaining-requests: 9", "x-ratelimit-reset-tokens: 3"}},
        {3000,
         {"x-rate-limit-remaining-requests: 9", "x-rate-limit-remaining-tokens: 40",
          "x-rate-limit-reset-tokens: 3"}},
        {1500, {"x-ms-retry-after-ms: 1500", "Retry-After: 2"}},
        {1500, {"x-amz-retry-after: 1500"}},
        {4000, {"Retry-After: 1798794304"}},
        {4500, {"Retry-After: 1798794304500"}},
        {0, {"Retry-After: 1798794200"}},
        /* Retry-After wins, unless it cannot be read. */
        {1000, {"Retry-After: 1", "RateLimit: api;r=0;t=2"}},
        {0, {"Retry-After: 0", "RateLimit: api;r=0;t=2"}},
        {2000, {"Retry-After: soon", "RateLimit: api;r=0;t=2"}},
        /* A quota with room is not what throttled the request. */
        {0, {"x-ratelimit-remaining: 4000", "x-ratelimit-reset: 1798797300"}},
        {0, {DATE, "X-RateLimit-Reset: 1798794200"}},
        {0, {"X-RateLimit-Reset: 9998794302"}},
        {0, {"X-RateLimit-Reset: -5"}},
        {0, {"X-RateLimit-Reset: unlimited"}},
        {0, {"X-RateLimit-Reset: 2027-02-30T09:05:03Z"}},
        {0, {"RateLimit: \"api;r=0;t=2"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_outcome outcome = judge(&get, 429, cases[i].lines);
        if (outcome.verdict != AGAIN_UNSURE || outcome.retry_after != AGAIN_MS(cases[i].wait_ms))
            fail_msg("%s gave %lld ns", cases[i].lines[0], (long long)outcome.retry_after);
    }
}

static again_outcome judge_with_body(int status, const char *const *lines, const char *body)
{
    again_http_result result = answer(status, lines);
    result.body = body;
    result.body_size = strlen(body);
    return again_http_judge(&get, &result, NULL);
}

TEST(githubs_secondary_limit_is_a_throttle_of_a_minute_and_a_plain_403_is_permanent)
{
    static const char limited[] = "{\"message\": \"You have exceeded a secondary rate limit.\"}";
    static const header_lines quota_left = {"X-GitHub-Request-Id: 1", "X-RateLimit-Remaining: 14",
                                            "X-RateLimit-Reset: 1798794310"};
    again_outcome throttles[] = {judge_with_body(403, quota_left, limited),
                                 judge_with_body(403, NULL, limited),
                                 judge_with_body(429, NULL, limited), judge(&get, 429, quota_left)};
    for (size_t i = 0; i < COUNT_OF(throttles); i++) {
        assert_true(throttles[i].verdict == AGAIN_UNSURE && (throttles[i].flags & AGAIN_THROTTLED));
        assert_int_equal(throttles[i].retry_after, AGAIN_SECONDS(60));
    }
    assert_int_equal(judge_with_body(403, (header_lines){"Retry-After: 90"}, limited).retry_after,
                     AGAIN_SECONDS(90));
    assert_int_equal(judge_with_body(403, quota_left, "{\"message\": \"No access\"}").verdict,
                     AGAIN_PERMANENT);
    assert_int_equal(judge_with_body(422, quota_left, limited).verdict, AGAIN_PERMANENT);

    again_rate rate = {0};
    again_context paced = {.flags = AGAIN_IDEMPOTENT, .rate = &rate};
    again_ns now = 0;
    assert_int_equal(play_at(&now, NULL, &paced, OUTCOMES(throttles[0], ok)).reason,
                     AGAIN_SUCCEEDED);
    assert_between(now, AGAIN_SECONDS(60), AGAIN_SECONDS(62));
}

TEST(stripes_lock_timeout_is_retried_but_is_no_throttle)
{
    again_outcome locked[] = {
        judge(&keyed, 429, (header_lines){"Stripe-Should-Retry: true"}),
        judge_with_body(429, NULL, "{\"error\": {\"code\": \"lock_timeout\"}}")};
    for (size_t i = 0; i < COUNT_OF(locked); i++)
        assert_true(locked[i].verdict == AGAIN_UNSURE && locked[i].flags == AGAIN_HEALTHY);
    static const header_lines limited = {"Stripe-Should-Retry: true",
                                         "Stripe-Rate-Limited-Reason: global-rate"};
    assert_true(judge(&keyed, 429, limited).flags & AGAIN_THROTTLED);
}

TEST(the_quota_is_the_tightest_count_of_requests)
{
    static const header_lines lines = {"RateLimit: hour;r=900;t=3000, burst;r=7;t=1",
                                       "x-ratelimit-remaining-tokens: 3"};
    again_http_quota quota = {0};
    again_http_result result = answer(200, lines);
    assert_true(again_http_quota_read(&result, &quota));
    assert_true(quota.remaining == 7 && quota.reset_after == AGAIN_SECONDS(1));
    result = answer(200, (header_lines){"X-RateLimit-Remaining: 59"});
    assert_true(again_http_quota_read(&result, &quota));
    assert_true(quota.remaining == 59 && quota.reset_after == -1);
    result = answer(200, (header_lines){"X-RateLimit-Remaining: 0", "Age: 30"});
    assert_false(again_http_quota_read(&result, &quota));
    result = answer(200, (header_lines){"X-RateLimit-Remaining: many"});
    assert_false(again_http_quota_read(&result, &quota));
    assert_int_equal(quota.remaining, 59);
}

TEST(a_403_is_a_throttle_only_if_its_headers_say_so)
{
    static const header_lines throttles[] = {{"Retry-After: 0"}, {"X-RateLimit-Remaining: 0"}};
    static const header_lines refusals[] = {
        {NULL}, {"X-RateLimit-Reset: 5"}, {"X-RateLimit-Remaining: 1"}};
    for (size_t i = 0; i < COUNT_OF(throttles); i++) {
        again_outcome outcome = judge(&get, 403, throttles[i]);
        assert_true(outcome.verdict == AGAIN_UNSURE &&
                    outcome.flags == (AGAIN_OVERLOAD | AGAIN_THROTTLED));
        assert_int_equal(judge(&get, 404, throttles[i]).verdict, AGAIN_PERMANENT);
        assert_int_equal(judge(&get, 200, throttles[i]).verdict, AGAIN_OK);
    }
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_int_equal(judge(&get, 403, refusals[i]).verdict, AGAIN_PERMANENT);
}

TEST(a_412_after_a_lost_reply_leaves_the_write_in_doubt)
{
    again_http_result failed = answer(412, NULL);
    again_status lost = {.flags = AGAIN_MAYBE_APPLIED}, refused = {0};
    again_context context = {.flags = AGAIN_IDEMPOTENT};
    again_status status = PLAY(NULL, &context, unsure, again_http_judge(&put, &failed, &lost));
    assert_true(status.reason == AGAIN_STOP_UNSAFE && status.attempts == 2);
    assert_int_equal(again_http_judge(&put, &failed, &refused).verdict, AGAIN_PERMANENT);
    assert_int_equal(again_http_judge(&get, &failed, &lost).verdict, AGAIN_PERMANENT);
    assert_int_equal(again_http_judge(&keyed, &failed, &lost).verdict, AGAIN_PERMANENT);
}

TEST(a_409_after_a_lost_reply_leaves_a_put_in_doubt)
{
    again_http_result conflict = answer(409, NULL);
    again_status lost = {.flags = AGAIN_MAYBE_APPLIED};
    again_context context = {.flags = AGAIN_IDEMPOTENT};
    again_status status = PLAY(NULL, &context, unsure, again_http_judge(&put, &conflict, &lost));
    assert_int_equal(status.reason, AGAIN_STOP_UNSAFE);
    assert_int_equal(again_http_judge(&put, &conflict, NULL).verdict, AGAIN_PERMANENT);
    assert_int_equal(again_http_judge(&get, &conflict, &lost).verdict, AGAIN_PERMANENT);
}

TEST(a_write_that_may_still_be_running_is_resent_only_if_it_cannot_undo_a_newer_one)
{
    static const struct {
        again_http_request request;
        again_reason reason;
    } cases[] = {
        {{.method = "PUT"}, AGAIN_STOP_UNSAFE},
        {{.method = "DELETE"}, AGAIN_STOP_UNSAFE},
        {{.method = "PUT", .is_conditional = true}, AGAIN_SUCCEEDED},
        {{.method = "PUT", .is_idempotent = true}, AGAIN_SUCCEEDED},
        {{.method = "DELETE", .is_keyed = true}, AGAIN_SUCCEEDED},
        {{.method = "QUERY"}, AGAIN_SUCCEEDED},
    };
    again_http_result silence = {.stage = AGAIN_HTTP_SENT, .failure = AGAIN_HTTP_TIMED_OUT};
    again_http_result unsent = {.stage = AGAIN_HTTP_UNSENT, .failure = AGAIN_HTTP_TIMED_OUT};
    again_context context = {.flags = AGAIN_IDEMPOTENT};
    again_outcome done = {.verdict = AGAIN_OK};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const again_http_request *request = &cases[i].request;
        assert_int_equal(
            PLAY(NULL, &context, again_http_judge(request, &silence, NULL), done).reason,
            cases[i].reason);
        assert_int_equal(PLAY(NULL, &context, judge(request, 504, NULL), done).reason,
                         cases[i].reason);
        assert_int_equal(PLAY(NULL, &context, again_http_judge(request, &unsent, NULL),
                              judge(request, 503, NULL), done)
                             .reason,
                         AGAIN_SUCCEEDED);
    }
}

TEST(a_failure_is_judged_by_its_kind_and_by_how_far_the_request_got)
{
    static const struct {
        again_http_stage stage;
        again_http_failure failure;
        int verdict, flags;
    } cases[] = {
        {AGAIN_HTTP_UNSENT, AGAIN_HTTP_CONNECTION_FAILED, AGAIN_TRANSIENT, 0},
        {AGAIN_HTTP_SENT, AGAIN_HTTP_CONNECTION_FAILED, AGAIN_UNSURE, 0},
        {AGAIN_HTTP_UNSENT, AGAIN_HTTP_TIMED_OUT, AGAIN_TRANSIENT, AGAIN_OVERLOAD},
        {AGAIN_HTTP_ANSWERED, AGAIN_HTTP_TIMED_OUT, AGAIN_UNSURE, AGAIN_OVERLOAD},
        {AGAIN_HTTP_SENT, AGAIN_HTTP_CANCELLED, AGAIN_UNSURE, 0},
        {AGAIN_HTTP_ANSWERED, AGAIN_HTTP_CANCELLED, AGAIN_UNSURE, AGAIN_HEALTH_UNKNOWN},
        {AGAIN_HTTP_UNSENT, AGAIN_HTTP_BAD_PEER, AGAIN_PERMANENT, AGAIN_UNHEALTHY},
        {AGAIN_HTTP_SENT, AGAIN_HTTP_BAD_PEER, AGAIN_PERMANENT,
         AGAIN_UNHEALTHY | AGAIN_EFFECT_UNKNOWN},
        {AGAIN_HTTP_UNSENT, AGAIN_HTTP_LOCAL_ERROR, AGAIN_PERMANENT, AGAIN_HEALTH_UNKNOWN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_http_result result = {
            .stage = cases[i].stage, .failure = cases[i].failure, .code = 7, .status = 200};
        again_outcome outcome = again_http_judge(&get, &result, NULL);
        assert_int_equal(outcome.verdict, cases[i].verdict);
        assert_int_equal(outcome.flags, cases[i].flags);
        assert_int_equal(outcome.code, 7);
    }
}

TEST(a_result_that_makes_no_sense_ends_the_call_as_invalid)
{
    static const again_http_result results[] = {
        {.status = 200},
        {.stage = AGAIN_HTTP_SENT, .status = 200},
        {.stage = AGAIN_HTTP_SENT, .failure = (again_http_failure)-1},
    };
    for (size_t i = 0; i < COUNT_OF(results); i++)
        assert_int_equal(PLAY(NULL, NULL, again_http_judge(&get, &results[i], NULL)).reason,
                         AGAIN_STOP_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_can_repeat_by_its_method_its_key_or_the_callers_word),
        cmocka_unit_test(a_throttle_waits_for_the_reset_in_every_vendors_form),
        cmocka_unit_test(
            githubs_secondary_limit_is_a_throttle_of_a_minute_and_a_plain_403_is_permanent),
        cmocka_unit_test(stripes_lock_timeout_is_retried_but_is_no_throttle),
        cmocka_unit_test(the_quota_is_the_tightest_count_of_requests),
        cmocka_unit_test(a_403_is_a_throttle_only_if_its_headers_say_so),
        cmocka_unit_test(a_412_after_a_lost_reply_leaves_the_write_in_doubt),
        cmocka_unit_test(a_409_after_a_lost_reply_leaves_a_put_in_doubt),
        cmocka_unit_test(
            a_write_that_may_still_be_running_is_resent_only_if_it_cannot_undo_a_newer_one),
        cmocka_unit_test(a_failure_is_judged_by_its_kind_and_by_how_far_the_request_got),
        cmocka_unit_test(a_result_that_makes_no_sense_ends_the_call_as_invalid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
