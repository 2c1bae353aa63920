/* First the state machine on a fake clock, and then joined to a loop and a real store. */
#include "scratch.h"

#include "keys/keyed.h"
#include "keys/life_cycle.h"

const char program_name[] = "test_key_life_cycle";
const int program_failure = 1;

#define LEASE AGAIN_SECONDS(30)
#define WAIT AGAIN_SECONDS(2)
#define START AGAIN_SECONDS(1000)
#define DEADLINE (START + AGAIN_SECONDS(15))

static life_cycle cycle;
static again_ns now;

static void begin_with_deadline(bool takes_over, again_ns deadline)
{
    now = START;
    key_rules rules = {
        .lease = LEASE, .wait = WAIT, .deadline = deadline, .takes_over = takes_over};
    key_actions first = life_cycle_begin(&cycle, rules, now);
    assert_int_equal(first.operation, AGAIN_KEYS_CLAIM);
}

static void begin(bool takes_over)
{
    begin_with_deadline(takes_over, AGAIN_UNLIMITED);
}

static key_actions store_says(int outcome)
{
    return life_cycle_store_replied(&cycle, outcome, false, now);
}

static key_actions wake(void)
{
    assert_true(cycle.due != AGAIN_UNLIMITED);
    now = cycle.due;
    return life_cycle_wake(&cycle, now);
}

static again_keys_action settle(key_result result)
{
    return life_cycle_settle(&cycle, result, now).operation;
}

static void acquire(void)
{
    begin(false);
    assert_true(store_says(AGAIN_KEY_ACQUIRED).run);
}

static void assert_ends(key_actions last, key_answer answer, problem kind, key_state end)
{
    assert_int_equal(last.answer, answer);
    assert_int_equal(last.problem, kind);
    assert_int_equal(last.end, end);
    assert_false(last.run || last.operation);
}

TEST(each_result_has_its_settlement_and_the_answer_waits_for_it)
{
    static const struct {
        key_result result;
        again_keys_action operation;
        key_state end;
    } cases[] = {{KEY_NOT_RUN, AGAIN_KEYS_RELEASE, KEY_STATE_RELEASED},
                 {KEY_MAYBE_RUN, AGAIN_KEYS_ABANDON, KEY_STATE_LEFT_IN_DOUBT},
                 {KEY_ANSWERED, AGAIN_KEYS_COMPLETE, KEY_STATE_COMPLETED},
                 {KEY_ANSWER_NOT_KEPT, AGAIN_KEYS_COMPLETE_WITHOUT_RESULT, KEY_STATE_COMPLETED}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        acquire();
        assert_int_equal(settle(cases[i].result), cases[i].operation);
        assert_ends(store_says(0), ANSWER_WITH_OWN_REPLY, NO_PROBLEM, cases[i].end);
    }
}

TEST(a_claim_that_is_not_acquired_answers_without_running)
{
    static const struct {
        int outcome;
        problem kind;
        key_state end;
    } cases[] = {{AGAIN_KEY_REPLAY, NO_PROBLEM, KEY_STATE_REPLAYED},
                 {AGAIN_KEY_MISMATCH, KEY_MISMATCH, KEY_STATE_MISMATCH},
                 {AGAIN_KEY_IN_DOUBT, KEY_IN_DOUBT, KEY_STATE_IN_DOUBT},
                 {AGAIN_KEY_WITHHELD, ALREADY_DONE, KEY_STATE_REPLAYED},
                 {-EIO, STORE_DOWN, KEY_STATE_STORE_DOWN},
                 {-ENOMEM, OUT_OF_MEMORY, KEY_STATE_STORE_DOWN}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(false);
        assert_ends(store_says(cases[i].outcome),
                    cases[i].kind ? ANSWER_WITH_PROBLEM : ANSWER_WITH_REPLAY, cases[i].kind,
                    cases[i].end);
    }
}

TEST(a_duplicate_watches_until_its_wait_is_over)
{
    begin(false);
    again_ns began = now;
    assert_true(store_says(AGAIN_KEY_BUSY).watch);
    now += WAIT / 2;
    assert_int_equal(store_says(-ENOENT).operation, AGAIN_KEYS_CLAIM);
    assert_true(store_says(AGAIN_KEY_BUSY).watch);
    assert_true(wake().stop_watching);
    assert_ends(store_says(AGAIN_KEY_BUSY), ANSWER_WITH_PROBLEM, KEY_BUSY, KEY_STATE_BUSY);
    assert_int_equal(now - began, WAIT);
}

TEST(an_abort_ends_a_duplicates_wait_at_once_and_shutting_down_wins)
{
    begin(false);
    store_says(AGAIN_KEY_BUSY);
    life_cycle_abort(&cycle, SHUTTING_DOWN, now);
    life_cycle_abort(&cycle, CLIENT_LEFT, now);
    assert_int_equal(cycle.due, now);
    assert_true(wake().stop_watching);
    assert_ends(store_says(-ENOENT), ANSWER_WITH_PROBLEM, SHUTTING_DOWN, KEY_STATE_BUSY);
}

TEST(an_abort_during_a_claim_stops_a_duplicate_but_not_a_holder)
{
    begin(false);
    life_cycle_abort(&cycle, CLIENT_LEFT, now);
    assert_ends(store_says(AGAIN_KEY_BUSY), ANSWER_WITH_PROBLEM, CLIENT_LEFT, KEY_STATE_BUSY);
    begin(false);
    life_cycle_abort(&cycle, CLIENT_LEFT, now);
    assert_true(store_says(AGAIN_KEY_ACQUIRED).run);
}

TEST(a_lease_that_lapsed_while_the_store_was_down_is_waited_for)
{
    begin(true);
    assert_true(life_cycle_store_replied(&cycle, AGAIN_KEY_IN_DOUBT, true, now).watch);
}

TEST(a_key_that_was_taken_over_is_never_released)
{
    begin(true);
    assert_int_equal(store_says(AGAIN_KEY_IN_DOUBT).operation, AGAIN_KEYS_TAKE_OVER);
    assert_true(store_says(-ESTALE).watch);
    assert_int_equal(store_says(AGAIN_KEY_IN_DOUBT).operation, AGAIN_KEYS_CLAIM);
    store_says(AGAIN_KEY_IN_DOUBT);
    assert_true(store_says(0).run);
    assert_int_equal(settle(KEY_NOT_RUN), AGAIN_KEYS_ABANDON);
    assert_ends(store_says(0), ANSWER_WITH_OWN_REPLY, NO_PROBLEM, KEY_STATE_LEFT_IN_DOUBT);
}

TEST(a_lease_is_renewed_in_thirds_and_sooner_after_a_failure)
{
    acquire();
    assert_int_equal(cycle.due - now, LEASE / 3);
    assert_int_equal(wake().operation, AGAIN_KEYS_RENEW);
    store_says(-EIO);
    assert_int_equal(cycle.due - now, AGAIN_MS(5));
    assert_int_equal(wake().operation, AGAIN_KEYS_RENEW);
    store_says(0);
    assert_int_equal(cycle.due - now, LEASE / 3);
}

TEST(a_settlement_waits_for_a_renewal_and_tells_of_a_lost_key)
{
    acquire();
    wake();
    assert_int_equal(settle(KEY_ANSWERED), 0);
    assert_int_equal(store_says(-ESTALE).operation, AGAIN_KEYS_COMPLETE);
    assert_ends(store_says(-ESTALE), ANSWER_WITH_PROBLEM, KEY_TAKEN_OVER, KEY_STATE_LEFT_IN_DOUBT);
}

TEST(a_failing_completion_holds_the_client_for_5_seconds_and_is_tried_for_10_minutes)
{
    acquire();
    now += AGAIN_SECONDS(20);
    again_ns began = now, answered = began;
    settle(KEY_ANSWERED);
    key_actions next = store_says(-EIO);
    for (int i = 0; i < 3000 && !next.end; i++) {
        assert_int_equal(wake().operation, AGAIN_KEYS_COMPLETE);
        next = store_says(-EIO);
        if (next.problem == REPLY_NOT_RECORDED)
            answered = now;
    }
    assert_ends(next, ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_LEFT_IN_DOUBT);
    assert_between(answered - began, AGAIN_MS(5000), AGAIN_MS(5250));
    assert_between(now - began, AGAIN_SECONDS(600), AGAIN_SECONDS(601));
}

TEST(a_failing_release_does_not_hold_the_client)
{
    acquire();
    settle(KEY_NOT_RUN);
    assert_ends(store_says(-EIO), ANSWER_WITH_OWN_REPLY, NO_PROBLEM, KEY_STATE_NONE);
    assert_int_equal(wake().operation, AGAIN_KEYS_RELEASE);
    assert_ends(store_says(0), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_RELEASED);
}

TEST(only_shutting_down_ends_the_tries_to_settle)
{
    acquire();
    settle(KEY_ANSWERED);
    life_cycle_abort(&cycle, CLIENT_LEFT, now);
    assert_false(store_says(-EIO).end);
    wake();
    life_cycle_abort(&cycle, SHUTTING_DOWN, now);
    assert_ends(store_says(-EIO), ANSWER_WITH_PROBLEM, REPLY_NOT_RECORDED, KEY_STATE_LEFT_IN_DOUBT);
}

TEST(a_late_result_settles_a_key_that_timed_out_and_gives_no_second_answer)
{
    acquire();
    assert_int_equal(settle(KEY_TIMED_OUT), AGAIN_KEYS_ABANDON);
    assert_ends(store_says(0), ANSWER_WITH_OWN_REPLY, NO_PROBLEM, KEY_STATE_NONE);
    assert_int_equal(settle(KEY_ANSWERED), AGAIN_KEYS_COMPLETE);
    assert_ends(store_says(0), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_COMPLETED);
}

TEST(a_late_result_waits_for_the_abandoning_and_leaves_a_lost_key_alone)
{
    acquire();
    settle(KEY_TIMED_OUT);
    assert_int_equal(settle(KEY_NOT_RUN), 0);
    key_actions next = store_says(0);
    assert_int_equal(next.answer, ANSWER_WITH_OWN_REPLY);
    assert_int_equal(next.operation, AGAIN_KEYS_RELEASE);
    assert_ends(store_says(-ESTALE), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_LEFT_IN_DOUBT);
}

TEST(giving_up_on_a_late_result_needs_no_store)
{
    acquire();
    settle(KEY_TIMED_OUT);
    store_says(0);
    assert_int_equal(settle(KEY_MAYBE_RUN), 0);
    assert_ends(wake(), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_LEFT_IN_DOUBT);
}

TEST(a_claim_that_outlasts_the_deadline_is_answered_then_and_its_key_is_given_back)
{
    begin_with_deadline(false, DEADLINE);
    key_actions next = wake();
    assert_int_equal(now, DEADLINE);
    assert_true(next.withdraw);
    assert_ends(next, ANSWER_WITH_PROBLEM, STORE_DOWN, KEY_STATE_NONE);
    next = store_says(AGAIN_KEY_ACQUIRED);
    assert_false(next.run);
    assert_int_equal(next.operation, AGAIN_KEYS_RELEASE);
    assert_ends(store_says(0), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_RELEASED);
}

TEST(a_take_over_that_outlasts_the_deadline_puts_the_key_back_in_doubt)
{
    begin_with_deadline(true, DEADLINE);
    store_says(AGAIN_KEY_IN_DOUBT);
    assert_int_equal(wake().problem, STORE_DOWN);
    assert_int_equal(store_says(0).operation, AGAIN_KEYS_ABANDON);
}

TEST(a_completion_that_hangs_holds_the_client_only_until_the_deadline)
{
    begin_with_deadline(false, DEADLINE);
    store_says(AGAIN_KEY_ACQUIRED);
    assert_int_equal(wake().operation, AGAIN_KEYS_RENEW);
    assert_int_equal(cycle.due, AGAIN_UNLIMITED);
    settle(KEY_ANSWERED);
    assert_ends(wake(), ANSWER_WITH_PROBLEM, REPLY_NOT_RECORDED, KEY_STATE_NONE);
    assert_int_equal(now, DEADLINE);
    assert_int_equal(store_says(0).operation, AGAIN_KEYS_COMPLETE);
    assert_ends(store_says(0), ANSWER_NOT_NOW, NO_PROBLEM, KEY_STATE_COMPLETED);
}

TEST(a_completion_that_keeps_failing_holds_the_client_only_until_the_deadline)
{
    begin_with_deadline(false, START + WAIT);
    store_says(AGAIN_KEY_ACQUIRED);
    settle(KEY_ANSWERED);
    for (int i = 0; i < 100 && !store_says(-EIO).answer; i++)
        wake();
    assert_true(cycle.has_answered);
    assert_int_equal(now, START + WAIT);
}

TEST(a_deadline_that_has_passed_denies_neither_a_replay_nor_a_reply)
{
    begin_with_deadline(false, START);
    assert_int_equal(cycle.due, START + AGAIN_MS(100));
    assert_ends(store_says(AGAIN_KEY_REPLAY), ANSWER_WITH_REPLAY, NO_PROBLEM, KEY_STATE_REPLAYED);
    begin_with_deadline(false, DEADLINE);
    store_says(AGAIN_KEY_ACQUIRED);
    now = DEADLINE;
    settle(KEY_ANSWERED);
    assert_int_equal(cycle.due, AGAIN_UNLIMITED);
}

static int any_outcome(uint64_t *seed, again_keys_action operation)
{
    static const int errors[] = {-EIO, -EAGAIN, -ECONNRESET, -ENOMEM};
    if (pick(seed, 4) == 0)
        return errors[pick(seed, COUNT_OF(errors))];
    if (operation == AGAIN_KEYS_PEEK && pick(seed, 4) == 0)
        return -ENOENT;
    if (operation == AGAIN_KEYS_CLAIM || operation == AGAIN_KEYS_PEEK)
        return AGAIN_KEY_ACQUIRED + (int)pick(seed, 6);
    return pick(seed, 4) ? 0 : -ESTALE;
}

static void play_any_story(uint64_t *seed)
{
    again_ns deadline = pick(seed, 2) ? AGAIN_UNLIMITED : START + pick(seed, LEASE);
    begin_with_deadline(pick(seed, 2), deadline);
    again_keys_action at_store = AGAIN_KEYS_CLAIM;
    int runs = 0, answers = 0;
    bool is_running = false;
    key_actions next = {0};
    for (int step = 0; step < 1000 && !next.end; step++) {
        if (pick(seed, 10) == 0)
            life_cycle_abort(&cycle, pick(seed, 2) ? CLIENT_LEFT : SHUTTING_DOWN, now);
        if (is_running && (cycle.phase == PHASE_OVERDUE || pick(seed, 3) == 0)) {
            key_result result = (key_result)pick(seed, KEY_TIMED_OUT + !cycle.is_overdue);
            is_running = result == KEY_TIMED_OUT;
            next = life_cycle_settle(&cycle, result, now);
            assert_false(next.run || next.answer || next.end);
        } else if (at_store && !(cycle.due != AGAIN_UNLIMITED && pick(seed, 2))) {
            int outcome = any_outcome(seed, at_store);
            now += pick(seed, AGAIN_SECONDS(3));
            next = life_cycle_store_replied(&cycle, outcome, pick(seed, 4) == 0, now);
            bool has_key = (at_store == AGAIN_KEYS_CLAIM && outcome == AGAIN_KEY_ACQUIRED) ||
                           (at_store == AGAIN_KEYS_TAKE_OVER && outcome == 0);
            assert_int_equal(next.run, has_key && answers == 0);
            assert_true(!has_key || next.run || next.operation);
            if (at_store == AGAIN_KEYS_COMPLETE && next.answer == ANSWER_WITH_OWN_REPLY)
                assert_int_equal(outcome, 0);
            at_store = 0;
        } else {
            next = wake();
        }
        assert_false(at_store && (next.operation || next.watch));
        assert_true(!next.stop_watching || at_store == AGAIN_KEYS_PEEK);
        at_store += next.watch ? AGAIN_KEYS_PEEK : next.operation;
        is_running |= next.run;
        runs += next.run;
        answers += next.answer != ANSWER_NOT_NOW;
    }
    assert_true(next.end && !at_store && !is_running && runs <= 1 && answers == 1);
}

TEST(in_any_order_of_events_a_request_runs_at_most_once_and_is_answered_once)
{
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++)
        play_any_story(&seed);
}

/* ---- With a loop and a store ---- */

enum { RACERS = 60, KEYS = 20 };

typedef struct racer {
    identity *who;
    keyed *keyed;
    const reply *upstreams;
    reply replay;
    int runs, answers;
    key_state end;
    loop *on;
    int *unfinished;
} racer;

static void on_run(void *owner)
{
    racer *self = owner;
    self->runs++;
    keyed_settle(self->keyed, KEY_ANSWERED, self->upstreams, NULL);
    keyed_abort(self->keyed, CLIENT_LEFT);
}

static void on_answer(void *owner, reply *instead)
{
    racer *self = owner;
    self->answers++;
    if (instead)
        reply_move(&self->replay, instead);
    keyed_abort(self->keyed, CLIENT_LEFT);
}

static void on_done(void *owner, key_state end)
{
    racer *self = owner;
    self->end = end;
    identity_free(self->who);
    if (--*self->unfinished == 0)
        loop_stop(self->on);
}

static void start_racer(racer *self, key_store *store, int number)
{
    static const route rules = {
        .key_header = "Idempotency-Key", .key_methods = {"POST"}, .key_wait = AGAIN_SECONDS(60)};
    static const keyed_events events = {.run = on_run, .answer = on_answer, .done = on_done};
    char method[] = "POST", key[16];
    request asked = {.method = method, .target = "/"};
    snprintf(key, sizeof key, "%d", number);
    fields_add(&asked.fields, "Idempotency-Key", key);
    assert_int_equal(identity_begin(&asked, &rules, true, &self->who), NO_PROBLEM);
    fields_clear(&asked.fields);
    identity_end(self->who, &asked, false, NULL);
    self->keyed = keyed_begin(self->on, store, self->who, true, AGAIN_UNLIMITED, &events, self);
    assert_non_null(self->keyed);
}

static void race_on_two_loops(int64_t max_memory)
{
    static char text[400 << 10] = "paid", scratch[sizeof text];
    const again_keys_settings chosen = {.lease = LEASE, .max_result_size = 2 * sizeof text};
    memory_total memory = {.limit = max_memory};
    key_store *store = key_store_start("keys.db", &chosen, &memory);
    loop *loops[] = {loop_new(&memory), loop_new(&memory)};
    reply upstreams = {.status = 201};
    assert_true(body_add(&upstreams.body, &memory, (span){text, sizeof text}, SIZE_MAX));

    racer racers[RACERS];
    int unfinished[] = {RACERS / 2, RACERS / 2}, runs[KEYS] = {0};
    for (int i = 0; i < RACERS; i++) {
        racers[i] =
            (racer){.upstreams = &upstreams, .on = loops[i % 2], .unfinished = &unfinished[i % 2]};
        start_racer(&racers[i], store, i % KEYS);
    }
    loop_run(loops[0]);
    loop_run(loops[1]);
    key_store_stop(store);
    loop_free(loops[0]);
    loop_free(loops[1]);

    for (int i = 0; i < RACERS; i++) {
        racer *one = &racers[i];
        runs[i % KEYS] += one->runs;
        assert_int_equal(one->answers, 1);
        assert_int_equal(one->end, one->runs ? KEY_STATE_COMPLETED : KEY_STATE_REPLAYED);
        assert_int_equal(one->replay.status, one->runs ? 0 : 201);
        if (!one->runs)
            assert_memory_equal(body_read(&one->replay.body, 0, sizeof text, scratch).data, text,
                                sizeof text);
        reply_clear(&one->replay);
    }
    for (int i = 0; i < KEYS; i++)
        assert_int_equal(runs[i], 1);
    reply_clear(&upstreams);
    assert_int_equal(memory.used, 0);
}

TEST(each_key_runs_once_and_its_duplicates_get_the_replay)
{
    race_on_two_loops(256 << 20);
}

TEST(keys_work_the_same_when_every_body_has_to_spool)
{
    race_on_two_loops(512 << 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_result_has_its_settlement_and_the_answer_waits_for_it),
        cmocka_unit_test(a_claim_that_is_not_acquired_answers_without_running),
        cmocka_unit_test(a_duplicate_watches_until_its_wait_is_over),
        cmocka_unit_test(an_abort_ends_a_duplicates_wait_at_once_and_shutting_down_wins),
        cmocka_unit_test(an_abort_during_a_claim_stops_a_duplicate_but_not_a_holder),
        cmocka_unit_test(a_lease_that_lapsed_while_the_store_was_down_is_waited_for),
        cmocka_unit_test(a_key_that_was_taken_over_is_never_released),
        cmocka_unit_test(a_lease_is_renewed_in_thirds_and_sooner_after_a_failure),
        cmocka_unit_test(a_settlement_waits_for_a_renewal_and_tells_of_a_lost_key),
        cmocka_unit_test(
            a_failing_completion_holds_the_client_for_5_seconds_and_is_tried_for_10_minutes),
        cmocka_unit_test(a_failing_release_does_not_hold_the_client),
        cmocka_unit_test(only_shutting_down_ends_the_tries_to_settle),
        cmocka_unit_test(a_late_result_settles_a_key_that_timed_out_and_gives_no_second_answer),
        cmocka_unit_test(a_late_result_waits_for_the_abandoning_and_leaves_a_lost_key_alone),
        cmocka_unit_test(giving_up_on_a_late_result_needs_no_store),
        cmocka_unit_test(
            a_claim_that_outlasts_the_deadline_is_answered_then_and_its_key_is_given_back),
        cmocka_unit_test(a_take_over_that_outlasts_the_deadline_puts_the_key_back_in_doubt),
        cmocka_unit_test(a_completion_that_hangs_holds_the_client_only_until_the_deadline),
        cmocka_unit_test(a_completion_that_keeps_failing_holds_the_client_only_until_the_deadline),
        cmocka_unit_test(a_deadline_that_has_passed_denies_neither_a_replay_nor_a_reply),
        cmocka_unit_test(in_any_order_of_events_a_request_runs_at_most_once_and_is_answered_once),
        cmocka_unit_test_setup_teardown(each_key_runs_once_and_its_duplicates_get_the_replay,
                                        enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(keys_work_the_same_when_every_body_has_to_spool,
                                        enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
