/* libagain's hedge guard decides whether and when. The race ends with the first good head, or when
 * either attempt has failed. So nothing has reached the client by then, and the rest of the
 * exchange only ever deals with one attempt. */
#include "exchange/hedging.h"

#include "exchange/judging.h"

#include <stdlib.h>

/* A conditional write is not hedged, because the attempt that applied it would make the other one
 * fail with 412. */
static bool is_conditional(const request *asked)
{
    static const char *const conditions[] = {"If-Match", "If-None-Match", "If-Unmodified-Since"};
    for (size_t i = 0; i < COUNT_OF(conditions); i++)
        if (fields_find(&asked->fields, conditions[i], 0))
            return true;
    return false;
}

/* PUT and DELETE are safe to repeat in turn, but not to race: the loser could reach the server
 * after the client's next write, and undo it. */
again_hedge *hedging_guard(const exchange *self)
{
    const request *asked = &self->request;
    again_hedge *guard = self->route->hedge;
    /* A hedge would go on a second connection, which lacks the login of the client's own. */
    if (!guard || asked->is_websocket || self->identity || self->plan.find_affinity)
        return NULL;
    if (again_http_is_safe(asked->method))
        return guard;
    bool has_key = fields_find(&asked->fields, self->rules->key_header, 0) != NULL;
    return self->rules->is_idempotent && !has_key && !is_conditional(asked) ? guard : NULL;
}

/* Few requests are hedged, so this is allocated only for them. */
static bool prepare_hedge(exchange *self)
{
    if (!self->hedge && (self->hedge = calloc(1, sizeof *self->hedge)))
        self->hedge->permit =
            (permit){.admission = self->permit.admission, .loop = self->permit.loop};
    return self->hedge != NULL;
}

again_ns hedging_begin_if_due(exchange *self, again_ns now)
{
    again_ns due = again_hedge_time(&self->call);
    if (now < due)
        return due;
    if (!prepare_hedge(self) || !permit_take_if_free(&self->hedge->permit))
        return AGAIN_UNLIMITED;
    int64_t number = again_hedge_begin(&self->call, now);
    if (number == 0) {
        permit_leave(&self->hedge->permit, false);
        return AGAIN_UNLIMITED;
    }
    self->other = self->attempt == &self->own_attempt ? &self->hedge->attempt : &self->own_attempt;
    self->hedge->latest = self->other;
    attempt_start(self->other, &self->plan, now);
    return AGAIN_UNLIMITED;
}

static int64_t number_of(const exchange *self, const attempt *one)
{
    return again_status_of(&self->call)->attempts - (one == self->hedge->latest ? 0 : 1);
}

static void make_current(exchange *self, attempt *one)
{
    if (one == self->attempt)
        return;
    self->other = self->attempt;
    self->attempt = one;
}

/* The attempt that goes on keeps the request's own place, whichever of the two it is. */
static void end_other(exchange *self)
{
    attempt_clear(self->other);
    self->other = NULL;
    permit_leave(&self->hedge->permit, false);
}

/* The cancelled attempt does not count against its endpoint even after a timeout, since a hedge may
 * have only just begun. */
void hedging_cancel_other(exchange *self)
{
    if (!self->other)
        return;
    again_drop_attempt(&self->call, number_of(self, self->other));
    self->other->failure.kind = AGAIN_HTTP_CANCELLED;
    end_other(self);
}

static void continue_with_other(exchange *self, again_outcome failure)
{
    again_report_attempt(&self->call, number_of(self, self->attempt), failure, again_now());
    make_current(self, self->other);
    end_other(self);
}

static bool collect(exchange *self, reply *failure, span data)
{
    return !failure->fields.records.has_failed &&
           failure->body.size + data.size <= LARGEST_BUFFERED_REPLY &&
           body_add(&failure->body, exchange_memory(self), data, LARGEST_BUFFERED_REPLY);
}

/* A reply that is a failure is kept, since the other attempt may get none at all. */
bool hedging_reply_wins(exchange *self, attempt *from, span data, bool is_last)
{
    make_current(self, from);
    again_outcome outcome = judging_note_head(self);
    bool is_final = outcome.verdict == AGAIN_OK || outcome.verdict == AGAIN_PERMANENT;
    if (is_final && !(outcome.flags & (AGAIN_UNHEALTHY | AGAIN_HEALTH_UNKNOWN))) {
        hedging_cancel_other(self);
        return true;
    }
    if (!collect(self, &from->reply, data))
        judging_note_answer(self, outcome);
    else if (is_last)
        judging_keep_answer(self, outcome);
    else
        return false;
    continue_with_other(self, outcome);
    return false;
}

void hedging_note_failure(exchange *self, attempt *from)
{
    make_current(self, from);
    continue_with_other(self, judging_note_failure(self));
}
