/* Decides whom a throttle is meant for. It goes to the narrowest party that explains it.
 *
 * A caller and a bucket: each pair has a rate of its own. Only an answer names the bucket, so the
 * table remembers where each kind of request was last counted.
 *
 * Some kinds of request: a rate remembers the kinds that were throttled. While it holds calls back,
 * a request of another kind goes at once, as a test. If that is not throttled, the rate is narrowed
 * to its kinds, and all others use the caller's next rate, one level deeper. If they are throttled
 * there until about the same time, it was one limit after all, and they come back.
 *
 * Nobody any more: a request that a pause would refuse has nothing to lose, so now and then one is
 * sent. Its success ends the pause.
 *
 * Everybody: shared_limit.c tells when a throttle also teaches the rate that all calls pass. */
#include "callers.h"

#include "auto_rate.h"
#include "ticket.h"

enum { DEEPEST_LEVEL = 3 };
/* The least time between tests of a pause. Throttles come quickly, so a test that has had no answer
 * for this long has passed. */
#define TEST_GAP AGAIN_SECONDS(1)
/* The gap grows to this fraction of the time for which the tests have failed. */
enum { TESTS_PER_PAUSE = 8 };
#define TEST_POLL AGAIN_MS(10)
/* Two waits for the same instant can differ by this much through rounding. */
#define SAME_PAUSE AGAIN_SECONDS(2)

/* One function's view of a call, while it has the table's lock. */
typedef struct caller_visit {
    caller_table *table;
    const again_context *context;
    again_caller_notes *notes;
    again_ns now;
} caller_visit;

static caller_visit begin_visit(const again_context *context, again_caller_notes *notes,
                                again_ns now)
{
    return (caller_visit){lock_callers(context->callers), context, notes, now};
}

static uint32_t short_kind(const caller_visit *visit)
{
    return (uint32_t)place_of(visit->context->kind, 32);
}

static known_kind *known_kind_of(const caller_visit *visit)
{
    return &visit->table->known_kinds[place_of(visit->context->kind, KNOWN_KIND_BITS)];
}

static caller_entry *use_entry(const caller_visit *visit, uint64_t bucket, unsigned depth)
{
    return again_caller_use(visit->table, again_caller_name(visit->context->caller, bucket, depth));
}

/* NULL if it has been forgotten or renamed. */
static caller_entry *find_own_entry(const caller_visit *visit)
{
    const again_caller_notes *notes = visit->notes;
    caller_entry *entry = again_caller_find(
        visit->table, again_caller_name(visit->context->caller, notes->bucket, notes->depth));
    return entry && entry->serial == notes->serial ? entry : NULL;
}

/* The entry that the call's kind was let past, or NULL. */
static caller_entry *find_entry_above(const caller_visit *visit)
{
    const again_caller_notes *notes = visit->notes;
    if (notes->depth == 0)
        return NULL;
    return again_caller_find(
        visit->table, again_caller_name(visit->context->caller, notes->bucket, notes->depth - 1U));
}

/* ---- Before an attempt ---- */

static bool is_meant_for_others(const caller_visit *visit, caller_entry *entry)
{
    if (entry->kind_count == 0 || again_caller_has_kind(entry, short_kind(visit)))
        return false;
    if (entry->is_tested && time_between(entry->tested_at, visit->now) >= TEST_GAP) {
        entry->is_tested = false;
        entry->is_narrowed = true;
    }
    return entry->is_narrowed || (entry->kind_count < MOST_THROTTLED_KINDS &&
                                  again_rate_holds_back(&entry->rate, visit->now));
}

static void leave_own_queue(const caller_visit *visit)
{
    caller_entry *entry = find_own_entry(visit);
    if (entry)
        again_rate_leave(&entry->rate, &visit->notes->turn);
    visit->notes->turn.ticket = 0;
}

/* NULL if the call has to wait for the result of a test. */
static caller_entry *choose_entry(const caller_visit *visit)
{
    again_caller_notes *notes = visit->notes;
    const known_kind *known = known_kind_of(visit);
    bool is_known = known->kind == visit->context->kind;
    uint64_t bucket = is_known ? known->bucket : visit->table->likely_bucket;
    unsigned depth = 0, deepest = is_known && bucket ? 0 : DEEPEST_LEVEL;
    caller_entry *entry = use_entry(visit, bucket, depth);
    for (; depth < deepest && is_meant_for_others(visit, entry);
         entry = use_entry(visit, bucket, ++depth)) {
        if (entry->is_narrowed || (notes->stage == CALLER_QUEUED && notes->depth > depth))
            continue;
        if (entry->is_tested)
            return NULL;
        entry->is_tested = true;
        entry->tested_at = visit->now;
    }
    if (entry->serial != notes->serial)
        leave_own_queue(visit);
    notes->bucket = bucket;
    notes->depth = (uint8_t)depth;
    notes->serial = entry->serial;
    return entry;
}

static again_action await_test(const caller_visit *visit, const again_turn_limits *limits,
                               again_turn_wait *wait)
{
    again_caller_notes *notes = visit->notes;
    leave_own_queue(visit);
    if (notes->stage == CALLER_ARRIVING)
        notes->turn.since = visit->now;
    notes->stage = CALLER_AWAITING_TEST;
    wait->expected = wait->ask_again = saturating_add(visit->now, TEST_POLL);
    bool is_in_time = time_between(notes->turn.since, wait->expected) <= limits->queue_timeout &&
                      wait->expected < limits->deadline;
    return is_in_time ? AGAIN_WAIT : AGAIN_STOP;
}

static bool may_test_pause(const caller_visit *visit, const caller_entry *entry)
{
    again_ns gap = time_between(entry->throttled_at, entry->tested_at) / TESTS_PER_PAUSE;
    return !visit->notes->was_throttled &&
           time_between(entry->tested_at, visit->now) >= max64(gap, TEST_GAP) &&
           time_between(visit->now, pause_asked_for(const_rate_state(&entry->rate))) > TEST_GAP;
}

static again_action take_own_turn(const caller_visit *visit, const again_turn_limits *limits,
                                  again_turn_wait *wait)
{
    again_caller_notes *notes = visit->notes;
    caller_entry *entry = choose_entry(visit);
    if (!entry)
        return await_test(visit, limits, wait);
    /* Such a rate has no limit. Its attempt is numbered once the shared rate lets it go, since what
     * it learns depends on when attempts were really sent. */
    if (!entry->is_taught) {
        notes->turn = (again_turn){0};
        notes->waited = 0;
        notes->tests_pause = false;
        notes->stage = CALLER_PASSED;
        return AGAIN_GO;
    }
    notes->waited = notes->turn.ticket ? time_between(notes->turn.since, visit->now) : 0;
    again_action action =
        again_rate_take_turn(&entry->rate, &notes->turn, limits, visit->now, wait);
    notes->tests_pause = action == AGAIN_STOP && may_test_pause(visit, entry);
    if (notes->tests_pause) {
        entry->tested_at = visit->now;
        again_rate_count_attempt(&entry->rate, &notes->turn, visit->now);
        action = AGAIN_GO;
    }
    notes->stage = action == AGAIN_GO ? CALLER_PASSED : CALLER_QUEUED;
    return action;
}

/* Its caller may have been throttled while it waited for the shared rate. */
static bool has_lost_own_turn(const caller_visit *visit)
{
    const caller_entry *entry = find_own_entry(visit);
    if (!entry || visit->notes->tests_pause)
        return false;
    return (entry->is_taught && visit->notes->turn.attempt == 0) ||
           instant_load(&const_rate_state(&entry->rate)->paused_until) > visit->now;
}

static again_action take_shared_turn(const caller_visit *visit, again_turn *turn,
                                     again_turn_limits limits, again_turn_wait *wait)
{
    again_rate *shared = visit->context->rate;
    caller_entry *entry = find_own_entry(visit);
    again_action action = AGAIN_GO;
    limits.queue_timeout = time_between(visit->notes->waited, limits.queue_timeout);
    if (entry &&
        again_shared_limit_spares(&visit->table->shared, &entry->record, shared, visit->now)) {
        again_rate_leave(shared, turn);
        again_rate_number_attempt(shared, turn, visit->now);
    } else {
        action = again_rate_take_turn(shared, turn, &limits, visit->now, wait);
    }
    if (action == AGAIN_GO && entry && visit->notes->turn.attempt == 0)
        again_rate_number_attempt(&entry->rate, &visit->notes->turn, visit->now);
    if (action == AGAIN_GO)
        visit->notes->turn.since = visit->now;
    return action;
}

again_action again_callers_take_turn(const again_context *context, again_caller_notes *notes,
                                     again_turn *shared_turn, const again_turn_limits *limits,
                                     again_ns now, again_turn_wait *wait)
{
    caller_visit visit = begin_visit(context, notes, now);
    again_action action = AGAIN_GO;
    if (notes->stage != CALLER_PASSED || has_lost_own_turn(&visit))
        action = take_own_turn(&visit, limits, wait);
    visit.table->refused += action == AGAIN_STOP;
    if (action == AGAIN_GO)
        action = take_shared_turn(&visit, shared_turn, *limits, wait);
    else
        again_rate_leave(context->rate, shared_turn);
    unlock_callers(visit.table);
    if (action != AGAIN_WAIT)
        notes->stage = CALLER_ARRIVING;
    return action;
}

bool again_callers_allow_hedge(const again_context *context, const again_caller_notes *notes,
                               again_ns now)
{
    again_caller_notes copy = *notes;
    caller_visit visit = begin_visit(context, &copy, now);
    caller_entry *entry = find_own_entry(&visit);
    bool is_allowed = !entry || again_rate_take_free_turn(&entry->rate, &copy.turn, now);
    unlock_callers(visit.table);
    return is_allowed;
}

void again_callers_leave(const again_context *context, again_caller_notes *notes)
{
    caller_visit visit = begin_visit(context, notes, 0);
    leave_own_queue(&visit);
    notes->stage = CALLER_ARRIVING;
    unlock_callers(visit.table);
}

/* ---- After an attempt ---- */

/* The attempt is counted afresh if the entry is not the one that let it through. */
static caller_entry *entry_to_teach(const caller_visit *visit)
{
    again_caller_notes *notes = visit->notes;
    caller_entry *entry = use_entry(visit, notes->bucket, notes->depth);
    if (entry->serial != notes->serial) {
        again_ns began = notes->turn.since;
        again_rate_count_attempt(&entry->rate, &notes->turn, visit->now);
        notes->turn.since = began;
        notes->serial = entry->serial;
        notes->tests_pause = false;
    }
    return entry;
}

static void move_to_bucket(const caller_visit *visit, uint64_t bucket)
{
    again_caller_notes *notes = visit->notes;
    caller_entry *above = find_entry_above(visit), *own = find_own_entry(visit);
    if (above)
        above->is_tested = false;
    /* The first attempts were counted before the bucket had a name, and that count is needed. */
    uint64_t name = again_caller_name(visit->context->caller, bucket, 0);
    if (own && !own->is_taught && !again_caller_find(visit->table, name))
        again_caller_rename(visit->table, own, name);
    notes->bucket = bucket;
    notes->depth = 0;
    entry_to_teach(visit);
}

void again_callers_note_bucket(const again_context *context, again_caller_notes *notes,
                               uint64_t bucket, again_ns now)
{
    if (bucket == 0 && notes->bucket == 0)
        return;
    caller_visit visit = begin_visit(context, notes, now);
    known_kind *known = known_kind_of(&visit);
    bool is_known = known->kind == context->kind;
    if (bucket && !is_known)
        visit.table->likely_bucket = bucket;
    if (bucket || !is_known)
        *known = (known_kind){context->kind, bucket};
    if (known->bucket != notes->bucket || (bucket && notes->depth > 0))
        move_to_bucket(&visit, known->bucket);
    unlock_callers(visit.table);
}

again_rate *again_callers_lock_rate(const again_context *context, const again_caller_notes *notes,
                                    again_turn *turn, again_ns now)
{
    again_caller_notes copy = *notes;
    caller_visit visit = begin_visit(context, &copy, now);
    caller_entry *entry = entry_to_teach(&visit);
    *turn = copy.turn;
    again_caller_mark_taught(visit.table, entry);
    return &entry->rate;
}

void again_callers_unlock_rate(const again_context *context)
{
    unlock_callers((caller_table *)(void *)context->callers);
}

/* The server has told the call's kind to stop, by a throttle or by a spent quota. */
static void note_stop(const caller_visit *visit, caller_entry *entry)
{
    if (!visit->notes->tests_pause)
        entry->throttled_at = visit->now;
    if (!entry->is_tested)
        entry->tested_at = visit->now;
    again_caller_add_kind(entry, short_kind(visit));
}

void again_callers_note_answer(const again_context *context, again_caller_notes *notes,
                               again_ns now)
{
    caller_visit visit = begin_visit(context, notes, now);
    caller_entry *above = find_entry_above(&visit);
    if (above && above->is_tested) {
        above->is_tested = false;
        above->is_narrowed = true;
    }
    caller_entry *entry = entry_to_teach(&visit);
    again_shared_limit_note_answer(&entry->record);
    again_rate_note_answer(&entry->rate, &notes->turn, now);
    if (notes->tests_pause)
        again_rate_end_pause(&entry->rate, &notes->turn, now);
    if (again_rate_was_spent_by(&entry->rate, &notes->turn))
        note_stop(&visit, entry);
    unlock_callers(visit.table);
}

/* A throttle of a kind that was let past a rate shows whether the two have one limit. */
static void rejoin_if_same_limit(const caller_visit *visit, again_ns wait)
{
    caller_entry *above = find_entry_above(visit);
    if (!above)
        return;
    again_ns pause = time_between(visit->now, pause_asked_for(const_rate_state(&above->rate)));
    bool is_same = again_rate_holds_back(&above->rate, visit->now) &&
                   time_between(min64(pause, wait), max64(pause, wait)) <= SAME_PAUSE;
    above->is_tested = false;
    above->is_narrowed = !is_same;
    visit->notes->depth -= is_same;
}

/* Each keeps its pause. But a limit of its own, learnt from a throttle that was meant for all,
 * would keep the callers together far below the shared one. */
static void unlearn_own_limits(caller_table *table, caller_entry *throttled, bool is_news)
{
    if (!again_shared_limit_explains(&table->shared, &throttled->record))
        return;
    word_store(&rate_state(&throttled->rate)->learnt.ceiling, 0);
    for (caller_entry *entry = entry_at(table, table->taught.newest); is_news && entry;
         entry = entry_at(table, entry->older))
        if (again_shared_limit_explains(&table->shared, &entry->record))
            word_store(&rate_state(&entry->rate)->learnt.ceiling, 0);
}

void again_callers_note_throttle(const again_context *context, again_caller_notes *notes,
                                 const again_turn *shared_turn, again_ns wait, again_ns now)
{
    caller_visit visit = begin_visit(context, notes, now);
    wait = min64(max64(wait, 0), LONGEST_RATE_PAUSE);
    rejoin_if_same_limit(&visit, wait);
    caller_entry *entry = entry_to_teach(&visit);
    again_rate_state *own = rate_state(&entry->rate);
    /* A rate that was given is where learning starts, and its burst may be the server's window. */
    own->settings = rate_state(context->rate)->settings;
    again_rate_note_throttle(&entry->rate, &notes->turn, wait, now);
    again_caller_mark_taught(visit.table, entry);
    note_stop(&visit, entry);
    notes->was_throttled = true;
    caller_table *table = visit.table;
    table->throttles++;
    uint64_t known_round = table->shared.shared_round;
    caller_throttle throttle = {context->caller, again_auto_rate_recent_attempts(own, now), wait,
                                shared_turn};
    again_shared_limit_note_throttle(&table->shared, &entry->record, context->rate, throttle, now);
    unlearn_own_limits(table, entry, table->shared.shared_round != known_round);
    unlock_callers(visit.table);
}

/* ---- For the table's owner ---- */

void again_callers_set_lock(again_callers *callers, again_lock *lock, void *arg)
{
    caller_table *table = (caller_table *)(void *)callers;
    table->lock = lock;
    table->lock_arg = arg;
}

void again_callers_read(again_callers *callers, again_ns now, again_callers_status *out)
{
    caller_table *table = lock_callers(callers);
    *out = (again_callers_status){.throttles = table->throttles, .refused = table->refused};
    for (const caller_entry *entry = entry_at(table, table->taught.newest); entry;
         entry = entry_at(table, entry->older)) {
        again_rate_status one;
        again_rate_read(&entry->rate, now, &one);
        out->limited += again_rate_holds_back(&entry->rate, now);
        out->paused += one.pause > 0;
        out->longest_pause = max64(out->longest_pause, one.pause);
        out->queued += one.queued;
    }
    unlock_callers(table);
}
