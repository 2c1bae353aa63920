/* Writes a rate file with settings and most of its burst spent, or checks that it still has both.
 * The clock is a fake one, so the burst does not come back as the fixture ages.
 * Usage: stored_rate write|read PATH */
#include "check.h"

#include <again/again.h>
#include <errno.h>

#define WRITTEN_AT AGAIN_SECONDS(18000)

enum { BURST = 10, SPENT = 7 };

static const again_rate_settings settings = {.per_second = 0.5, .burst = BURST};

/* How many of `wanted` calls may go without waiting. */
static int take_turns(again_rate *rate, int wanted, again_ns now)
{
    int taken = 0;
    for (; taken < wanted; taken++) {
        again_call call;
        again_init(&call, &(again_policy){.attempts = 1}, &(again_context){.rate = rate}, now);
        if (again_step(&call, now, NULL) != AGAIN_GO)
            break;
        again_report(&call, (again_outcome){.verdict = AGAIN_OK}, now);
    }
    return taken;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    again_rate *rate = NULL;
    bool writes = same(argv[1], "write");
    if (!writes)
        CHECK(again_rate_map(argv[2], &(again_rate_settings){.per_second = 1}, &rate) == -EEXIST);
    CHECK(again_rate_map(argv[2], &settings, &rate) == 0);
    if (writes)
        CHECK(take_turns(rate, SPENT, WRITTEN_AT) == SPENT);
    else
        CHECK(take_turns(rate, BURST, WRITTEN_AT) == BURST - SPENT);
    again_rate_unmap(rate);
    return 0;
}
