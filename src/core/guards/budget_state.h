/* What an again_budget holds, and how its balance is read and written. This is also format 1 of a
 * budget file, so a change needs a new format and an upgrade from this one.
 *
 * The budget stores its debt: how far the balance is below the full reserve, in parts of a
 * retry. So zeroed memory is a full budget, and a healthy call only has to read it. Time is
 * counted in ticks of the refill period, and each tick pays off one retry. One shared word has
 * the debt in its high bits, and in its low bits the tick at which that debt was stored.
 *
 * These functions are inline because libagain-fleet uses them too. */
#ifndef AGAIN_BUDGET_STATE_H
#define AGAIN_BUDGET_STATE_H

#include "../settings.h"
#include "shared_word.h"

#include <again/guards.h>

/* The balance is counted in these fractions of a retry. Every number up to 16 divides it, so
 * most percentages need no rounding. */
#define RETRY_PARTS INT64_C(720720)
#define DEFAULT_RESERVE INT64_C(500)
#define LARGEST_RESERVE INT64_C(1000000)

/* The settings as given, so that zero is the default. */
typedef struct stored_budget_settings {
    double percent;
    int64_t reserve;
    again_ns refill;
    uint64_t no_hold; /* 0 or 1 */
    again_ns reserve_time;
    uint64_t unused[3];
} stored_budget_settings;

typedef struct __attribute__((may_alias)) again_budget_state {
    shared_word account;     /* the debt and its tick */
    shared_word down_period; /* see hold.c */
    stored_budget_settings settings;
    int64_t earning;           /* parts for each answer; follows from `settings` */
    shared_word inverted_tick; /* all bits of the account's tick; inverted, so 0 is none */
    /* Only for a reserve that follows the traffic: see budget.c. */
    shared_word answers;
    shared_word earlier_answers;
    shared_word fleet_lease; /* see fleet/fleet.c */
    shared_word loop_places; /* see ../guards.c */
} again_budget_state;

_Static_assert(sizeof(again_budget_state) == sizeof(again_budget), "a budget file has this size");
STORED_AT(again_budget_state, account, 0);
STORED_AT(again_budget_state, down_period, 8);
STORED_AT(again_budget_state, settings.percent, 16);
STORED_AT(again_budget_state, settings.reserve, 24);
STORED_AT(again_budget_state, settings.refill, 32);
STORED_AT(again_budget_state, settings.no_hold, 40);
STORED_AT(again_budget_state, settings.reserve_time, 48);
STORED_AT(again_budget_state, earning, 80);
STORED_AT(again_budget_state, inverted_tick, 88);
STORED_AT(again_budget_state, answers, 96);
STORED_AT(again_budget_state, earlier_answers, 104);
STORED_AT(again_budget_state, fleet_lease, 112);
STORED_AT(again_budget_state, loop_places, 120);

static inline again_budget_state *budget_state(again_budget *budget)
{
    return (again_budget_state *)(void *)budget;
}

static inline const again_budget_state *const_budget_state(const again_budget *budget)
{
    return (const again_budget_state *)(const void *)budget;
}

static inline int64_t budget_reserve(const stored_budget_settings *settings)
{
    return setting_value(setting_or(settings->reserve, DEFAULT_RESERVE));
}

static inline again_ns budget_refill(const stored_budget_settings *settings)
{
    return setting_or(settings->refill, AGAIN_SECONDS(20));
}

static inline int64_t budget_earning(const again_budget_state *budget)
{
    return setting_value(setting_or(budget->earning, RETRY_PARTS / 2));
}

static inline again_budget_settings budget_settings_of(const again_budget_state *budget)
{
    const stored_budget_settings *stored = &budget->settings;
    return (again_budget_settings){.percent = stored->percent,
                                   .reserve = stored->reserve,
                                   .refill = stored->refill,
                                   .no_hold = stored->no_hold != 0,
                                   .reserve_time = stored->reserve_time};
}

/* ---- The reserve: how many retries can be saved up ---- */

enum { PERIOD_BITS = 32 };

static inline int64_t answers_in(uint64_t period_word)
{
    return (int64_t)(period_word >> PERIOD_BITS);
}

/* The number of answers in about the last reserve_time. */
static inline int64_t recent_answers(const again_budget_state *budget)
{
    return max64(answers_in(word_load(&budget->answers)),
                 (int64_t)word_load(&budget->earlier_answers));
}

static inline int64_t reserve_for_answers(const stored_budget_settings *settings, int64_t answers)
{
    if (settings->reserve_time == 0)
        return budget_reserve(settings);
    return min64(max64(answers, DEFAULT_RESERVE), LARGEST_RESERVE);
}

static inline int64_t reserve_size(const again_budget_state *budget)
{
    return reserve_for_answers(&budget->settings, recent_answers(budget));
}

/* ---- The balance ---- */

enum { TICK_BITS = 24, MOST_TICK_DRIFT = 1024 };

#define LARGEST_DEBT ((INT64_C(1) << (64 - TICK_BITS)) - 1)

_Static_assert((RETRY_PARTS * LARGEST_RESERVE) <= LARGEST_DEBT, "debt must fit");

typedef struct account {
    int64_t full;
    int64_t balance; /* below zero only if the hosts of a fleet have overspent together */
    uint64_t tick;
} account;

/* The ticks that have passed since `word` was stored. Its few bits of the tick wrap during a
 * long idle time, so the whole tick is kept in a second word. A stored file may lack that
 * word, and a writer may die before it stores it, so it is trusted only close to the low bits.
 * Racing writers can leave it a few ticks off. */
static inline int64_t ticks_since(const again_budget_state *budget, uint64_t word, uint64_t tick)
{
    uint64_t inverted = word_load(&budget->inverted_tick);
    int64_t drift = stamp_distance(~inverted, word, TICK_BITS);
    if (inverted == 0 || drift < -MOST_TICK_DRIFT || drift > MOST_TICK_DRIFT)
        return stamp_distance(word, tick, TICK_BITS);
    return (int64_t)(tick - ~inverted) - drift;
}

static inline account account_at(const again_budget_state *budget, uint64_t word, again_ns now)
{
    again_ns refill = budget_refill(&budget->settings);
    uint64_t tick = refill == AGAIN_UNLIMITED ? 0 : (uint64_t)(now / refill);
    int64_t debt = (int64_t)(word >> TICK_BITS);
    int64_t ticks = ticks_since(budget, word, tick);
    if (ticks >= 0)
        debt = max64(debt - min64(ticks, LARGEST_RESERVE) * RETRY_PARTS, 0);
    else if (word != 0 && -ticks <= CLOCK_SPREAD / refill + 1)
        tick -= (uint64_t)ticks; /* our clock is behind: never store an earlier tick */
    int64_t full = reserve_size(budget) * RETRY_PARTS;
    return (account){full, full - debt, tick};
}

/* False, with *seen updated, if another writer changed the account first. */
static inline bool store_account(again_budget_state *budget, uint64_t *seen, account state)
{
    uint64_t debt = (uint64_t)(state.full - state.balance);
    uint64_t wanted = debt << TICK_BITS | low_bits(state.tick, TICK_BITS);
    if (wanted != *seen && !word_cas(&budget->account, seen, wanted))
        return false;
    if (word_load(&budget->inverted_tick) != ~state.tick)
        word_store(&budget->inverted_tick, ~state.tick);
    return true;
}

#endif
