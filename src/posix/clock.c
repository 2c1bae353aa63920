#include "clock.h"

#include "../core/arithmetic.h"

#include <poll.h>
#include <time.h>

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static again_ns read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return AGAIN_SECONDS(time.tv_sec) + time.tv_nsec;
}

again_ns again_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

again_ns again_coarse_now(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

bool again_sleep(again_ns duration, const again_cancel *cancel)
{
    duration = min64(duration, AGAIN_SECONDS(3600)); /* fits every platform's types */
    if (cancel && duration >= AGAIN_MS(1)) {
        struct pollfd watch = {.fd = again_cancel_fd(cancel), .events = POLLIN};
        return poll(&watch, 1, (int)(duration / AGAIN_MS(1))) <= 0;
    }
    struct timespec time = {(time_t)(duration / AGAIN_SECONDS(1)),
                            (long)(duration % AGAIN_SECONDS(1))};
    nanosleep(&time, NULL);
    return true;
}
