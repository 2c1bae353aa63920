#include "support.h"

#include <again/guards.h>

#define PATIENCE AGAIN_SECONDS(1)

static again_concurrency guard;
static again_ticket tickets[256];
static again_ns now, until;

static int set_up(void **state)
{
    (void)state;
    memset(&guard, 0, sizeof guard);
    memset(tickets, 0, sizeof tickets);
    now = 0;
    return 0;
}

static void use_settings(int64_t limit, again_ns queue_timeout)
{
    again_concurrency_settings settings = {.limit = limit, .queue_timeout = queue_timeout};
    assert_int_equal(again_concurrency_init(&guard, &settings), 0);
}

static again_concurrency_status status(void)
{
    again_concurrency_status out;
    again_concurrency_read(&guard, &out);
    return out;
}

static again_action enter(size_t ticket)
{
    return again_concurrency_enter(&guard, &tickets[ticket], now);
}

static void give_up(size_t ticket)
{
    again_concurrency_give_up(&guard, &tickets[ticket], now);
}

static void leave(size_t ticket, bool was_answered)
{
    again_concurrency_leave(&guard, &tickets[ticket], was_answered, now);
}

static void expect_next(again_action action, size_t ticket)
{
    again_ticket *found;
    assert_int_equal(again_concurrency_next(&guard, now, &found, &until), action);
    assert_true(found == &tickets[ticket]);
}

/* Returns the time until something is due. */
static again_ns expect_nothing(void)
{
    again_ticket *found;
    assert_int_equal(again_concurrency_next(&guard, now, &found, &until), AGAIN_WAIT);
    return until == AGAIN_UNLIMITED ? until : until - now;
}

static again_action request(size_t ticket, again_work work)
{
    return again_concurrency_request(&guard, &tickets[ticket], &work, now);
}

static void answer(size_t ticket, int http_status)
{
    again_concurrency_report(&guard, &tickets[ticket], again_from_http(http_status, 0), now);
}

static void fail_in_a_row(int count, again_work work, int http_status)
{
    for (int i = 0; i < count; i++) {
        assert_int_equal(request(0, work), AGAIN_GO);
        answer(0, http_status);
    }
}

static void begin_outage(void)
{
    fail_in_a_row(5, (again_work){0}, 503);
    assert_int_equal(status().state, AGAIN_SERVICE_DOWN);
}

/* Lets time pass until `ticket` is sent, and returns how long that took. */
static again_ns wait_for_probe(size_t ticket)
{
    again_ns began = now;
    again_ticket *found;
    for (int i = 0; again_concurrency_next(&guard, now, &found, &until) != AGAIN_GO; i++) {
        assert_true(i < 3);
        now = until;
    }
    assert_true(found == &tickets[ticket]);
    return now - began;
}

TEST(zeroed_it_has_no_limit)
{
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        assert_int_equal(enter(i), AGAIN_GO);
    assert_int_equal(status().limit, AGAIN_UNLIMITED);
    assert_int_equal(status().in_flight, COUNT_OF(tickets));
    assert_int_equal(expect_nothing(), AGAIN_UNLIMITED);
}

TEST(bad_settings_are_refused)
{
    again_concurrency_settings bad[] = {{.limit = -1}, {.queue_timeout = -5}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(again_concurrency_init(&guard, &bad[i]), -EINVAL);
    assert_int_equal(again_concurrency_init(&guard, NULL), 0);
}

TEST(requests_wait_in_order_and_one_that_left_is_skipped)
{
    use_settings(1, 0);
    assert_int_equal(enter(0), AGAIN_GO);
    for (size_t i = 1; i <= 3; i++)
        assert_int_equal(enter(i), AGAIN_WAIT);
    leave(1, false);
    leave(0, true);
    assert_int_equal(enter(4), AGAIN_WAIT);
    for (size_t i = 2; i <= 4; i++) {
        expect_next(AGAIN_GO, i);
        expect_nothing();
        leave(i, true);
    }
    assert_int_equal(status().in_flight + status().queued + status().refused, 0);
}

TEST(a_request_is_refused_after_the_queue_timeout)
{
    use_settings(1, 0);
    enter(0);
    enter(1);
    assert_int_equal(expect_nothing(), AGAIN_SECONDS(30));
    now = until - 1;
    expect_nothing();
    now++;
    expect_next(AGAIN_STOP, 1);
    assert_int_equal(status().refused, 1);
}

TEST(without_a_queue_it_refuses_at_once)
{
    use_settings(1, AGAIN_ZERO);
    assert_int_equal(enter(0), AGAIN_GO);
    assert_int_equal(enter(1), AGAIN_STOP);
    assert_int_equal(status().refused, 1);
}

TEST(abandoned_work_keeps_its_place_until_it_is_overtaken)
{
    use_settings(2, 0);
    enter(0);
    enter(1);
    now += PATIENCE;
    give_up(0);
    assert_int_equal(enter(2), AGAIN_WAIT);
    now++;
    leave(1, true); /* it began earlier, so its answer proves nothing */
    expect_next(AGAIN_GO, 2);
    leave(2, false);
    expect_nothing();
    enter(3);
    leave(3, true);
    expect_next(AGAIN_STOP, 0);
    leave(0, true);
    assert_int_equal(status().in_flight + status().refused, 0);
}

TEST(the_most_urgent_goes_first_and_then_the_caller_with_the_fewest_at_work)
{
    use_settings(2, 0);
    request(0, (again_work){.caller = 1});
    request(1, (again_work){.caller = 1});
    request(2, (again_work){.caller = 3, .priority = AGAIN_LEAST_URGENT});
    request(3, (again_work){.caller = 1});
    now++;
    request(4, (again_work){.caller = 2});
    request(5, (again_work){.caller = 1, .priority = AGAIN_ZERO});
    const size_t order[] = {1, 5, 4, 3, 2};
    for (size_t i = 1; i < COUNT_OF(order); i++) {
        leave(order[i - 1], true);
        expect_next(AGAIN_GO, order[i]);
    }
}

TEST(callers_with_equally_many_at_work_take_turns)
{
    use_settings(1, 0);
    for (size_t i = 0; i < 6; i++, now++)
        request(i, (again_work){.caller = i / 4});
    const size_t order[] = {0, 4, 1, 5, 2, 3};
    for (size_t i = 1; i < COUNT_OF(order); i++) {
        leave(order[i - 1], true);
        expect_next(AGAIN_GO, order[i]);
    }
}

TEST(after_a_caller_hangs_up_its_newest_request_goes_first)
{
    use_settings(1, 0);
    for (size_t i = 0; i < 4; i++, now += AGAIN_MS(100))
        enter(i);
    give_up(1);
    leave(0, true);
    expect_next(AGAIN_GO, 3);
}

TEST(in_a_full_queue_the_caller_with_the_most_waiting_loses_one)
{
    again_concurrency_init(&guard, &(again_concurrency_settings){.limit = 1, .max_queued = 3});
    for (size_t i = 0; i < 4; i++)
        request(i, (again_work){.caller = 1});
    assert_int_equal(request(4, (again_work){.caller = 1}), AGAIN_STOP);
    assert_int_equal(request(5, (again_work){.caller = 2}), AGAIN_WAIT);
    expect_next(AGAIN_STOP, 3);
    assert_int_equal(status().queued, 3);
}

TEST(a_request_whose_deadline_has_passed_is_never_sent)
{
    use_settings(1, 0);
    enter(0);
    request(1, (again_work){.deadline = AGAIN_MS(10)});
    now = AGAIN_MS(10);
    leave(0, true);
    expect_next(AGAIN_STOP, 1);
}

TEST(five_calls_that_fail_in_a_row_begin_an_outage)
{
    fail_in_a_row(4, (again_work){0}, 503);
    assert_int_equal(status().state, AGAIN_SERVICE_WELL);
    fail_in_a_row(1, (again_work){0}, 503);
    assert_int_equal(enter(1), AGAIN_WAIT);
}

TEST(throttles_and_the_retries_of_one_call_begin_no_outage)
{
    fail_in_a_row(20, (again_work){0}, 429);
    fail_in_a_row(20, (again_work){.has_failed = true}, 503);
    assert_int_equal(status().state, AGAIN_SERVICE_WELL);
}

TEST(quick_errors_among_slow_answers_begin_no_outage)
{
    for (size_t i = 1; i < 200; i++) {
        assert_int_equal(enter(i), AGAIN_GO);
        if (i % 3 == 0)
            answer(i, 503);
    }
}

TEST(a_read_probes_before_an_older_write_and_its_answer_ends_the_outage)
{
    begin_outage();
    enter(1);
    request(2, (again_work){.is_read = true});
    assert_int_equal(wait_for_probe(2), AGAIN_MS(100));
    answer(2, 404);
    expect_next(AGAIN_GO, 1);
    expect_nothing();
    assert_int_equal(status().state, AGAIN_SERVICE_WELL);
}

TEST(writes_probe_at_gaps_that_grow_to_a_second)
{
    const again_ns gaps[] = {125, 250, 500, 1000, 1000};
    begin_outage();
    for (size_t i = 0; i < 10; i++)
        enter(i);
    for (size_t i = 0; i < COUNT_OF(gaps); i++) {
        assert_int_equal(wait_for_probe(i), AGAIN_MS(gaps[i]));
        answer(i, 503);
    }
}

/* The budget may hold a read's retry after the guard has let it go as a probe. */
TEST(a_probe_that_was_not_sent_does_not_make_a_write_probe_sooner)
{
    const again_work read = {.is_read = true};
    begin_outage();
    for (size_t i = 0; i < 4; i++) {
        enter(1);
        wait_for_probe(1);
        answer(1, 503);
    }
    enter(1);
    for (int i = 0; i < 40; i++) {
        now += AGAIN_MS(110);
        assert_int_equal(request(2, read), AGAIN_GO);
        if (i % 2 == 0)
            answer(2, 503);
        else
            leave(2, false);
        expect_nothing();
    }
}

TEST(a_kind_or_a_caller_that_has_not_failed_is_tried_almost_at_once)
{
    const again_work others[] = {{.kind = 1}, {.caller = 1}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        set_up(NULL);
        begin_outage();
        enter(1);
        request(2, others[i]);
        assert_int_equal(wait_for_probe(2), AGAIN_MS(10));
    }
}

TEST(what_waited_out_an_outage_is_let_in_gradually)
{
    begin_outage();
    for (size_t i = 0; i < 100; i++)
        enter(i);
    wait_for_probe(0);
    answer(0, 200);
    for (size_t i = 1; i <= 8; i++)
        expect_next(AGAIN_GO, i);
    expect_nothing();
    assert_int_equal(status().state, AGAIN_SERVICE_RECOVERING);
}

TEST(an_outage_that_is_older_than_the_hold_refuses_at_once)
{
    const again_work brief = {.hold = AGAIN_MS(50)};
    begin_outage();
    enter(1);
    assert_int_equal(request(2, brief), AGAIN_WAIT);
    now += AGAIN_MS(51);
    expect_next(AGAIN_STOP, 2);
    assert_int_equal(request(2, brief), AGAIN_STOP);
    assert_int_equal(request(2, (again_work){.hold = AGAIN_ZERO}), AGAIN_GO);
}

TEST(failures_from_before_an_idle_time_are_forgotten)
{
    begin_outage();
    now += AGAIN_SECONDS(3);
    for (size_t i = 0; i < 20; i++)
        assert_int_equal(enter(i), AGAIN_GO);
}

TEST(a_route_that_hangs_does_not_engage_it)
{
    for (size_t i = 0; i < 1000; i++) {
        size_t hanging = 1 + i % 100;
        give_up(hanging);
        enter(hanging);
        enter(0);
        now += PATIENCE / 100;
        leave(0, true);
        assert_int_equal(status().limit, AGAIN_UNLIMITED);
    }
    assert_int_equal(status().patience, PATIENCE);
}

TEST(callers_who_all_hang_up_unanswered_begin_an_outage)
{
    for (size_t i = 0; i < 10; i++)
        enter(i);
    now += PATIENCE;
    for (size_t i = 0; i < 10; i++)
        give_up(i);
    assert_int_equal(status().state, AGAIN_SERVICE_DOWN);
    enter(10);
    wait_for_probe(10);
    answer(10, 200);
    for (size_t i = 0; i < 10; i++)
        expect_next(AGAIN_STOP, i);
}

/* `seen` has the guard's last word on each ticket: GO is at work, WAIT queued and STOP free. */
static void act_at_random(uint64_t *seed, again_action *seen, int64_t count)
{
    size_t one = (size_t)pick(seed, count);
    now += pick(seed, AGAIN_MS(60)) - AGAIN_MS(5); /* sometimes the clock goes back */
    if (seen[one] == AGAIN_STOP) {
        seen[one] = request(one, (again_work){.caller = (uint64_t)pick(seed, 3),
                                              .kind = (uint64_t)pick(seed, 3),
                                              .priority = pick(seed, 10),
                                              .is_read = pick(seed, 2)});
    } else if (pick(seed, 2)) {
        give_up(one);
        seen[one] = seen[one] == AGAIN_GO ? AGAIN_GO : AGAIN_STOP;
    } else {
        answer(one, pick(seed, 8) ? 503 : 200);
        seen[one] = AGAIN_STOP;
    }
    again_ticket *ticket;
    again_action action;
    while ((action = again_concurrency_next(&guard, now, &ticket, &until)) != AGAIN_WAIT)
        seen[ticket - tickets] = action;
}

TEST(the_counts_hold_in_any_order_of_calls)
{
    enum { USED = 40 };
    for (uint64_t round = 0; round < 40; round++) {
        uint64_t seed = round;
        int64_t limit = (int64_t)round % 4;
        again_action seen[USED];
        set_up(NULL);
        use_settings(limit, any_limit(&seed));
        for (size_t i = 0; i < USED; i++)
            seen[i] = AGAIN_STOP;
        for (int step = 0; step < 2000; step++) {
            act_at_random(&seed, seen, USED);
            int64_t at_work = 0, queued = 0;
            for (size_t i = 0; i < USED; i++) {
                at_work += seen[i] == AGAIN_GO;
                queued += seen[i] == AGAIN_WAIT;
            }
            assert_int_equal(status().in_flight, at_work);
            assert_int_equal(status().queued, queued);
            assert_true(limit == 0 || at_work <= limit);
            assert_true(queued == 0 || at_work >= status().limit ||
                        status().state == AGAIN_SERVICE_DOWN);
            assert_true(until > now);
        }
    }
}

TEST(new_settings_keep_the_tickets_and_their_order)
{
    use_settings(2, 0);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(enter(i), i < 2 ? AGAIN_GO : AGAIN_WAIT);
    assert_int_equal(
        again_concurrency_configure(&guard, &(again_concurrency_settings){.limit = -1}), -EINVAL);
    assert_int_equal(status().settings.limit, 2);

    assert_int_equal(again_concurrency_configure(&guard, &(again_concurrency_settings){.limit = 1}),
                     0);
    leave(0, true);
    expect_nothing();
    leave(1, true);
    expect_next(AGAIN_GO, 2);

    again_concurrency_settings wider = {.limit = 2, .queue_timeout = AGAIN_SECONDS(1)};
    assert_int_equal(again_concurrency_configure(&guard, &wider), 0);
    expect_next(AGAIN_GO, 3);
    assert_int_equal(expect_nothing(), AGAIN_SECONDS(1));

    assert_int_equal(again_concurrency_configure(&guard, NULL), 0);
    expect_next(AGAIN_GO, 4);
    assert_int_equal(status().in_flight, 3);
}

TEST(settings_are_read_and_written_as_text)
{
    char text[100];
    again_concurrency_settings settings = {0};
    again_concurrency_format(&settings, text, sizeof text);
    assert_string_equal(text, "limit=auto,queue-timeout=30s,max-queued=unlimited");
    assert_int_equal(again_concurrency_parse(&settings, " Limit=8, queue-timeout=0", NULL, 0), 0);
    assert_true(settings.limit == 8 && settings.queue_timeout == AGAIN_ZERO);
    assert_int_equal(again_concurrency_parse(&settings, "limit=0", text, sizeof text), -EINVAL);
    assert_string_equal(text, "limit must be at least 1, or auto");
    again_concurrency_format(&settings, text, sizeof text);
    assert_int_equal(again_concurrency_parse(&settings, "limit=AUTO,queue-timeout=1s", NULL, 0), 0);
    assert_true(settings.limit == 0 && settings.queue_timeout == AGAIN_SECONDS(1));
    assert_int_equal(again_concurrency_parse(&settings, text, NULL, 0), 0);
    assert_true(settings.limit == 8 && settings.queue_timeout == AGAIN_ZERO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(zeroed_it_has_no_limit, set_up, NULL),
        cmocka_unit_test_setup_teardown(bad_settings_are_refused, set_up, NULL),
        cmocka_unit_test_setup_teardown(requests_wait_in_order_and_one_that_left_is_skipped, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(a_request_is_refused_after_the_queue_timeout, set_up, NULL),
        cmocka_unit_test_setup_teardown(without_a_queue_it_refuses_at_once, set_up, NULL),
        cmocka_unit_test_setup_teardown(abandoned_work_keeps_its_place_until_it_is_overtaken,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(
            the_most_urgent_goes_first_and_then_the_caller_with_the_fewest_at_work, set_up, NULL),
        cmocka_unit_test_setup_teardown(callers_with_equally_many_at_work_take_turns, set_up, NULL),
        cmocka_unit_test_setup_teardown(after_a_caller_hangs_up_its_newest_request_goes_first,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(in_a_full_queue_the_caller_with_the_most_waiting_loses_one,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(a_request_whose_deadline_has_passed_is_never_sent, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(five_calls_that_fail_in_a_row_begin_an_outage, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(throttles_and_the_retries_of_one_call_begin_no_outage,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(quick_errors_among_slow_answers_begin_no_outage, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(
            a_read_probes_before_an_older_write_and_its_answer_ends_the_outage, set_up, NULL),
        cmocka_unit_test_setup_teardown(writes_probe_at_gaps_that_grow_to_a_second, set_up, NULL),
        cmocka_unit_test_setup_teardown(
            a_probe_that_was_not_sent_does_not_make_a_write_probe_sooner, set_up, NULL),
        cmocka_unit_test_setup_teardown(
            a_kind_or_a_caller_that_has_not_failed_is_tried_almost_at_once, set_up, NULL),
        cmocka_unit_test_setup_teardown(what_waited_out_an_outage_is_let_in_gradually, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(an_outage_that_is_older_than_the_hold_refuses_at_once,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(failures_from_before_an_idle_time_are_forgotten, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(a_route_that_hangs_does_not_engage_it, set_up, NULL),
        cmocka_unit_test_setup_teardown(callers_who_all_hang_up_unanswered_begin_an_outage, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(the_counts_hold_in_any_order_of_calls, set_up, NULL),
        cmocka_unit_test_setup_teardown(new_settings_keep_the_tickets_and_their_order, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(settings_are_read_and_written_as_text, set_up, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
