/* One mutex covers the guard. Whichever worker changes it then lets the queue move, and sends each
 * decision to the loop of the request that it concerns. */
#include "route/admission.h"

#include <inttypes.h>
#include <stdlib.h>

struct admission {
    uv_mutex_t lock;
    again_concurrency guard;
    bool is_automatic, was_limiting;
    char route_name[];
};

admission *admission_new(const char *route_name, const again_concurrency_settings *chosen)
{
    size_t name_size = strlen(route_name) + 1;
    admission *self = calloc(1, sizeof *self + name_size);
    if (!self || uv_mutex_init(&self->lock) != 0) {
        free(self);
        return NULL;
    }
    again_concurrency_init(&self->guard, chosen);
    self->is_automatic = chosen->limit == 0;
    memcpy(self->route_name, route_name, name_size);
    return self;
}

void admission_free(admission *self)
{
    uv_mutex_destroy(&self->lock);
    free(self);
}

static void deliver_decision(task *message)
{
    permit *self = CONTAINER_OF(message, permit, message);
    uv_mutex_lock(&self->admission->lock);
    permit_decision decision = self->decision;
    self->decision = PERMIT_UNDECIDED;
    self->is_posted = false;
    uv_mutex_unlock(&self->admission->lock);
    self->on_decision(self, decision);
}

static void send_decision(permit *to, permit_decision decision, const loop *from)
{
    to->decision = decision;
    if (to->is_posted)
        return;
    to->is_posted = true;
    to->message.run = deliver_decision;
    (to->loop == from ? loop_defer : loop_post)(to->loop, &to->message);
}

static void announce(const admission *self, const again_concurrency_status *status)
{
    if (status->limit == AGAIN_UNLIMITED)
        say("route %s: the concurrency limit is lifted", self->route_name);
    else
        say("route %s: clients give up after %s and requests queue at the upstream, so concurrency "
            "is now limited, to %" PRId64 " at first",
            self->route_name, duration_text(status->patience).text, status->limit);
}

/* Moves the queue and unlocks. Returns when the queue next needs to move. */
static again_ns move_queue(admission *self, const loop *from, again_ns now,
                           again_concurrency_status *status)
{
    again_ticket *ticket;
    again_ns until;
    for (again_action action;
         (action = again_concurrency_next(&self->guard, now, &ticket, &until)) != AGAIN_WAIT;)
        send_decision(CONTAINER_OF(ticket, permit, ticket),
                      action == AGAIN_GO ? PERMIT_GRANTED : PERMIT_REFUSED, from);
    again_concurrency_read(&self->guard, status);
    bool is_limiting = self->is_automatic && status->limit != AGAIN_UNLIMITED;
    bool has_changed = is_limiting != self->was_limiting;
    self->was_limiting = is_limiting;
    uv_mutex_unlock(&self->lock);
    if (has_changed)
        announce(self, status);
    return until;
}

static again_concurrency *lock_guard(const permit *self)
{
    uv_mutex_lock(&self->admission->lock);
    return &self->admission->guard;
}

static again_ns unlock_guard(const permit *self, again_ns now)
{
    again_concurrency_status status;
    return move_queue(self->admission, self->loop, now, &status);
}

again_concurrency_status admission_read(admission *self)
{
    again_concurrency_status status;
    uv_mutex_lock(&self->lock);
    move_queue(self, NULL, again_now(), &status);
    return status;
}

void admission_configure(admission *self, const again_concurrency_settings *chosen)
{
    again_concurrency_status status;
    uv_mutex_lock(&self->lock);
    again_concurrency_configure(&self->guard, chosen);
    self->is_automatic = chosen->limit == 0;
    self->was_limiting = self->was_limiting && self->is_automatic;
    move_queue(self, NULL, again_now(), &status);
}

bool permit_request(permit *self, again_ns *check_at)
{
    if (!self->admission)
        return true;
    again_ns now = again_now();
    again_action action = again_concurrency_enter(lock_guard(self), &self->ticket, now);
    self->decision = PERMIT_UNDECIDED;
    if (action == AGAIN_STOP)
        send_decision(self, PERMIT_REFUSED, self->loop);
    *check_at = unlock_guard(self, now);
    return action == AGAIN_GO;
}

bool permit_take_if_free(permit *self)
{
    if (!self->admission)
        return true;
    again_ns now = again_now();
    again_concurrency *guard = lock_guard(self);
    again_concurrency_status status;
    again_concurrency_read(guard, &status);
    bool is_taken = status.queued == 0 && status.in_flight < status.limit &&
                    again_concurrency_enter(guard, &self->ticket, now) == AGAIN_GO;
    if (!is_taken)
        again_concurrency_leave(guard, &self->ticket, false, now);
    unlock_guard(self, now);
    return is_taken;
}

again_ns permit_check(permit *self)
{
    lock_guard(self);
    return unlock_guard(self, again_now());
}

void permit_give_up(permit *self)
{
    if (!self->admission)
        return;
    again_ns now = again_now();
    again_concurrency_give_up(lock_guard(self), &self->ticket, now);
    unlock_guard(self, now);
}

void permit_leave(permit *self, bool was_answered)
{
    if (!self->admission)
        return;
    again_ns now = again_now();
    again_concurrency_leave(lock_guard(self), &self->ticket, was_answered, now);
    self->decision = PERMIT_UNDECIDED;
    unlock_guard(self, now);
}

bool permit_has_pending_decision(permit *self)
{
    if (!self->admission)
        return false;
    lock_guard(self);
    bool is_posted = self->is_posted;
    uv_mutex_unlock(&self->admission->lock);
    return is_posted;
}
