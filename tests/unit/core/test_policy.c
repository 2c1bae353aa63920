#include "support.h"

#include <locale.h>
#include <math.h>

static const char *formatted(const char *text)
{
    static char result[400];
    again_policy policy = {0};
    if (again_policy_parse(&policy, text, result, sizeof result) != 0)
        fail_msg("%s: %s", text, result);
    again_policy_format(&policy, result, sizeof result);
    return result;
}

TEST(the_defaults_are_pinned)
{
    assert_string_equal(formatted(""),
                        "attempts=5,backoff=exponential,jitter=full,delay=1s,max-delay=30s,"
                        "factor=2,timeout=unlimited,deadline=unlimited,max-retry-after=1m");
    assert_contains(formatted("backoff=fixed"), "jitter=none");
    assert_contains(formatted("delay=2m"), "max-delay=2m");
    assert_contains(formatted("delay=0"), ",delay=0s");
}

TEST(spelling_makes_no_difference)
{
    static const char *const texts[] = {
        "attempts=3,jitter=equal,max-delay=1m30s",
        "ATTEMPTS=3 Jitter=EQUAL\tMax_Delay=90",
        " attempts = 3 , jitter = equal , max-delay = 1.5 min ,\r\n",
        "\xEF\xBB\xBFmax-delay=1m 30s\r\nattempts=3\r\njitter=equal\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_contains(formatted(texts[i]),
                        "attempts=3,backoff=exponential,jitter=equal,delay=1s,max-delay=1m30s,");
}

TEST(text_is_laid_over_the_policy)
{
    again_policy policy = {.attempts = 9, .delay = AGAIN_MS(5)};
    assert_int_equal(again_policy_parse(&policy, "attempts=unlimited", NULL, 0), 0);
    assert_int_equal(policy.attempts, AGAIN_UNLIMITED);
    assert_int_equal(policy.delay, AGAIN_MS(5));
    assert_int_equal(policy.max_delay, 0);
}

TEST(each_refusal_names_its_cause_and_changes_nothing)
{
    static char too_long[4098];
    memset(too_long, ' ', sizeof too_long - 1);
    const char *const cases[][2] = {
        {"delay=2s,retries=3", "unknown setting \"retries\"; use attempts, backoff"},
        {"delay=1s,DELAY=2s", "delay is given twice"},
        {"attempts=0", "attempts must be at least 1"},
        {"attempts=2.5", "attempts \"2.5\" is not a whole number"},
        {"attempts=99999999999999999999", "too large"},
        {"delay=1,5s", "delay \"1,5s\" has a comma"},
        {"factor=1,5", "factor \"1,5\" has a comma"},
        {"delay=-1s", "is negative"},
        {"delay=unlimited", "delay cannot be unlimited"},
        {"delay=1h30", "without a unit"},
        {"delay= attempts=3", "delay has no value"},
        {"factor=0.5", "factor must be"},
        {"factor=0", "factor must be"},
        {"factor=1e999", "factor must be"},
        {"factor=nan", "is not a number"},
        {"delay=5s,max-delay=1s", "max-delay is below delay"},
        {"timeout=0", "timeout must be at least 100us, or unlimited"},
        {"jitter=some", "use full, equal, decorrelated or none"},
        {"jitter=\033[2J", "\"\\x1B[2J\""},
        {"attempts", "expected name=value"},
        {too_long, "4096 bytes"},
        {NULL, "NULL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char why[300] = "";
        again_policy policy = {.attempts = 2};
        assert_int_equal(again_policy_parse(&policy, cases[i][0], why, sizeof why), -EINVAL);
        assert_contains(why, cases[i][1]);
        assert_true(policy.attempts == 2 && policy.delay == 0 && policy.factor == 0);
    }
}

TEST(bad_structs_are_refused)
{
    const struct {
        again_policy policy;
        const char *cause;
    } cases[] = {
        {{.delay = 500}, "AGAIN_MS"},
        {{.max_delay = -1}, "max-delay"},
        {{.deadline = 30}, "deadline"},
        {{.max_retry_after = 60}, "max-retry-after"},
        {{.attempts = -1}, "attempts"},
        {{.backoff = 4}, "backoff"},
        {{.jitter = (again_jitter)-1}, "jitter"},
        {{.factor = NAN}, "factor"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char why[300] = "";
        assert_int_equal(again_policy_check(&cases[i].policy, why, sizeof why), -EINVAL);
        assert_contains(why, cases[i].cause);
    }
}

TEST(one_field_takes_one_value)
{
    again_policy policy = {0};
    assert_int_equal(again_policy_set(&policy, "max-delay", " 10ms\n", NULL, 0), 0);
    assert_int_equal(policy.max_delay, AGAIN_MS(10));
    assert_int_equal(again_policy_set(&policy, "delay", "1ms attempts=9", NULL, 0), -EINVAL);
}

TEST(a_locale_with_a_decimal_comma_changes_nothing)
{
    assert_non_null(setlocale(LC_ALL, "de_DE.UTF-8"));
    assert_contains(formatted("delay=1.25s,factor=1.5"), "delay=1.25s,max-delay=30s,factor=1.5,");
    setlocale(LC_ALL, "C");
}

TEST(any_policy_survives_format_and_parse)
{
    uint64_t seed = 3;
    for (int round = 0; round < 5000; round++) {
        char text[400];
        again_policy policy = any_policy(&seed), parsed = {0};
        again_policy resolved = again_policy_resolve(&policy);
        assert_true(again_policy_format(&policy, text, sizeof text) < sizeof text);
        assert_int_equal(again_policy_parse(&parsed, text, NULL, 0), 0);
        assert_memory_equal(&parsed, &resolved, sizeof parsed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_pinned),
        cmocka_unit_test(spelling_makes_no_difference),
        cmocka_unit_test(text_is_laid_over_the_policy),
        cmocka_unit_test(each_refusal_names_its_cause_and_changes_nothing),
        cmocka_unit_test(bad_structs_are_refused),
        cmocka_unit_test(one_field_takes_one_value),
        cmocka_unit_test(a_locale_with_a_decimal_comma_changes_nothing),
        cmocka_unit_test(any_policy_survives_format_and_parse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
