/* The hold keeps retries back while a dependency is down, even if the budget could pay for them.
 *
 * A failure begins a down period, and any answer ends it. The call whose failure began the period
 * is exempt from the hold. So is a call that has waited an outage out: it has its attempts left.
 *
 * A failure, or a retry that is let through, counts as activity. A retry goes out as a probe once
 * there has been no activity for a while. So if first attempts keep failing, they do the probing
 * and retries stay back. A batch has no new calls, so its retries take turns to probe.
 *
 * A call with no backoff left gives up only on evidence: some attempt must fail after the call's
 * own last one would have. It listens for that. If all stays quiet it goes as the probe, and if
 * another probe is out it waits once more, for that one to fail.
 *
 * A timeout, or a throttle amid answers, shows a dependency that has too much load already. After
 * one, a call probes only at gaps that triple, and gives up as soon as its backoffs end.
 *
 * The period is one shared word: a top bit that is set if its last activity was a failure, its
 * length at that activity, and the time of that activity. Both times are in steps of 100 us. */
#include "hold.h"

#include "../outcome.h"
#include "budget_state.h"

enum { ACTIVITY_BITS = 45, LENGTH_BITS = 18 };
enum {
    STEPS_PER_SECOND = 10000,
    LONGEST_PAUSE = 30 * STEPS_PER_SECOND,
    LONGEST_LENGTH = LONGEST_PAUSE / 2, /* the stored length stops here */
    SHORTEST_LAPSE = STEPS_PER_SECOND,
};

/* A call's probes may be further apart by this fraction of the time that it has waited. */
enum { PROBES_PER_WAIT = 8 };

#define HOLD_STEP (AGAIN_SECONDS(1) / STEPS_PER_SECOND)
#define FAILURE_BIT (UINT64_C(1) << 63)

typedef struct down_period {
    bool exists;
    bool is_probing; /* the last activity was a retry, which has not been seen to fail */
    int64_t length;
    int64_t quiet; /* since the last activity */
    uint64_t activity;
} down_period;

static uint64_t step_of(again_ns now)
{
    return (uint64_t)(now / HOLD_STEP);
}

static down_period down_period_at(uint64_t word, again_ns now)
{
    int64_t quiet = stamp_distance(word, step_of(now), ACTIVITY_BITS);
    /* Activity more than a moment ahead predates a reboot, and must block nothing. */
    if (word == 0 || quiet < -STEPS_PER_SECOND)
        return (down_period){.activity = step_of(now)};
    return (down_period){true, !(word & FAILURE_BIT),
                         (int64_t)low_bits(word >> ACTIVITY_BITS, LENGTH_BITS), max64(quiet, 0),
                         word};
}

static uint64_t word_after_activity(down_period period)
{
    uint64_t length = (uint64_t)min64(period.length + period.quiet, LONGEST_LENGTH);
    uint64_t activity = low_bits(period.activity + (uint64_t)period.quiet, ACTIVITY_BITS);
    return length << ACTIVITY_BITS | activity;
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

/* A period is named by its start, and never 0. */
static uint64_t name_of_period(down_period period)
{
    return low_bits(period.activity - (uint64_t)period.length, ACTIVITY_BITS) + 1;
}

/* The start of a period at its longest length is not known, so it is taken for the call's own. */
static bool is_still_down(down_period period, const again_hold_notes *notes)
{
    return period.exists &&
           (period.length == LONGEST_LENGTH || name_of_period(period) == notes->period);
}

static void note_first_failure(again_hold_notes *notes, down_period period, again_ns now)
{
    notes->period = name_of_period(period);
    notes->failed_at = now;
    notes->period_age =
        period.length == LONGEST_LENGTH ? AGAIN_UNLIMITED : period.length * HOLD_STEP;
}

/* Under steady overload, short periods follow each other. So after a timeout or a throttle, only a
 * period that outlasts the policy's delay is an outage. From a shorter one, the call moves on. */
static void follow_period(again_hold_notes *notes, down_period period, again_ns delay)
{
    if (is_still_down(period, notes))
        notes->is_outage |= period.length + period.quiet >= delay / HOLD_STEP;
    else if (notes->is_outage)
        notes->is_exempt = true;
    else if (period.exists)
        notes->period = name_of_period(period);
}

void again_hold_note_failure(again_budget *handle, again_hold_notes *notes, again_outcome failure,
                             again_ns took, again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    if (budget->settings.no_hold)
        return;
    down_period before;
    uint64_t seen = word_load(&budget->down_period), word;
    do {
        before = down_period_at(seen, now);
        if (has_lapsed(before))
            before = down_period_at(0, now);
        word = word_after_activity(before) | FAILURE_BIT;
    } while (!word_cas(&budget->down_period, &seen, word));

    if (notes->period == 0)
        note_first_failure(notes, down_period_at(word, now), now);
    else if (notes->is_outage && !is_still_down(down_period_at(word, now), notes))
        notes->is_exempt = true;
    notes->is_exempt |= !before.exists;
    notes->failure_time = took;
    notes->is_overload = failure.flags & AGAIN_OVERLOAD;
    notes->is_throttle = is_throttle(failure);
    notes->is_outage |= !notes->is_overload;
}

again_ns again_hold_probe_gap(const again_hold_notes *notes, again_ns delay, again_ns now)
{
    again_ns gap = max64(delay, time_between(notes->failed_at, now) / PROBES_PER_WAIT);
    /* The probe before needs time to fail. */
    gap = max64(gap, saturating_multiply(notes->failure_time, 2));
    return min64(max64(gap, LEAST_HELD_WAIT), LONGEST_PAUSE * HOLD_STEP);
}

static again_hold_ruling rule_on_retry(down_period period, const again_hold_notes *notes,
                                       again_ns delay, again_ns now)
{
    if (notes->is_exempt)
        return HOLD_SEND;
    if (hold_is_strict(notes))
        return period.quiet >= pause_needed(period) ? HOLD_SEND : HOLD_WAIT;
    if (notes->stage == HOLD_BACKOFFS) {
        int64_t gap = again_hold_probe_gap(notes, delay, now) / HOLD_STEP;
        return period.quiet >= min64(gap, pause_needed(period)) ? HOLD_SEND : HOLD_WAIT;
    }
    if (period.is_probing)
        return notes->stage == HOLD_LISTENING ? HOLD_WAIT : HOLD_SEND;
    bool has_failed_since = period.quiet <= time_between(notes->gives_up_at, now) / HOLD_STEP;
    return has_failed_since ? HOLD_GIVE_UP : HOLD_SEND;
}

again_hold_ruling again_hold_ask(again_budget *handle, again_hold_notes *notes, again_ns delay,
                                 again_ns now)
{
    again_budget_state *budget = budget_state(handle);
    if (notes->period == 0)
        return HOLD_SEND;
    for (uint64_t seen = word_load(&budget->down_period);;) {
        down_period period = down_period_at(seen, now);
        follow_period(notes, period, delay);
        if (!period.exists)
            return HOLD_SEND;
        again_hold_ruling ruling = rule_on_retry(period, notes, delay, now);
        if (ruling != HOLD_SEND ||
            word_cas(&budget->down_period, &seen, word_after_activity(period)))
            return ruling;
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
