#include "dry_run.h"

#include "process/later.h"
#include "say.h"
#include "series.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_ROWS = 20, EXACT_TERMS = 10000 };

/* Windows never shrink, so a long stretch is bounded by its last one, and closely so when the
 * stretch is short beside its place. That keeps the sum quick for any number of retries. */
static again_ns longest_total(const again_policy *policy, int64_t retries)
{
    again_ns total = 0;
    for (int64_t done = 0, stretch; done < retries; done += stretch) {
        stretch = done / EXACT_TERMS + 1;
        if (stretch > retries - done)
            stretch = retries - done;
        again_ns window = again_policy_window(policy, done + stretch);
        if (window > (AGAIN_UNLIMITED - total) / stretch)
            return AGAIN_UNLIMITED;
        total += window * stretch;
    }
    return total;
}

static void print_row(const again_policy *policy, int64_t retry)
{
    again_ns least = again_policy_least_wait(policy, retry);
    again_ns most = again_policy_window(policy, retry);
    printf("retry %2" PRId64 ": %s", retry, duration_text(least).text);
    if (most != least)
        printf(" to %s", duration_text(most).text);
    printf("\n");
}

/* Returns the total of the waits within the streak that ends the run. */
static again_ns print_repeats(const options *chosen)
{
    int64_t repeats = chosen->successes - 1;
    if (repeats == 0)
        return 0;
    again_ns wait = series_repeat_wait(chosen->policy);
    printf("between %" PRId64 " successes in a row: %s each time\n", chosen->successes,
           duration_text(wait).text);
    return wait > AGAIN_UNLIMITED / repeats ? AGAIN_UNLIMITED : wait * repeats;
}

void print_schedule(const options *chosen)
{
    const again_policy *policy = &chosen->policy;
    char text[512];
    again_policy_format(policy, text, sizeof text);
    printf("policy: %s\n", text);
    if (chosen->stagger > 0)
        printf("stagger:  0s to %s, before all that follows\n",
               duration_text(chosen->stagger).text);

    bool endless = policy->attempts == AGAIN_UNLIMITED;
    /* A success starts the backoff afresh, so the worst case has all its failures first. */
    int64_t retries = policy->attempts - (endless ? 1 : chosen->successes);
    for (int64_t retry = 1; retry <= retries && retry <= MOST_ROWS; retry++)
        print_row(policy, retry);
    if (endless)
        printf("... and so on\n");
    else if (retries > MOST_ROWS)
        printf("... and %" PRId64 " more\n", retries - MOST_ROWS);

    again_ns repeating = print_repeats(chosen);
    bool can_reset = policy->attempts > 1 && chosen->reset_after != AGAIN_UNLIMITED;
    if (can_reset)
        printf("an attempt that lasts %s leads back to retry 1\n",
               duration_text(chosen->reset_after).text);

    again_ns total =
        later(repeating, longest_total(policy, can_reset ? AGAIN_UNLIMITED - 1 : retries));
    if (total > policy->deadline)
        printf("worst case: %s in all, which is the deadline\n",
               duration_text(policy->deadline).text);
    else
        printf("worst case: %s%s of waiting in total\n", duration_text(total).text,
               total == AGAIN_UNLIMITED ? " time" : "");
}
