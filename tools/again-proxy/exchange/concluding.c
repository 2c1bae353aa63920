#include "exchange/concluding.h"

#include "exchange/queueing.h"
#include "exchange/retry_rules.h"
#include "exchange/sending.h"
#include "keys/effect.h"

#include <stdio.h>

static reply reply_for_unsent_timeout(void)
{
    reply made = reply_from_problem(UPSTREAM_TIMEOUT, "the request was never sent");
    problem_mark_timeout_unsent(&made.fields);
    return made;
}

static reply reply_after_sending(const exchange *self, problem kind, const char *cause)
{
    char text[sizeof self->attempt->failure.cause + 64];
    bool is_read = again_http_is_safe(self->request.method);
    (void)snprintf(text, sizeof text, "%s%s", cause, is_read ? "" : "; it may have taken effect");
    return reply_from_problem(kind, text);
}

static reply reply_for_failure(const exchange *self)
{
    const again_status *status = again_status_of(&self->call);
    const attempt_failure *failure = &self->attempt->failure;
    bool was_sent = status->flags & AGAIN_MAYBE_APPLIED;
    if (status->attempts == 0 && status->reason == AGAIN_STOP_BREAKER)
        return reply_from_problem(BREAKER_OPEN, NULL);
    if (status->attempts == 0 && status->reason == AGAIN_STOP_OVERLOADED)
        return reply_from_problem(OVERLOADED, NULL);
    if (status->attempts == 0 && status->reason == AGAIN_STOP_RATE)
        return reply_from_problem(RATE_LIMITED, NULL);
    if (is_doubtful_refusal(status->last))
        return reply_from_problem(
            UPSTREAM_FAILED,
            "its condition failed when it was resent, perhaps because it had taken effect");
    if (failure->is_head_too_large)
        return reply_from_problem(REPLY_HEAD_TOO_LARGE, NULL);
    if (failure->kind == AGAIN_HTTP_TIMED_OUT || status->attempts == 0)
        return was_sent ? reply_after_sending(self, UPSTREAM_TIMEOUT, "the request was sent")
                        : reply_for_unsent_timeout();
    return was_sent ? reply_after_sending(self, UPSTREAM_FAILED, failure->cause)
                    : reply_from_problem(UPSTREAM_UNREACHABLE, failure->cause);
}

/* "Shutting down" would say that the request was not passed on. */
static reply reply_for_abort(const exchange *self)
{
    bool was_sent = again_status_of(&self->call)->flags & AGAIN_MAYBE_APPLIED;
    if (was_sent && self->abort_reason == SHUTTING_DOWN)
        return reply_after_sending(self, UPSTREAM_FAILED, "the proxy is stopping");
    return reply_from_problem(self->abort_reason, NULL);
}

static key_result key_result_of(const exchange *self, bool was_answered)
{
    if (self->awaits_late_reply)
        return KEY_TIMED_OUT;
    if (was_answered)
        return effect_of_reply(&self->reply, self->rules);
    return again_status_of(&self->call)->flags & AGAIN_MAYBE_APPLIED ? KEY_MAYBE_RUN : KEY_NOT_RUN;
}

void concluding_end_call(exchange *self)
{
    bool was_aborted = again_status_of(&self->call)->reason == AGAIN_STOP_CANCELLED;
    bool was_answered = self->reply.status && !self->attempt->failure.kind && !was_aborted;
    if (was_aborted || !self->reply.status) {
        reply own = was_aborted ? reply_for_abort(self) : reply_for_failure(self);
        reply_move(&self->reply, &own);
    }
    if (!self->awaits_late_reply) {
        timer_set(&self->timer, AGAIN_UNLIMITED);
        queueing_leave(self, false);
    }
    self->is_from_call = true;
    if (!self->keyed) {
        sending_begin(self);
        return;
    }
    key_result result = key_result_of(self, was_answered);
    self->invites_retry = result == KEY_NOT_RUN;
    sending_settle(self, result);
}
