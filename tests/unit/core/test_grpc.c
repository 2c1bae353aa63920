#include "support.h"

enum { UNKNOWN = 2, RESOURCE_EXHAUSTED = 8, INTERNAL = 13, UNAVAILABLE = 14, STATUSES = 17 };

static again_reason reason_after(again_outcome outcome, unsigned flags)
{
    again_call call;
    again_ns until;
    again_init(&call, NULL, &(again_context){.flags = flags}, 0);
    assert_int_equal(again_step(&call, 0, &until), AGAIN_GO);
    again_report(&call, outcome, 0);
    return again_status_of(&call)->reason;
}

TEST(only_unavailable_is_retried_and_only_if_the_call_is_idempotent)
{
    assert_int_equal(reason_after(again_from_grpc(0, NULL), 0), AGAIN_SUCCEEDED);
    for (int status = 1; status < STATUSES; status++) {
        again_outcome outcome = again_from_grpc(status, NULL);
        assert_int_equal(outcome.code, status);
        assert_int_equal(reason_after(outcome, AGAIN_IDEMPOTENT),
                         status == UNAVAILABLE ? AGAIN_RUNNING : AGAIN_STOP_PERMANENT);
    }
    assert_int_equal(reason_after(again_from_grpc(UNAVAILABLE, NULL), 0), AGAIN_STOP_UNSAFE);
}

TEST(a_pushback_is_a_wait_and_makes_exhaustion_a_throttle)
{
    again_outcome outcome = again_from_grpc(RESOURCE_EXHAUSTED, " 250 ");
    assert_int_equal(outcome.verdict, AGAIN_UNSURE);
    assert_int_equal(outcome.retry_after, AGAIN_MS(250));
    assert_true(outcome.flags & AGAIN_THROTTLED);
    assert_int_equal(again_from_grpc(RESOURCE_EXHAUSTED, "0").verdict, AGAIN_UNSURE);
    assert_int_equal(again_from_grpc(INTERNAL, "250").verdict, AGAIN_PERMANENT);
    assert_int_equal(again_from_grpc(UNAVAILABLE, "99999999999999999999999").retry_after,
                     AGAIN_UNLIMITED);
}

TEST(a_pushback_that_is_negative_or_no_number_stops_the_retries)
{
    static const char *const refusals[] = {"-1", "", "soon", "1.5", "1 2"};
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        assert_int_equal(reason_after(again_from_grpc(UNAVAILABLE, refusals[i]), AGAIN_IDEMPOTENT),
                         AGAIN_STOP_NESTED);
        assert_int_equal(reason_after(again_from_grpc(0, refusals[i]), 0), AGAIN_SUCCEEDED);
    }
}

TEST(a_status_that_grpc_lacks_counts_as_unknown_and_has_no_name)
{
    static const int strangers[] = {-1, STATUSES, INT32_MAX};
    for (size_t i = 0; i < sizeof strangers / sizeof *strangers; i++) {
        again_outcome outcome = again_from_grpc(strangers[i], NULL);
        assert_int_equal(outcome.verdict, AGAIN_PERMANENT);
        assert_int_equal(outcome.flags, again_from_grpc(UNKNOWN, NULL).flags);
        assert_null(again_grpc_status_name(strangers[i]));
    }
    assert_string_equal(again_grpc_status_name(UNAVAILABLE), "UNAVAILABLE");
    assert_string_equal(again_grpc_status_name(STATUSES - 1), "UNAUTHENTICATED");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_unavailable_is_retried_and_only_if_the_call_is_idempotent),
        cmocka_unit_test(a_pushback_is_a_wait_and_makes_exhaustion_a_throttle),
        cmocka_unit_test(a_pushback_that_is_negative_or_no_number_stops_the_retries),
        cmocka_unit_test(a_status_that_grpc_lacks_counts_as_unknown_and_has_no_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
