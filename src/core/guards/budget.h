#ifndef AGAIN_BUDGET_H
#define AGAIN_BUDGET_H

#include "../settings.h"
#include "shared_word.h"

/* The balance is counted in these fractions of a retry. Every number up to 16 divides it, so
 * most percentages need no rounding. */
#define RETRY_PARTS INT64_C(720720)
#define DEFAULT_RESERVE INT64_C(500)
#define LARGEST_RESERVE INT64_C(1000000)

/* This is also the layout of a budget file: see budget_file.c before changing it. */
typedef struct __attribute__((may_alias)) again_budget_state {
    shared_word account;            /* see account.h */
    shared_word down_period;        /* see hold.c */
    again_budget_settings settings; /* as given, so that zero is the default */
    int64_t earning;                /* parts for each answer; follows from `settings` */
    shared_word inverted_tick;      /* all bits of the account's tick; inverted, so 0 is none */
    /* Only for a reserve that follows the traffic: see reserve.c. */
    shared_word answers;
    shared_word earlier_answers;
    shared_word fleet_lease; /* see fleet/fleet.c */
    shared_word loop_places; /* see ../guards.c */
} again_budget_state;

_Static_assert(sizeof(again_budget_state) <= sizeof(again_budget), "again_budget is too small");

static inline again_budget_state *budget_state(again_budget *budget)
{
    return (again_budget_state *)(void *)budget;
}

static inline const again_budget_state *const_budget_state(const again_budget *budget)
{
    return (const again_budget_state *)(const void *)budget;
}

static inline int64_t budget_reserve(const again_budget_settings *settings)
{
    return setting_value(setting_or(settings->reserve, DEFAULT_RESERVE));
}

static inline again_ns budget_refill(const again_budget_settings *settings)
{
    return setting_or(settings->refill, AGAIN_SECONDS(20));
}

static inline int64_t budget_earning(const again_budget_state *budget)
{
    return setting_value(setting_or(budget->earning, RETRY_PARTS / 2));
}

/* For a budget that came from a file. */
bool again_budget_is_valid(const again_budget *budget);
bool again_budget_has_same_settings(const again_budget *a, const again_budget *b);

/* Adds what one answer earns to the balance. */
void again_budget_earn(again_budget *budget, again_ns now);
/* Pays for one retry, which costs more after an overload. False if the balance is too low. */
bool again_budget_pay(again_budget *budget, bool overload, again_ns now);
void again_budget_halve(again_budget *budget, again_ns now);

#endif
