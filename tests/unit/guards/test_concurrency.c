#include "support.h"

#include <again/guards.h>

#define PATIENCE AGAIN_SECONDS(1)

static again_concurrency guard;
static again_ticket tickets[256];
static again_ns now, until;
static size_t oldest, newest; /* of the tickets that `serve` has at work */

static int set_up(void **state)
{
    (void)state;
    memset(&guard, 0, sizeof guard);
    memset(tickets, 0, sizeof tickets);
    now = 0;
    oldest = newest = 0;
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

/* The callers of tickets 100 to 139 arrive 20 ms apart, and each gives up. */
static void let_callers_give_up(void)
{
    again_ns began = now;
    for (size_t i = 0; i < 40; i++) {
        now = began + (again_ns)i * AGAIN_MS(20);
        enter(100 + i);
    }
    for (size_t i = 0; i < 40; i++) {
        now = began + (again_ns)i * AGAIN_MS(20) + PATIENCE;
        give_up(100 + i);
    }
}

static void engage_and_drain(void)
{
    let_callers_give_up();
    for (size_t i = 0; i < 40; i++)
        leave(100 + i, true);
    assert_int_equal(status().limit, 4);
}

/* Keeps the limit full, with one more request waiting, until `answers` have been given or the limit
 * is lifted. `workers` serve the requests in order, each in `time`. */
static void serve(int answers, int64_t workers, again_ns time)
{
    for (; answers > 0 && status().limit != AGAIN_UNLIMITED; answers--) {
        while (enter(newest % COUNT_OF(tickets)) == AGAIN_GO)
            assert_true(++newest - oldest < COUNT_OF(tickets));
        now += time / (status().in_flight < workers ? status().in_flight : workers);
        leave(newest % COUNT_OF(tickets), false);
        leave(oldest++ % COUNT_OF(tickets), true);
    }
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
    give_up(1);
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

TEST(patience_is_the_median_wait_of_those_who_gave_up)
{
    const again_ns waits[] = {AGAIN_MS(5), AGAIN_SECONDS(20), AGAIN_SECONDS(2)};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        enter(i);
        now += waits[i];
        give_up(i);
    }
    assert_int_equal(status().patience, AGAIN_SECONDS(2));
    assert_int_equal(status().limit, AGAIN_UNLIMITED);
}

TEST(after_callers_gave_up_a_burst_may_wait_but_a_standing_queue_is_short)
{
    use_settings(1, 0);
    enter(0);
    let_callers_give_up();
    enter(1);
    assert_int_equal(expect_nothing(), PATIENCE / 2);
    now = until;
    expect_next(AGAIN_STOP, 1);
    enter(1);
    assert_int_equal(expect_nothing(), PATIENCE / 32);

    leave(0, true);
    leave(1, false);
    assert_int_equal(enter(0), AGAIN_GO);
    enter(1);
    assert_int_equal(expect_nothing(), PATIENCE / 2);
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

TEST(one_request_in_each_patience_passes_lost_ones)
{
    let_callers_give_up();
    assert_int_equal(status().in_flight, 40);
    assert_int_equal(enter(0), AGAIN_GO);
    now += PATIENCE - AGAIN_MS(10);
    assert_int_equal(enter(1), AGAIN_WAIT);
    assert_int_equal(expect_nothing(), AGAIN_MS(10));
    now = until;
    expect_next(AGAIN_GO, 1);
    leave(1, true);
    for (size_t i = 0; i < 40; i++)
        expect_next(AGAIN_STOP, 100 + i);
    assert_int_equal(status().in_flight, 1);
}

TEST(the_limit_settles_where_the_workers_are_busy_and_answers_in_time)
{
    engage_and_drain();
    serve(2000, 20, AGAIN_MS(100));
    /* 200 answers a second, at 100 ms and a sixth of the other 900. */
    assert_between(status().limit, 48, 52);
    serve(500, 5, AGAIN_MS(100));
    assert_between(status().limit, 11, 14);
}

TEST(one_quick_round_does_not_double_a_limit_that_has_settled)
{
    engage_and_drain();
    serve(2000, 20, AGAIN_MS(500));
    int64_t settled = status().limit;
    for (int i = 0; i < 200 && status().limit < settled + 2; i++)
        serve(1, 200, AGAIN_MS(500));
    assert_between(status().limit, settled + 2, 1.25 * (double)settled);
}

TEST(it_finds_the_capacity_again_after_the_work_itself_became_slower)
{
    engage_and_drain();
    serve(2000, 20, AGAIN_MS(100));
    serve(1000, 20, AGAIN_MS(500));
    assert_between(status().limit, 20, 26);
}

TEST(a_quick_answer_from_before_it_engaged_shows_a_false_alarm)
{
    for (size_t i = 0; i < 20; i++) {
        now = (again_ns)i * AGAIN_MS(20);
        enter(100 + i);
    }
    now = PATIENCE;
    enter(0);
    for (size_t i = 0; i < 20; i++) {
        now = PATIENCE + (again_ns)i * AGAIN_MS(20);
        give_up(100 + i);
    }
    assert_int_equal(status().limit, 4);
    leave(0, true);
    assert_int_equal(status().limit, AGAIN_UNLIMITED);
}

TEST(it_lets_go_if_work_is_too_slow_even_without_a_queue)
{
    engage_and_drain();
    serve(50, 100, 2 * PATIENCE);
    assert_int_equal(status().limit, AGAIN_UNLIMITED);
}

TEST(it_lets_go_after_a_minute_without_waiting)
{
    engage_and_drain();
    now += AGAIN_SECONDS(59);
    expect_nothing();
    assert_int_equal(status().limit, 4);
    now += AGAIN_SECONDS(1);
    expect_nothing();
    assert_int_equal(status().limit, AGAIN_UNLIMITED);
}

/* `seen` has the guard's last word on each ticket: GO is at work, WAIT queued and STOP free. */
static void act_at_random(uint64_t *seed, again_action *seen, int64_t count)
{
    size_t one = (size_t)pick(seed, count);
    now += pick(seed, AGAIN_MS(60)) - AGAIN_MS(5); /* sometimes the clock goes back */
    if (seen[one] == AGAIN_STOP) {
        seen[one] = enter(one);
    } else if (pick(seed, 4)) {
        give_up(one);
        seen[one] = seen[one] == AGAIN_GO ? AGAIN_GO : AGAIN_STOP;
    } else {
        leave(one, pick(seed, 2));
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
            assert_true(queued == 0 || at_work >= status().limit);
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
    assert_string_equal(text, "limit=auto,queue-timeout=30s");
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
        cmocka_unit_test_setup_teardown(patience_is_the_median_wait_of_those_who_gave_up, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(
            after_callers_gave_up_a_burst_may_wait_but_a_standing_queue_is_short, set_up, NULL),
        cmocka_unit_test_setup_teardown(a_route_that_hangs_does_not_engage_it, set_up, NULL),
        cmocka_unit_test_setup_teardown(one_request_in_each_patience_passes_lost_ones, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(
            the_limit_settles_where_the_workers_are_busy_and_answers_in_time, set_up, NULL),
        cmocka_unit_test_setup_teardown(one_quick_round_does_not_double_a_limit_that_has_settled,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(a_quick_answer_from_before_it_engaged_shows_a_false_alarm,
                                        set_up, NULL),
        cmocka_unit_test_setup_teardown(
            it_finds_the_capacity_again_after_the_work_itself_became_slower, set_up, NULL),
        cmocka_unit_test_setup_teardown(it_lets_go_if_work_is_too_slow_even_without_a_queue, set_up,
                                        NULL),
        cmocka_unit_test_setup_teardown(it_lets_go_after_a_minute_without_waiting, set_up, NULL),
        cmocka_unit_test_setup_teardown(the_counts_hold_in_any_order_of_calls, set_up, NULL),
        cmocka_unit_test_setup_teardown(new_settings_keep_the_tickets_and_their_order, set_up,
                                        NULL),
        cmocka_unit_test(settings_are_read_and_written_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
