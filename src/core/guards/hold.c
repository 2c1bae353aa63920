/* The hold keeps retries back while a dependency is down, even if the budget could pay for them.
 *
 * A failure begins a down period, and any answer ends it. A failure, or a retry that is let
 * through, counts as activity. A retry is let through only if there has been no activity for
 * twice the period's length, or for 30 s if that is less. So if first attempts keep failing,
 * they do the probing and retries stay back; if there are none, a retry goes out at growing
 * intervals. The call whose failure began the period is exempt.
 *
 * The period is one shared word: a top bit that is set, the period's length at its last
 * activity, and the time of that activity. Both times are in steps of 100 us. */
#include "hold.h"

#include "budget_state.h"

enum { ACTIVITY_BITS = 45, LENGTH_BITS = 18 };
enum {
    STEPS_PER_SECOND = 10000,
    LONGEST_PAUSE = 30 * STEPS_PER_SECOND,
    SHORTEST_LAPSE = STEPS_PER_SECOND,
};

typedef struct down_period {
    bool exists;
    int64_t length;
    int64_t quiet; /* since the last activity */
    uint64_t activity;
} down_period;

static uint64_t step_of(again_ns now)
{
    return (uint64_t)(now / (AGAIN_SECONDS(1) / STEPS_PER_SECOND));
}

static down_period down_period_at(uint64_t word, again_ns now)
{
    int64_t quiet = stamp_distance(word, step_of(now), ACTIVITY_BITS);
    /* Activity more than a moment ahead predates a reboot, and must block nothing. */
    if (word == 0 || quiet < -STEPS_PER_SECOND)
        return (down_period){.activity = step_of(now)};
    return (down_period){true, (int64_t)low_bits(word >> ACTIVITY_BITS, LENGTH_BITS),
                         max64(quiet, 0), word};
}

static uint64_t word_after_activity(down_period period)
{
    uint64_t length = (uint64_t)min64(period.length + period.quiet, LONGEST_PAUSE / 2);
    uint64_t activity = low_bits(period.activity + (uint64_t)period.quiet, ACTIVITY_BITS);
    return UINT64_C(1) << 63 | length << ACTIVITY_BITS | activity;
}

static int64_t pause_needed(down_period period)
{
    return 2 * period.length;
}

/* A long time without activity does not show that the outage went on. So a failure after it
 * begins a new period, and does not lengthen the old one. */
static bool has_lapsed(down_period period)
{
    return period.quiet > max64(2 * pause_needed(period), SHORTEST_LAPSE);
}

bool again_hold_note_failure(again_budget *handle, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    if (budget->settings.no_hold)
        return false;
    for (uint64_t seen = word_load(&budget->down_period);;) {
        down_period period = down_period_at(seen, now);
        if (has_lapsed(period))
            period = down_period_at(0, now);
        if (word_cas(&budget->down_period, &seen, word_after_activity(period)))
            return !period.exists;
    }
}

bool again_hold_let_through(again_budget *handle, bool is_exempt, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    for (uint64_t seen = word_load(&budget->down_period);;) {
        down_period period = down_period_at(seen, now);
        if (!period.exists)
            return true;
        if (!is_exempt && period.quiet < pause_needed(period))
            return false;
        if (word_cas(&budget->down_period, &seen, word_after_activity(period)))
            return true;
    }
}

bool again_hold_is_holding(const again_budget *handle, again_ns now)
{
    down_period period = down_period_at(word_load(&const_budget_state(handle)->down_period), now);
    return period.exists && period.quiet < pause_needed(period);
}

void again_hold_note_answer(again_budget *handle)
{
    again_budget_state *budget = budget_state(handle);
    if (word_load(&budget->down_period) != 0)
        word_store(&budget->down_period, 0);
}
