#ifndef AGAIN_BACKOFF_H
#define AGAIN_BACKOFF_H

#include "policy.h"

/* The backoff before retry `retry`, from 1. `previous` is the one before it, or 0. */
again_ns again_backoff_draw(const again_plan *plan, const again_context *context, int64_t retry,
                            const again_outcome *last, again_ns previous);
/* The most that the backoffs before retries 1 to `retries` can add up to. */
again_ns again_backoff_longest_total(const again_plan *plan, const again_context *context,
                                     int64_t retries, const again_outcome *last);

#endif
