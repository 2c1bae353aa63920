#include <again/again.h>
#include <again/guards.h>

static again_rate github; /* zeroed memory is "auto"; again_rate_init sets a limit */

again_reason call_github(again_operation *operation, void *arg)
{
    again_context context = {.rate = &github, .queue_timeout = AGAIN_SECONDS(60)};
    return again_run(NULL, &context, operation, arg, NULL);
}
