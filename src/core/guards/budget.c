/* The retry budget's rules. Answers and time earn retries, and each retry is paid for. */
#include "budget.h"

#include "budget_state.h"
#include "hold.h"

#define RETRY_PRICE RETRY_PARTS
#define OVERLOAD_PRICE (RETRY_PARTS * 5 / 2)

/* A reserve that follows the traffic counts the answers in periods of reserve_time. Its size is the
 * count of this period or of the one before, whichever is more. Only an answer ends a period, and a
 * budget in debt keeps its larger count, so an outage does not shrink the reserve.
 *
 * One shared word holds the count above the low bits of the period's number. */
static void end_period(again_budget_state *budget, int64_t count, bool was_latest, bool is_in_debt)
{
    int64_t kept = was_latest ? count : 0;
    if (is_in_debt)
        kept = max64(count, (int64_t)word_load(&budget->earlier_answers));
    word_store(&budget->earlier_answers, (uint64_t)kept);
}

static void count_answer(again_budget_state *budget, bool is_in_debt, again_ns now)
{
    uint64_t period = (uint64_t)(now / budget->settings.reserve_time);
    for (uint64_t seen = word_load(&budget->answers);;) {
        uint64_t word = seen;
        int64_t passed = stamp_distance(word, period, PERIOD_BITS);
        /* Another caller's clock may be just past the period's end. */
        bool is_same_period = passed == 0 || passed == -1;
        if (is_same_period && answers_in(word) >= LARGEST_RESERVE)
            return;
        uint64_t wanted =
            (is_same_period ? word : low_bits(period, PERIOD_BITS)) + (UINT64_C(1) << PERIOD_BITS);
        if (!word_cas(&budget->answers, &seen, wanted))
            continue;
        if (!is_same_period)
            end_period(budget, answers_in(word), passed == 1, is_in_debt);
        return;
    }
}

void again_budget_earn(again_budget *handle, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    uint64_t seen = word_load(&budget->account);
    if (budget->settings.reserve_time != 0)
        count_answer(budget, seen >> TICK_BITS != 0, now);
    while (seen >> TICK_BITS != 0) {
        uint64_t earned = (uint64_t)min64((int64_t)(seen >> TICK_BITS), budget_earning(budget));
        if (word_cas(&budget->account, &seen, seen - (earned << TICK_BITS)))
            return;
    }
}

bool again_budget_pay(again_budget *handle, bool overload, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    int64_t price = overload ? OVERLOAD_PRICE : RETRY_PRICE;
    for (uint64_t seen = word_load(&budget->account);;) {
        account state = account_at(budget, seen, now);
        bool affordable = state.balance >= price;
        if (affordable)
            state.balance -= price;
        /* Store even after a refusal, to replace a tick from before a reboot. */
        if (store_account(budget, &seen, state))
            return affordable;
    }
}

void again_budget_halve(again_budget *handle, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    for (uint64_t seen = word_load(&budget->account);;) {
        account state = account_at(budget, seen, now);
        state.balance -= (max64(state.balance, 0) + 1) / 2;
        if (store_account(budget, &seen, state))
            return;
    }
}

double again_budget_available(const again_budget *handle, again_ns now)
{
    const again_budget_state *budget = const_budget_state(handle);
    int64_t balance = account_at(budget, word_load(&budget->account), now).balance;
    return (double)max64(balance, 0) / RETRY_PARTS;
}

bool again_budget_is_low(const again_budget *handle, again_ns now)
{
    return again_budget_available(handle, now) <
           (double)reserve_size(const_budget_state(handle)) / 4;
}

void again_budget_read(const again_budget *budget, again_ns now, again_budget_status *out)
{
    *out = (again_budget_status){.settings = budget_settings_of(const_budget_state(budget)),
                                 .available = again_budget_available(budget, now),
                                 .is_holding = again_hold_is_holding(budget, now)};
}
