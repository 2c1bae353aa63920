/* The wait before a retry. The kind of backoff gives a base for the retry's number, max_delay
 * caps it, and the kind of jitter gives the range around it from which the wait is drawn. */
#include "backoff.h"

#include "entropy.h"

enum { DECORRELATED_GROWTH = 3 };

/* base * factor^exponent, saturated. By squaring, so that libm is not needed. */
static again_ns grow(again_ns base, double factor, int64_t exponent)
{
    if (base == 0)
        return 0;
    double scale = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2)
            scale *= factor;
        factor *= factor;
    }
    if (scale == 1)
        return base; /* a double may not hold it exactly */
    double grown = (double)base * scale + 0.5;
    return grown >= (double)INT64_MAX ? AGAIN_UNLIMITED : max64((again_ns)grown, base);
}

/* Decorrelated jitter grows from its own last draw, so its base stays put. */
static again_ns uncapped_base(const again_plan *plan, int64_t retry)
{
    if (plan->jitter == AGAIN_JITTER_DECORRELATED || plan->backoff == AGAIN_BACKOFF_FIXED)
        return plan->delay;
    if (plan->backoff == AGAIN_BACKOFF_LINEAR)
        return saturating_multiply(plan->delay, retry);
    return grow(plan->delay, plan->factor, retry - 1);
}

static again_ns capped(const again_plan *plan, again_ns window)
{
    return min64(max64(window, 0), plan->max_delay);
}

static again_ns lowest_draw(const again_plan *plan, again_ns base)
{
    if (plan->jitter == AGAIN_JITTER_FULL)
        return 0;
    return plan->jitter == AGAIN_JITTER_EQUAL ? base / 2 : base;
}

static again_ns highest_draw(const again_plan *plan, again_ns base, again_ns previous)
{
    if (plan->jitter != AGAIN_JITTER_DECORRELATED)
        return base;
    return capped(plan, saturating_multiply(max64(previous, base), DECORRELATED_GROWTH));
}

/* The finaliser of SplitMix64. */
static uint64_t scramble(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94D049BB133111EB);
    return x ^ (x >> 31);
}

static again_ns draw_between(again_ns low, again_ns high, uint64_t seed, int64_t retry)
{
    if (low >= high)
        return high;
    uint64_t source = seed ? seed : again_entropy();
    uint64_t bits = scramble(scramble(source) + (uint64_t)retry * UINT64_C(0x9E3779B97F4A7C15));
    return low + (again_ns)(bits % ((uint64_t)(high - low) + 1));
}

static again_ns base_for(const again_plan *plan, const again_context *context, int64_t retry,
                         const again_outcome *last)
{
    return capped(plan, context->schedule ? context->schedule(retry, last, context->user)
                                          : uncapped_base(plan, retry));
}

again_ns again_backoff_draw(const again_plan *plan, const again_context *context, int64_t retry,
                            const again_outcome *last, again_ns previous)
{
    again_ns base = base_for(plan, context, retry, last);
    return draw_between(lowest_draw(plan, base), highest_draw(plan, base, previous), context->seed,
                        retry);
}

again_ns again_backoff_longest_total(const again_plan *plan, const again_context *context,
                                     int64_t retries, const again_outcome *last)
{
    again_ns total = 0, longest = 0;
    for (int64_t retry = 1; retry <= retries; retry++) {
        longest = highest_draw(plan, base_for(plan, context, retry, last), longest);
        total = saturating_add(total, longest);
    }
    return total;
}

again_ns again_policy_window(const again_policy *policy, int64_t retry)
{
    if (retry < 1)
        return 0;
    again_plan plan = plan_of(policy);
    again_ns base = capped(&plan, uncapped_base(&plan, retry));
    again_ns longest = 0;
    /* Assume that every earlier draw was at its highest. The result stops growing within 40
     * rounds. */
    for (again_ns previous = -1; retry > 0 && longest != previous; retry--) {
        previous = longest;
        longest = highest_draw(&plan, base, previous);
    }
    return longest;
}

again_ns again_policy_least_wait(const again_policy *policy, int64_t retry)
{
    if (retry < 1)
        return 0;
    again_plan plan = plan_of(policy);
    return lowest_draw(&plan, capped(&plan, uncapped_base(&plan, retry)));
}
