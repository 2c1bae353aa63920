#include "support.h"

static bool is_among(int value, const int *list)
{
    while (*list && *list != value)
        list++;
    return *list != 0;
}

TEST(the_errno_table_is_pinned)
{
    static const int no_effect[] = {ECONNREFUSED, EADDRNOTAVAIL, EAGAIN, EBUSY, 0};
    static const int maybe[] = {ETIMEDOUT, ECONNRESET,  ECONNABORTED, EPIPE,        EINTR,
                                ENETDOWN,  ENETUNREACH, EHOSTDOWN,    EHOSTUNREACH, 0};
    assert_int_equal(again_from_errno(0).verdict, AGAIN_OK);
    for (int error = 1; error < 200; error++) {
        int verdict = is_among(error, maybe) ? AGAIN_UNSURE : AGAIN_PERMANENT;
        again_outcome outcome = again_from_errno(error);
        assert_int_equal(outcome.verdict, is_among(error, no_effect) ? AGAIN_TRANSIENT : verdict);
        assert_int_equal(outcome.flags, error == ETIMEDOUT ? AGAIN_OVERLOAD : 0);
        assert_int_equal(outcome.code, error);
        assert_int_equal(again_from_errno(-error).verdict, outcome.verdict);
    }
}

TEST(the_http_table_is_pinned)
{
    static const int overloads[] = {408, 429, 504, 0};
    static const int final[] = {501, 505, 511, 0};
    for (int status = 1; status < 700; status++) {
        bool overload = is_among(status, overloads);
        bool retried = overload || (status / 100 == 5 && !is_among(status, final));
        int throttled = status == 429 ? AGAIN_THROTTLED : 0;
        int otherwise = status >= 200 && status < 400 ? AGAIN_OK : AGAIN_PERMANENT;
        assert_int_equal(again_from_http(status, 0).verdict, retried ? AGAIN_UNSURE : otherwise);
        assert_int_equal(again_from_http(status, 0).flags,
                         (overload ? AGAIN_OVERLOAD : 0) | throttled);
        assert_int_equal(again_from_http(status, 1).flags,
                         (retried ? AGAIN_OVERLOAD : 0) | throttled);
        assert_int_equal(again_from_http(status, 0).code, status);
    }
}

TEST(reads_put_and_delete_are_idempotent)
{
    static const char *const yes[] = {"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
    static const char *const no[] = {"POST", "PATCH", "CONNECT", "get", "", NULL};
    for (size_t i = 0; i < COUNT_OF(yes); i++) {
        assert_true(again_http_is_idempotent(yes[i]));
        assert_false(again_http_is_idempotent(no[i]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_errno_table_is_pinned),
        cmocka_unit_test(the_http_table_is_pinned),
        cmocka_unit_test(reads_put_and_delete_are_idempotent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
