#include "loop.h"

#include "say.h"

#include <stdlib.h>

void must(int uv_result)
{
    if (uv_result < 0)
        die("cannot run an event loop: %s", uv_strerror(uv_result));
}

void timer_set(uv_timer_t *timer, uv_timer_cb expired, again_ns until)
{
    /* The loop's time is cut to milliseconds, and may come from a clock that lags by one more. */
    uv_update_time(timer->loop);
    again_ns wait = until - again_now();
    uv_timer_start(timer, expired, wait > 0 ? (uint64_t)(wait / AGAIN_MS(1)) + 2 : 0, 0);
}

void free_handle(uv_handle_t *handle)
{
    free(handle);
}
