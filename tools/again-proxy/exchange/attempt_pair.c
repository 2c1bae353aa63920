#include "exchange/attempt_pair.h"

#include <stdlib.h>

/* Few requests are hedged, so this is allocated only for them. */
typedef struct hedge {
    attempt attempt;
    permit permit;
    const attempt *latest; /* the one of the two that began last */
} hedge;

void attempt_pair_init(attempt_pair *self, again_call *retries, history *record)
{
    self->current = &self->first;
    self->retries = retries;
    self->history = record;
}

void attempt_pair_clear(attempt_pair *self)
{
    free(self->hedge);
}

void attempt_pair_set_plan(attempt_pair *self, const attempt_plan *plan)
{
    self->plan = *plan;
    self->plan.tried = &self->tried;
}

/* ---- Starting ---- */

/* The next attempt tells the upstream that it is a retry. */
static void count_sent_attempt(attempt_pair *self)
{
    self->plan.request.chain.is_retry = true;
    self->plan.request.chain.sent_before++;
}

void attempt_pair_start(attempt_pair *self, again_ns now)
{
    if (self->current->stage > AGAIN_HTTP_UNSENT)
        count_sent_attempt(self);
    history_begin_attempt(self->history, self->current, false, now);
    attempt_start(self->current, &self->plan, now);
}

again_ns attempt_pair_hedge_if_due(attempt_pair *self, const permit *own, again_ns now)
{
    const request *asked = self->plan.request.request;
    again_ns due = again_hedge_time(self->retries);
    if (now < due)
        return due;
    if (asked->is_arriving || asked->has_lost_body)
        return AGAIN_UNLIMITED;
    if (!self->hedge && (self->hedge = calloc(1, sizeof *self->hedge)))
        self->hedge->permit =
            (permit){.admission = own->admission, .loop = own->loop, .work = own->work};
    if (!self->hedge || !permit_take_if_free(&self->hedge->permit, now))
        return AGAIN_UNLIMITED;
    if (again_hedge_begin(self->retries, now) == 0) {
        permit_leave(&self->hedge->permit);
        return AGAIN_UNLIMITED;
    }
    self->other = self->current == &self->first ? &self->hedge->attempt : &self->first;
    self->hedge->latest = self->other;
    count_sent_attempt(self);
    history_begin_attempt(self->history, self->other, true, now);
    attempt_start(self->other, &self->plan, now);
    return AGAIN_UNLIMITED;
}

/* ---- Ending a race ---- */

static int64_t number_of(const attempt_pair *self, const attempt *one)
{
    return again_status_of(self->retries)->attempts - (one == self->hedge->latest ? 0 : 1);
}

void attempt_pair_make_current(attempt_pair *self, attempt *one)
{
    if (one == self->current)
        return;
    self->other = self->current;
    self->current = one;
}

/* The attempt that goes on keeps the call's own permit, whichever of the two it is. */
static void end_other(attempt_pair *self)
{
    attempt_clear(self->other);
    self->other = NULL;
    permit_leave(&self->hedge->permit);
}

/* The cancelled attempt does not count against its endpoint even after a timeout, since a hedge may
 * have only just begun. */
void attempt_pair_cancel_other(attempt_pair *self)
{
    if (!self->other)
        return;
    again_drop_attempt(self->retries, number_of(self, self->other));
    self->other->failure.kind = AGAIN_HTTP_CANCELLED;
    history_lose_race(self->history, self->other);
    end_other(self);
}

void attempt_pair_continue_with_other(attempt_pair *self, again_outcome failure)
{
    again_report_attempt(self->retries, number_of(self, self->current), failure, again_now());
    attempt_pair_make_current(self, self->other);
    end_other(self);
}
