#include "support.h"

#include <time.h>

#define NINE_O_CLOCK INT64_C(1798794000) /* Fri, 01 Jan 2027 09:00:00 GMT */

static again_ns wait_for(const char *text)
{
    again_ns wait = -1;
    int error = again_retry_after_parse(text, strlen(text), NINE_O_CLOCK, &wait);
    assert_int_equal(error, wait == -1 ? -EINVAL : 0);
    return wait;
}

TEST(every_form_gives_the_same_five_minutes)
{
    static const char *const forms[] = {"300",
                                        " 300\t",
                                        "300.0",
                                        "Fri, 01 Jan 2027 09:05:00 GMT",
                                        "Friday, 01-Jan-27 09:05:00 GMT",
                                        "Fri Jan  1 09:05:00 2027",
                                        " fri, 1 JAN 2027 09:05:00 UTC\r\n"};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        assert_int_equal(wait_for(forms[i]), AGAIN_SECONDS(300));
    assert_int_equal(wait_for("1.5"), AGAIN_MS(1500));
}

TEST(junk_is_refused)
{
    static const char *const junk[] = {"soon",
                                       "-5",
                                       "2m0s",
                                       "",
                                       "2027-01-01T09:05:00Z",
                                       "Mon, 29 Feb 2027 09:05:00 GMT",
                                       "Fri, 00 Jan 2027 09:05:00 GMT",
                                       "Fri, 01 Jan 2027 24:05:00 GMT",
                                       "Fri, 01 Jan 2027 09:05:00 EST",
                                       "Fri, 01 Jan 2027 09:05:00 GMT+1"};
    for (size_t i = 0; i < COUNT_OF(junk); i++)
        assert_int_equal(wait_for(junk[i]), -1);
}

TEST(the_past_is_zero_and_the_far_future_saturates)
{
    assert_int_equal(wait_for("0"), 0);
    assert_int_equal(wait_for("Thu, 01 Jan 1970 00:00:00 GMT"), 0);
    assert_int_equal(wait_for("123456789012345678901234567890"), AGAIN_UNLIMITED);
    assert_int_equal(wait_for("Fri, 31 Dec 9999 23:59:59 GMT"), AGAIN_UNLIMITED);
}

TEST(a_two_digit_year_over_50_years_ahead_is_in_the_past)
{
    assert_true(wait_for("Friday, 01-Jan-77 08:59:00 GMT") > 0);
    assert_int_equal(wait_for("Friday, 01-Jan-77 09:01:00 GMT"), 0);
}

TEST(only_the_given_bytes_are_read)
{
    again_ns wait;
    assert_int_equal(again_retry_after_parse("12345", 2, 0, &wait), 0);
    assert_int_equal(wait, AGAIN_SECONDS(12));
}

TEST(dates_agree_with_the_c_library)
{
    uint64_t seed = 4;
    for (int round = 0; round < 20000; round++) {
        char text[64];
        time_t instant = (time_t)pick(&seed, sizeof(time_t) > 4 ? 253402300800 : INT32_MAX);
        size_t size = strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime(&instant));
        again_ns wait;
        assert_int_equal(again_retry_after_parse(text, size, (int64_t)instant - 7, &wait), 0);
        assert_int_equal(wait, AGAIN_SECONDS(7));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_the_same_five_minutes),
        cmocka_unit_test(junk_is_refused),
        cmocka_unit_test(the_past_is_zero_and_the_far_future_saturates),
        cmocka_unit_test(a_two_digit_year_over_50_years_ahead_is_in_the_past),
        cmocka_unit_test(only_the_given_bytes_are_read),
        cmocka_unit_test(dates_agree_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
