#ifndef AGAIN_BUDGET_H
#define AGAIN_BUDGET_H

#include <again/guards.h>

/* For a budget that came from a file. */
bool again_budget_is_valid(const again_budget *budget);
bool again_budget_has_same_settings(const again_budget *a, const again_budget *b);

/* Adds what one answer earns to the balance. */
void again_budget_earn(again_budget *budget, again_ns now);
/* Pays for one retry, which costs more after an overload. False if the balance is too low. */
bool again_budget_pay(again_budget *budget, bool overload, again_ns now);
/* The retries that it could pay for. */
double again_budget_available(const again_budget *budget, again_ns now);
void again_budget_halve(again_budget *budget, again_ns now);
/* Whether less than a quarter of the reserve is left. */
bool again_budget_is_low(const again_budget *budget, again_ns now);

#endif
