#include "exchange/late_reply.h"

#include "exchange/queueing.h"
#include "keys/effect.h"

#include <assert.h>

#define SHORTEST_WAIT AGAIN_SECONDS(30)

static again_ns wait_ends_at(const exchange *self)
{
    if (!self->keyed) {
        again_ns finish_by = again_status_of(&self->call)->finish_by;
        return finish_by != AGAIN_UNLIMITED ? finish_by : exchange_orphan_deadline(self);
    }
    again_ns timeout = self->rules->policy.timeout;
    bool is_longer = timeout != AGAIN_UNLIMITED && timeout > SHORTEST_WAIT;
    return time_after(again_now(), is_longer ? timeout : SHORTEST_WAIT);
}

void late_reply_begin(exchange *self)
{
    bool is_wanted = self->keyed ? self->attempt->failure.kind == AGAIN_HTTP_TIMED_OUT
                                 : self->permit.admission && self->abort_reason == CLIENT_LEFT;
    self->awaits_late_reply =
        is_wanted && attempt_awaits_reply(self->attempt) && exchange_become_orphan(self);
    if (self->awaits_late_reply)
        timer_set(&self->timer, wait_ends_at(self));
}

static void settle(exchange *self, key_result result)
{
    assert(self->awaits_late_reply);
    self->awaits_late_reply = false;
    timer_set(&self->timer, AGAIN_UNLIMITED);
    attempt_close(self->attempt);
    queueing_leave(self, result != KEY_MAYBE_RUN);
    if (self->keyed)
        exchange_settle_key(self, result, &self->attempt->reply, NULL);
    reply_clear(&self->attempt->reply);
    if (!self->keyed && self->state == EXCHANGE_DONE)
        exchange_finish(self);
}

void late_reply_add(exchange *self, span data, bool is_last)
{
    reply *late = &self->attempt->reply;
    key_result effect = self->keyed ? effect_of_reply(late, self->rules) : KEY_ANSWERED;
    if (effect != KEY_ANSWERED)
        settle(self, effect);
    else if (!self->keyed || late->body.size + data.size > LARGEST_BUFFERED_REPLY ||
             late->fields.records.has_failed ||
             !body_add(&late->body, exchange_memory(self), data, LARGEST_BUFFERED_REPLY))
        settle(self, KEY_ANSWER_NOT_KEPT);
    else if (is_last)
        settle(self, KEY_ANSWERED);
}

void late_reply_give_up(exchange *self)
{
    settle(self, KEY_MAYBE_RUN);
}
