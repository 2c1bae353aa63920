/* The attempts that one call has in flight: the current one and, during a race, a second. Either of
 * the two may be the hedge. This keeps libagain's count of them, and the second one's permit. */
#ifndef PROXY_ATTEMPT_PAIR_H
#define PROXY_ATTEMPT_PAIR_H

#include "observe/history.h"
#include "route/admission.h"
#include "upstream/attempt.h"

/* Embed it zeroed, and do not move it. */
typedef struct attempt_pair {
    /* The owner may use these two. */
    attempt *current;
    attempt *other; /* NULL unless there is a race */

    again_call *retries;
    history *history;
    attempt_plan plan;
    tried_endpoints tried;
    attempt first;
    struct hedge *hedge; /* or NULL */
} attempt_pair;

void attempt_pair_init(attempt_pair *self, again_call *retries, history *record);
/* Once its attempts have been cleared, and the loop's round has ended. */
void attempt_pair_clear(attempt_pair *self);
/* Before the first attempt. It fills in the plan's `tried`. */
void attempt_pair_set_plan(attempt_pair *self, const attempt_plan *plan);

/* Starts the current attempt, or starts it anew. */
void attempt_pair_start(attempt_pair *self, again_ns now);
/* Begins a race if the hedge guard says so, and a permit like the call's `own` is free. Returns
 * when to ask again. */
again_ns attempt_pair_hedge_if_due(attempt_pair *self, const permit *own, again_ns now);
/* `one` is either of the two. */
void attempt_pair_make_current(attempt_pair *self, attempt *one);
/* Ends a race, if there is one, and keeps the current attempt. */
void attempt_pair_cancel_other(attempt_pair *self);
/* Ends a race in which the current attempt has failed. The other becomes the current one. */
void attempt_pair_continue_with_other(attempt_pair *self, again_outcome failure);

#endif
