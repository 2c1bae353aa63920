/* Prints the CPU nanoseconds of a call that succeeds at once, through the shared library.
 * Usage: bench_call [THREADS], where that many threads share one budget. */
#include "stopwatch.h"

#include <again/again.h>
#include <pthread.h>

enum { CALLS = 5000000, MOST_THREADS = 64 };

static again_outcome succeed(const again_call *call, void *arg)
{
    (void)call, (void)arg;
    return (again_outcome){.verdict = AGAIN_OK};
}

static void *make_calls(void *budget)
{
    again_policy policy = {.attempts = 5, .delay = AGAIN_MS(100)};
    again_context context = {.flags = AGAIN_IDEMPOTENT, .budget = budget};
    again_status status;
    for (int i = 0; i < CALLS; i++)
        require(again_run(&policy, &context, succeed, NULL, &status) == 0, "again_run");
    return NULL;
}

int main(int argc, char **argv)
{
    static again_budget budget;
    pthread_t threads[MOST_THREADS];
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    require(count >= 1 && count <= MOST_THREADS, "a sensible number of threads");
    double began = cpu_nanoseconds();
    for (long i = 0; i < count; i++)
        require(!pthread_create(&threads[i], NULL, make_calls, argc > 1 ? &budget : NULL),
                "thread");
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%f\n", (cpu_nanoseconds() - began) / CALLS / (double)count);
    return 0;
}
