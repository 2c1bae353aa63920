/* One balance for the fleet.
 *
 * The server keeps the fleet's debt, and refills it on its own clock. Each host tells it how much
 * the local debt has changed by spending and earning, and then sets the local debt to the fleet's.
 * Hosts can overspend together between two exchanges. That debt is kept, and paid off first.
 *
 * A change is sent again, with the same number, until its result arrives. So a lost reply neither
 * drops it nor counts it twice. */
#include "../core/guards/budget_state.h"
#include "member.h"

enum { CHANGE_NUMBER, CHANGE, KNOWN_DEBT, REFILL, RETRY_PRICE, ANSWERS };
enum { RESULT_DEBT = RESULT_HOSTS + 1, RESULT_ANSWERS };

/* The record has `debt`, in parts of a retry, and `debt_at`. A host's numbers are those of its last
 * change, and its recent answers. If the record is lost, the first host's known debt restores it.
 */
static const char script[] = SCRIPT_PRELUDE
    "local change_number, change, known_debt = number(0), number(1), number(2)\n"
    "local refill, price, answers = number(3), number(4), number(5)\n"
    "local refilled = math.max(now - (record.debt_at or now), 0) * 1e6 / refill * price\n"
    "local debt = math.max((record.debt or known_debt) - refilled, 0)\n"
    "if not own or change_number > own[1] then debt = math.max(debt + change, 0) end\n"
    "save(change_number, answers, 'debt', debt, 'debt_at', now)\n"
    "for _, host in ipairs(others) do answers = answers + host[2] end\n"
    "return {#others + 1, math.ceil(debt), answers}\n";

typedef struct budget_notes {
    account seen;           /* the local account, as this thread last saw or left it */
    int64_t refills;        /* what the local refill paid off since the look before */
    int64_t unsent;         /* the change of the debt that is still to be sent */
    int64_t change, number; /* the change that is being sent; number 0 if there is none */
    int64_t debt, full;     /* the fleet's, at the latest exchange */
    bool keeps_equal_share;
} budget_notes;

static int64_t debt_of(account state)
{
    return state.full - state.balance;
}

static account local_account(const exchange *with)
{
    const again_budget_state *budget = budget_state(with->guard);
    return account_at(budget, word_load(&budget->account), with->now);
}

/* It adds the difference, so that what calls have spent since the look is not forgiven. */
static void set_local_debt(const exchange *with, int64_t debt)
{
    budget_notes *notes = with->notes;
    again_budget_state *budget = budget_state(with->guard);
    debt = min64(max64(debt, 0), LARGEST_DEBT);
    int64_t more = debt - debt_of(notes->seen);
    notes->seen.balance = notes->seen.full - debt;
    for (uint64_t word = word_load(&budget->account); more != 0;) {
        account state = account_at(budget, word, with->now);
        state.balance = state.full - min64(max64(debt_of(state) + more, 0), LARGEST_DEBT);
        if (store_account(budget, &word, state))
            return;
    }
}

static void begin(const exchange *with)
{
    budget_notes *notes = with->notes;
    notes->seen = local_account(with);
    notes->debt = debt_of(notes->seen);
    notes->full = notes->seen.full;
}

static void describe(const exchange *with, int64_t *numbers)
{
    budget_notes *notes = with->notes;
    const again_budget_state *budget = budget_state(with->guard);
    account state = local_account(with);
    /* The local refill is no change to report, since the server has its own. */
    int64_t ticks = min64(max64((int64_t)(state.tick - notes->seen.tick), 0), LARGEST_RESERVE);
    notes->refills = min64(ticks * RETRY_PARTS, debt_of(notes->seen));
    notes->unsent += debt_of(state) - debt_of(notes->seen) + notes->refills;
    notes->seen = state;
    if (notes->number == 0) {
        notes->number = with->number;
        notes->change = notes->unsent;
        notes->unsent = 0;
    }
    numbers[CHANGE_NUMBER] = notes->number;
    numbers[CHANGE] = notes->change;
    numbers[KNOWN_DEBT] = notes->debt;
    numbers[REFILL] = budget_refill(&budget->settings);
    numbers[RETRY_PRICE] = RETRY_PARTS;
    numbers[ANSWERS] = min64(max64(recent_answers(budget), 0), LARGEST_RESERVE);
}

static void apply(const exchange *with, const int64_t *result)
{
    budget_notes *notes = with->notes;
    const stored_budget_settings *settings = &budget_state(with->guard)->settings;
    notes->number = 0;
    notes->keeps_equal_share = false;
    notes->debt = result[RESULT_DEBT];
    notes->full = reserve_for_answers(settings, result[RESULT_ANSWERS]) * RETRY_PARTS;
    /* A reserve that follows the traffic is smaller here than in the fleet, and so is its debt. */
    double part =
        notes->full > notes->seen.full ? (double)notes->seen.full / (double)notes->full : 1;
    set_local_debt(with, (int64_t)((double)notes->debt * part + 0.5) + notes->unsent);
}

/* Without the server, each host takes an equal share of the balance that was left, and from then
 * on of the refill and the reserve. */
static void keep_equal_share(const exchange *with)
{
    budget_notes *notes = with->notes;
    if (with->hosts == 1)
        return;
    int64_t balance = notes->seen.balance - (notes->refills - notes->refills / with->hosts);
    if (!notes->keeps_equal_share)
        balance = min64(balance, (notes->full - notes->debt) / with->hosts - notes->change);
    notes->keeps_equal_share = true;
    set_local_debt(with, notes->seen.full - min64(balance, notes->full / with->hosts));
    /* Earnings beyond the reserve are lost, so they must not pay for a later outage. */
    notes->unsent = max64(notes->unsent, -max64(notes->debt / with->hosts + notes->change, 0));
}

static shared_word *lease_of(void *guard)
{
    return &budget_state(guard)->fleet_lease;
}

const member_kind again_fleet_budget_kind = {
    "budget", script,   USUAL_NUMBERS, sizeof(budget_notes), lease_of,
    begin,    describe, apply,         keep_equal_share};
