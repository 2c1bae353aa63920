/* A stream goes at the client's pace: the upstream is paused whenever bytes are waiting.
 *
 * A keyed stream is the exception while it is recorded. Its bytes collect in the reply's body, and
 * the client reads from there. When it ends, the last bytes are held back until the store has the
 * reply. If it grows too large, the key is completed without a reply. */
#include "exchange/sending.h"

#include "exchange/advice.h"
#include "http/cors.h"
#include "http/location.h"
#include "http/status.h"
#include "http/streaming.h"
#include "observe/record.h"
#include "server/response.h"

#include <assert.h>

static bool has_bytes_waiting(const exchange *self)
{
    return self->sent < self->reply.body.size || !backlog_is_empty(&self->overflow);
}

/* The reply itself stays as it is, since a stream's is stored only after it was sent. */
static void send_relocated(const exchange *self, client *to, span data, bool is_last)
{
    reply head = self->reply;
    head.fields =
        location_rewrite(&head.fields, &self->plan.request, &self->live->settings->upstreams);
    response_send(to, &head, data, is_last);
    fields_clear(&head.fields);
}

static void write_piece(exchange *self, span data, bool is_last)
{
    client *to = self->client;
    const reply *head = self->has_sent_head ? NULL : &self->reply;
    self->has_sent_head = true;
    if (is_last)
        self->client = NULL;
    if (head && (head->fields.present & FIELD_LOCATION))
        send_relocated(self, to, data, is_last);
    else
        response_send(to, head, data, is_last);
}

static void abort_client(exchange *self)
{
    client *cut = self->client;
    self->client = NULL;
    if (cut)
        response_abort(cut);
}

static void write_next_piece(exchange *self)
{
    loop *on = exchange_loop(self);
    const body *kept = &self->reply.body;
    bool is_from_body = self->sent < kept->size;
    span piece = is_from_body
                     ? body_read(kept, self->sent, memory_piece_size(on->memory), on->spooled)
                     : backlog_span(&self->overflow);
    if (is_from_body && piece.size == 0) { /* the spool's disk has failed */
        abort_client(self);
        return;
    }
    self->sent += is_from_body ? piece.size : 0;
    bool is_all = is_from_body ? !has_bytes_waiting(self) : true;
    write_piece(self, piece, is_all && self->rest == REST_NONE);
    if (!is_from_body)
        backlog_clear(&self->overflow, on->memory);
}

static void end_call_early(exchange *self, again_reason reason, again_outcome outcome)
{
    attempt_close(self->attempt);
    timer_set(&self->timer, AGAIN_UNLIMITED);
    again_finish(&self->call, outcome, reason, again_now());
    self->rest = REST_LOST;
}

static void cancel_stream(exchange *self)
{
    if (self->rest == REST_COMING)
        end_call_early(self, AGAIN_STOP_CANCELLED, self->outcome);
}

void sending_continue(exchange *self)
{
    if (self->state < EXCHANGE_SENDING || self->state == EXCHANGE_DONE)
        return;
    while (self->client && !client_is_full(self->client) &&
           (has_bytes_waiting(self) || !self->has_sent_head || self->rest == REST_NONE))
        write_next_piece(self);
    if (self->rest == REST_LOST && self->has_sent_head && !has_bytes_waiting(self))
        abort_client(self);
    if (!self->client && !self->identity)
        cancel_stream(self);
    if (!self->client && self->rest != REST_COMING) {
        exchange_finish(self);
        return;
    }
    if (!self->is_recording && (!self->client || !has_bytes_waiting(self))) {
        body_clear(&self->reply.body);
        backlog_clear(&self->overflow, exchange_memory(self));
        self->sent = 0;
    }
    if (self->rest == REST_COMING)
        attempt_pause(self->attempt,
                      self->client && !self->is_recording && client_is_full(self->client));
}

void sending_abandon_client(exchange *self)
{
    abort_client(self);
    sending_continue(self);
}

static void note_answer(exchange *self)
{
    if (self->is_from_call)
        advice_add(&self->reply, again_status_of(&self->call), self->invites_retry);
    if (self->reply.problem || self->reply.is_settled_by_hand)
        cors_allow(&self->reply, &self->request, self->live->settings->cors_origins);
    self->status = self->reply.status;
    self->problem = self->reply.problem;
    self->answered = again_now();
}

void sending_begin(exchange *self)
{
    if (!self->status)
        note_answer(self);
    if (self->rest != REST_COMING) {
        self->state = EXCHANGE_SENDING;
        body_clear(&self->request.body);
    } else {
        self->state =
            self->status == STATUS_SWITCHING_PROTOCOLS ? EXCHANGE_TUNNELLING : EXCHANGE_STREAMING;
    }
    sending_continue(self);
}

void sending_replace(exchange *self, reply *instead)
{
    cancel_stream(self);
    if (self->has_sent_head) {
        self->problem = instead->problem;
        reply_clear(instead);
        abort_client(self);
    } else {
        reply_move(&self->reply, instead);
        backlog_clear(&self->overflow, exchange_memory(self));
        self->rest = REST_NONE;
        self->is_from_call = false;
        self->status = 0;
    }
    sending_begin(self);
}

void sending_refuse(exchange *self, problem kind)
{
    reply refusal = reply_from_problem(kind, NULL);
    sending_replace(self, &refusal);
}

void sending_settle(exchange *self, key_result result)
{
    assert(self->keyed && self->state != EXCHANGE_SETTLING);
    self->state = EXCHANGE_SETTLING;
    self->is_recording = false;
    attempt_pause(self->attempt, !self->awaits_late_reply);
    label_text cause = cause_label(self->last_failure ? self->last_failure : self->reply.status);
    bool is_done = result == KEY_ANSWERED || result == KEY_ANSWER_NOT_KEPT;
    exchange_settle_key(self, result, &self->reply, is_done ? NULL : cause.text);
}

static void keep_for_later(exchange *self, span data)
{
    if (!backlog_add(&self->overflow, exchange_memory(self), data))
        end_call_early(self, AGAIN_STOP_LOCAL, self->outcome);
}

static void record_stream(exchange *self, span data)
{
    body *kept = &self->reply.body;
    if (kept->size + data.size > LARGEST_BUFFERED_REPLY) {
        keep_for_later(self, data);
        sending_settle(self, KEY_ANSWER_NOT_KEPT);
    } else if (!body_add(kept, exchange_memory(self), data, LARGEST_BUFFERED_REPLY)) {
        body_clear(kept);
        end_call_early(self, AGAIN_STOP_LOCAL, self->outcome);
        sending_settle(self, KEY_ANSWER_NOT_KEPT);
    } else if (self->rest == REST_NONE) {
        sending_settle(self, KEY_ANSWERED);
    }
}

void sending_add(exchange *self, span data, bool is_last)
{
    assert(self->rest == REST_COMING);
    if (is_last) {
        self->rest = REST_NONE;
        timer_set(&self->timer, AGAIN_UNLIMITED);
    }
    bool is_flowing = self->state == EXCHANGE_STREAMING || self->state == EXCHANGE_TUNNELLING;
    if (self->is_recording)
        record_stream(self, data);
    else if (self->client && is_flowing && !has_bytes_waiting(self))
        write_piece(self, data, is_last);
    else if (self->client)
        keep_for_later(self, data);
    sending_continue(self);
}

void sending_cut(exchange *self, again_reason reason, again_outcome outcome)
{
    assert(self->rest == REST_COMING);
    end_call_early(self, reason, outcome);
    self->last_failure = reason == AGAIN_STOP_CANCELLED ? CAUSE_CANCELLED : CAUSE_RESET;
    /* An event stream has no defined end, so its head counts as the answer. Any other reply that is
     * cut short leaves the key in doubt. */
    if (self->is_recording)
        sending_settle(self, is_event_stream(&self->reply) ? KEY_ANSWER_NOT_KEPT : KEY_MAYBE_RUN);
    sending_continue(self);
}
