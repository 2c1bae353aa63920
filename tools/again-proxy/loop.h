/* Small helpers for libuv. */
#ifndef PROXY_LOOP_H
#define PROXY_LOOP_H

#include <again/again.h>
#include <uv.h>

/* Dies if a call that cannot be done without has failed. */
void must(int uv_result);
/* Runs `expired` once, at `until` on again_now's clock or just after. */
void timer_set(uv_timer_t *timer, uv_timer_cb expired, again_ns until);
/* For uv_close, if the handle is the first member of an allocation. */
void free_handle(uv_handle_t *handle);

#endif
