/* Prints the CPU nanoseconds of a call that succeeds at once, through the shared library. */
#include "stopwatch.h"

#include <again/again.h>

enum { CALLS = 5000000 };

static again_outcome succeed(const again_call *call, void *arg)
{
    (void)call, (void)arg;
    return (again_outcome){.verdict = AGAIN_OK};
}

int main(void)
{
    again_policy policy = {.attempts = 5, .delay = AGAIN_MS(100)};
    again_context context = {.flags = AGAIN_IDEMPOTENT};
    again_status status;
    double began = cpu_nanoseconds();
    for (int i = 0; i < CALLS; i++)
        require(again_run(&policy, &context, succeed, NULL, &status) == 0, "again_run");
    printf("%f\n", (cpu_nanoseconds() - began) / CALLS);
    return 0;
}
