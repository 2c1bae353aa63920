#include "exchange/queueing.h"

#include "http/status.h"

bool queueing_try(exchange *self)
{
    again_ns unused;
    self->has_place = self->has_place || permit_request(&self->permit, &unused);
    if (!self->has_place)
        queueing_leave(self, false);
    return self->has_place;
}

/* Each arrival and each answer moves the queue, so the timer matters only when there are none. The
 * longer a request has waited, the less often it checks. Otherwise every request in a long queue
 * would wake whenever the first one timed out. The check for its own queue timeout is never
 * delayed. */
static void check_later(exchange *self, again_ns now, again_ns due)
{
    again_ns soonest = now + (now - self->queued_at) / 4;
    again_ns own_timeout = self->queued_at + self->rules->queue_timeout;
    if (now < own_timeout)
        soonest = earlier(soonest, own_timeout);
    timer_set(&self->timer, earlier(due > soonest ? due : soonest, self->deadline));
}

bool queueing_enter(exchange *self, queue_purpose purpose)
{
    again_ns due = AGAIN_UNLIMITED;
    self->has_place = self->has_place || permit_request(&self->permit, &due);
    if (self->has_place)
        return true;
    self->state = EXCHANGE_QUEUED;
    self->queued_for = purpose;
    self->queued_at = again_now();
    check_later(self, self->queued_at, due);
    return false;
}

bool queueing_check(exchange *self)
{
    again_ns now = again_now();
    if (now >= self->deadline)
        return false;
    check_later(self, now, permit_check(&self->permit));
    return true;
}

/* A fixed limit stands for the upstream's workers, and a download occupies one until it ends. A
 * reply with no length may never end, so it counts only until it would have streamed whatever its
 * size. The automatic limit goes by the time to an answer, which a slow reader must not stretch. */
void queueing_note_stream(exchange *self, bool is_last)
{
    if (!self->has_place)
        return;
    bool is_download = self->reply.status != STATUS_SWITCHING_PROTOCOLS &&
                       (self->reply.length != UNKNOWN_LENGTH || again_now() < self->stream_at);
    if (is_last || !self->rules->concurrency || !is_download)
        queueing_leave(self, true);
}

void queueing_leave(exchange *self, bool was_answered)
{
    self->has_place = false;
    permit_leave(&self->permit, was_answered);
}
