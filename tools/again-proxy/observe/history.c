#include "observe/history.h"

static size_t attempt_count(const history *self)
{
    return self->attempts.size / sizeof(past_attempt);
}

static past_attempt *attempt_at(const history *self, size_t index)
{
    return index < attempt_count(self) ? (past_attempt *)(void *)self->attempts.data + index : NULL;
}

void history_clear(history *self)
{
    for (size_t i = 0; i < attempt_count(self); i++)
        endpoint_hold(&attempt_at(self, i)->endpoint, NULL);
    buffer_clear(&self->attempts);
    buffer_clear(&self->waits);
}

/* ---- Waits ---- */

void history_hook(int event, const again_status *status, void *user)
{
    history *self = user;
    if (event == AGAIN_EVENT_RETRY)
        self->next_reason = status->last.retry_after > 0 ? WAIT_FOR_RETRY_AFTER : WAIT_FOR_BACKOFF;
    else if (event == AGAIN_EVENT_HOLD)
        self->next_reason = WAIT_FOR_BUDGET;
    else if (event == AGAIN_EVENT_QUEUE)
        self->next_reason = WAIT_FOR_RATE;
}

static void end_wait_at(history *self, again_ns now)
{
    if (!self->wait.began)
        return;
    self->wait.ended = now > self->wait.began ? now : self->wait.began;
    self->waited[self->wait.reason] += self->wait.ended - self->wait.began;
    if (self->waits.size < MOST_RECORDED_WAITS * sizeof self->wait)
        buffer_add(&self->waits, &self->wait, sizeof self->wait);
    self->wait.began = 0;
}

void history_begin_wait(history *self, int reason)
{
    if (!self->is_kept || (self->wait.began && self->wait.reason == (wait_reason)reason))
        return;
    again_ns now = again_now();
    end_wait_at(self, now);
    self->wait = (past_wait){.reason = (wait_reason)reason, .began = now};
}

void history_end_wait(history *self)
{
    if (self->wait.began)
        end_wait_at(self, again_now());
}

/* ---- Attempts ---- */

/* An attempt that is not recorded has no span, so its traceparent names the request's. */
void history_begin_attempt(history *self, attempt *one, bool is_hedge, again_ns now)
{
    one->span_id = 0;
    end_wait_at(self, now);
    if (!self->is_kept || attempt_count(self) == MOST_RECORDED_ATTEMPTS ||
        !buffer_reserve(&self->attempts, sizeof(past_attempt)))
        return;
    one->span_id = self->has_spans ? span_id_new() : 0;
    past_attempt begun = {.running = one,
                          .began = now,
                          .ended = now,
                          .span_id = one->span_id,
                          .grpc_status = NO_GRPC_STATUS,
                          .is_hedge = is_hedge};
    buffer_add(&self->attempts, &begun, sizeof begun);
}

/* NULL if the attempt is not recorded. */
static past_attempt *take_result(history *self, const attempt *one, int failure)
{
    if (failure)
        self->last_failure = failure;
    past_attempt *past = NULL;
    for (size_t i = 0; i < attempt_count(self); i++)
        if (attempt_at(self, i)->running == one)
            past = attempt_at(self, i);
    if (!past)
        return NULL;
    past->running = NULL;
    past->ended = again_now();
    past->failure = failure;
    past->status = one->reply.status;
    if (past->status && one->plan->request.request->is_grpc)
        past->grpc_status = grpc_status_of(&one->reply);
    endpoint_hold(&past->endpoint, one->endpoint);
    return past;
}

void history_end_attempt(history *self, const attempt *one, int failure)
{
    take_result(self, one, failure);
}

void history_begin_stream(history *self, const attempt *one, int failure)
{
    past_attempt *past = take_result(self, one, failure);
    if (past)
        past->is_streamed = true;
}

void history_lose_race(history *self, const attempt *one)
{
    past_attempt *past = take_result(self, one, 0);
    if (past)
        past->has_lost_race = true;
}

void history_finish(history *self, const request_record *ended)
{
    end_wait_at(self, ended->ended);
    for (size_t i = 0; i < attempt_count(self); i++) {
        past_attempt *past = attempt_at(self, i);
        if (!past->is_streamed)
            continue;
        past->ended = ended->ended;
        past->grpc_status = ended->grpc_status;
        past->was_cut = ended->call->reason == AGAIN_STOP_CHANGED;
    }
}

/* ---- Reading ---- */

const past_attempt *history_attempt(const history *self, size_t index)
{
    return attempt_at(self, index);
}

const past_wait *history_wait(const history *self, size_t index)
{
    return index < self->waits.size / sizeof(past_wait)
               ? (const past_wait *)(const void *)self->waits.data + index
               : NULL;
}

const char *wait_reason_name(wait_reason reason)
{
    static const char *const names[WAIT_REASONS] = {[WAIT_FOR_BACKOFF] = "backoff",
                                                    [WAIT_FOR_RETRY_AFTER] = "retry-after",
                                                    [WAIT_FOR_BUDGET] = "budget",
                                                    [WAIT_FOR_RATE] = "rate",
                                                    [WAIT_FOR_KEY] = "key"};
    return reason < WAIT_FOR_BACKOFF ? wait_cause_name((wait_cause)reason) : names[reason];
}

label_text past_attempt_result(const past_attempt *self)
{
    if (self->has_lost_race)
        return (label_text){"lost"};
    if (self->was_cut || self->failure)
        return cause_label(self->was_cut ? CAUSE_RESET : self->failure);
    bool is_grpc = self->grpc_status != NO_GRPC_STATUS;
    return cause_label(is_grpc ? FIRST_GRPC_CAUSE + self->grpc_status : self->status);
}
