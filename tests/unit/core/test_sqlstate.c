#include "support.h"

TEST(the_sqlstate_table_is_pinned)
{
    static const struct {
        const char *state;
        int before_commit, after_commit;
        bool reconnects;
    } cases[] = {
        {"00000", AGAIN_OK, AGAIN_OK, false},
        {"40001", AGAIN_TRANSIENT, AGAIN_TRANSIENT, false},
        {"40P01", AGAIN_TRANSIENT, AGAIN_TRANSIENT, false},
        {"55p03", AGAIN_TRANSIENT, AGAIN_TRANSIENT, false},
        {"08001", AGAIN_TRANSIENT, AGAIN_TRANSIENT, true},
        {"57P03", AGAIN_TRANSIENT, AGAIN_TRANSIENT, true},
        {"53300", AGAIN_TRANSIENT, AGAIN_TRANSIENT, true},
        {"25006", AGAIN_TRANSIENT, AGAIN_TRANSIENT, true},
        {"08000", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"08003", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"08006", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"57P01", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"57P02", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"", AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {NULL, AGAIN_TRANSIENT, AGAIN_UNSURE, true},
        {"08007", AGAIN_UNSURE, AGAIN_UNSURE, true},
        {"40003", AGAIN_UNSURE, AGAIN_UNSURE, false},
        {"40002", AGAIN_PERMANENT, AGAIN_PERMANENT, false},
        {"08P01", AGAIN_PERMANENT, AGAIN_PERMANENT, false},
        {"23505", AGAIN_PERMANENT, AGAIN_PERMANENT, false},
        {"4000", AGAIN_PERMANENT, AGAIN_PERMANENT, false},
        {"400011", AGAIN_PERMANENT, AGAIN_PERMANENT, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        again_outcome outcome = again_from_sqlstate(cases[i].state, false);
        assert_int_equal(outcome.verdict, cases[i].before_commit);
        assert_int_equal((outcome.flags & AGAIN_RECONNECT) != 0, cases[i].reconnects);
        assert_int_equal(again_from_sqlstate(cases[i].state, true).verdict, cases[i].after_commit);
    }
    assert_true(again_from_sqlstate("53300", false).flags & AGAIN_OVERLOAD);
}

TEST(conflicts_use_the_budget_but_do_not_look_like_an_outage)
{
    char line[200];
    again_budget budget = {0};
    again_breaker breaker = {0};
    again_context context = {.budget = &budget, .breaker = &breaker};
    again_policy policy = {.attempts = 11, .delay = AGAIN_ZERO};
    again_status status = PLAY(&policy, &context, again_from_sqlstate("40P01", false));
    again_status_format(&status, line, sizeof line);
    assert_contains(line, "out of attempts (last code 40P01)");
    assert_between(budget_available(&budget, 0), 490, 490);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sqlstate_table_is_pinned),
        cmocka_unit_test(conflicts_use_the_budget_but_do_not_look_like_an_outage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
