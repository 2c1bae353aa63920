/* A stream goes at the client's pace: the upstream is paused whenever bytes are waiting. They go
 * out in this order: the reply's body from `sent` on, the overflow, and then what is still coming.
 *
 * A keyed stream is the exception while it is recorded. Its bytes collect in the reply's body, and
 * the client reads from there. When it ends, the last bytes are held back until the store has the
 * reply. If it grows too large, the key is completed without a reply.
 *
 * A tunnel ends when both of its sides have closed, or when one has and the other falls silent.
 *
 * One timer serves both limits on a stream: the cutoff, and the plan's `stall`. Time in which the
 * relay holds the upstream back is not silence. */
#include "exchange/relay.h"

#include "exchange/judge.h"
#include "http/grpc.h"
#include "http/location.h"
#include "http/message.h"
#include "net/block.h"

#include <stdlib.h>

struct relay {
    const relay_plan *plan;
    client *client;
    http_stream *upstream; /* NULL unless more is coming */
    reply reply;
    uint64_t sent;
    backlog overflow;
    bool is_flowing, is_recording, has_sent_head;
    uint8_t status_of_cut; /* what gRPC's trailers have said of a cut, or 0 */
    bool is_cut;           /* the rest of the reply is lost */
    bool is_upstream_paused, has_stalled;
    bool is_client_paused, has_client_ended, has_upstream_ended; /* in a tunnel */
    struct cutoff_timer *cutoff;                                 /* few relays need one */
};

typedef struct cutoff_timer {
    timer timer;
    relay *relay;
    again_ns cut_at, stalls_at;
} cutoff_timer;

static memory_total *memory_of(const relay *self)
{
    return self->plan->loop->memory;
}

static void forget_upstream(relay *self)
{
    self->upstream = NULL;
    if (!self->cutoff)
        return;
    self->cutoff->cut_at = self->cutoff->stalls_at = AGAIN_UNLIMITED;
    timer_set(&self->cutoff->timer, AGAIN_UNLIMITED);
}

static void reset_upstream(relay *self, problem cause)
{
    if (!self->upstream)
        return;
    stream_reset(self->upstream, cause);
    forget_upstream(self);
    self->is_cut = cause != NO_PROBLEM;
}

static void reset_client(relay *self)
{
    client *cut = self->client;
    self->client = NULL;
    if (cut && self->has_sent_head && self->plan->request->request->is_grpc &&
        has_grpc_type(&self->reply.fields) && self->reply.length == UNKNOWN_LENGTH) {
        self->status_of_cut = (uint8_t)grpc_status_of_cut(self->plan->request->chain.deadline);
        fields trailers = grpc_trailers_for_cut(self->status_of_cut);
        stream_send(&cut->stream, &(stream_part){.is_last = true, .trailers = &trailers});
        fields_clear(&trailers);
    } else if (cut) {
        stream_reset(&cut->stream, UPSTREAM_FAILED);
    }
}

/* ---- Writing to the client ---- */

static bool has_bytes_waiting(const relay *self)
{
    return self->sent < self->reply.body.size || !backlog_is_empty(&self->overflow);
}

static bool is_whole(const relay *self)
{
    return !self->upstream && !self->is_cut;
}

/* The reply itself stays as it is, since a stream's is stored only after it was sent. */
static void send_relocated(const relay *self, client *to, stream_part part)
{
    reply head = *part.head;
    head.fields = location_rewrite(&head.fields, self->plan->request, self->plan->upstreams);
    part.head = &head;
    stream_send(&to->stream, &part);
    fields_clear(&head.fields);
}

static void write_piece(relay *self, span data, bool is_last)
{
    client *to = self->client;
    stream_part part = {.head = self->has_sent_head ? NULL : &self->reply,
                        .data = data,
                        .is_last = is_last,
                        .trailers = &self->reply.trailers};
    self->has_sent_head = true;
    if (is_last)
        self->client = NULL;
    if (part.head && (part.head->fields.present & FIELD_LOCATION))
        send_relocated(self, to, part);
    else
        stream_send(&to->stream, &part);
}

static void write_next_piece(relay *self)
{
    loop *on = self->plan->loop;
    const body *kept = &self->reply.body;
    if (self->sent >= kept->size) {
        write_piece(self, backlog_span(&self->overflow), is_whole(self));
        backlog_clear(&self->overflow, on->memory);
        return;
    }
    span piece = body_read(kept, self->sent, memory_piece_size(on->memory), on->spooled);
    self->sent += piece.size;
    if (piece.size == 0) /* the spool's disk has failed */
        reset_client(self);
    else
        write_piece(self, piece, !has_bytes_waiting(self) && is_whole(self));
}

static void drop_bytes(relay *self)
{
    body_clear(&self->reply.body);
    backlog_clear(&self->overflow, memory_of(self));
    self->sent = 0;
}

/* Does whatever can be done now. Every event ends with this. */
static void flow(relay *self)
{
    if (!self->is_flowing)
        return;
    while (self->client && !stream_is_full(&self->client->stream) &&
           (has_bytes_waiting(self) || !self->has_sent_head || is_whole(self)))
        write_next_piece(self);
    if (self->is_cut && self->has_sent_head && !has_bytes_waiting(self))
        reset_client(self);
    if (!self->client && !self->plan->outlives_client)
        reset_upstream(self, CLIENT_LEFT);
    if (!self->is_recording && (!self->client || !has_bytes_waiting(self)))
        drop_bytes(self);
    if (self->upstream) {
        if (self->is_upstream_paused)
            relay_note_activity(self);
        self->is_upstream_paused =
            self->client && !self->is_recording && stream_is_full(&self->client->stream);
        stream_pause(self->upstream, self->is_upstream_paused);
    } else if (!self->client) {
        self->is_flowing = false;
        self->plan->events->ended(self->plan->owner);
    }
}

/* ---- Recording ---- */

static void end_recording(relay *self, key_result result)
{
    self->is_recording = self->is_flowing = false;
    if (self->upstream)
        stream_pause(self->upstream, true);
    self->plan->events->recorded(self->plan->owner, result);
}

static void keep_for_later(relay *self, span data)
{
    if (backlog_add(&self->overflow, memory_of(self), data))
        return;
    reset_upstream(self, OUT_OF_MEMORY);
    self->is_cut = true;
}

static void record(relay *self, span data)
{
    body *kept = &self->reply.body;
    if (kept->size + data.size > LARGEST_BUFFERED_REPLY) {
        keep_for_later(self, data);
        end_recording(self, KEY_ANSWER_NOT_KEPT);
    } else if (!body_add(kept, memory_of(self), data, LARGEST_BUFFERED_REPLY)) {
        body_clear(kept);
        reset_upstream(self, OUT_OF_MEMORY);
        self->is_cut = true;
        end_recording(self, KEY_ANSWER_NOT_KEPT);
    } else if (!self->upstream) {
        end_recording(self, KEY_ANSWERED);
    }
}

/* An event stream has no defined end, so its head counts as the answer. Any other reply that is cut
 * short leaves the key in doubt. */
static void after_cut(relay *self)
{
    self->is_cut = true;
    if (self->is_recording)
        end_recording(self, is_event_stream(&self->reply) ? KEY_ANSWER_NOT_KEPT : KEY_MAYBE_RUN);
    flow(self);
}

/* ---- Time limits ---- */

static void on_cutoff(timer *due)
{
    relay *self = ((cutoff_timer *)due)->relay;
    bool is_silence = self->cutoff->stalls_at < self->cutoff->cut_at;
    if (!self->upstream) {
        self->cutoff->stalls_at = AGAIN_UNLIMITED;
        self->plan->events->stalled(self->plan->owner);
        return;
    }
    if (is_silence && (self->is_upstream_paused || !self->is_flowing)) {
        relay_note_activity(self);
        return;
    }
    self->has_stalled = is_silence;
    reset_upstream(self, CLIENT_LEFT);
    after_cut(self);
}

/* Without memory for the timer, the stream lasts until one of its ends closes it. */
static bool has_timer_for(relay *self, again_ns duration)
{
    cutoff_timer *made = self->cutoff || duration == AGAIN_UNLIMITED ? NULL : malloc(sizeof *made);
    if (made) {
        *made =
            (cutoff_timer){.relay = self, .cut_at = AGAIN_UNLIMITED, .stalls_at = AGAIN_UNLIMITED};
        timer_init(&made->timer, self->plan->loop, on_cutoff);
        self->cutoff = made;
    }
    return self->cutoff != NULL;
}

static void set_limit(cutoff_timer *self, again_ns *limit, again_ns duration)
{
    *limit = time_after(again_now(), duration);
    timer_set(&self->timer, earlier(self->cut_at, self->stalls_at));
}

static void cut_after(relay *self, again_ns duration)
{
    if (has_timer_for(self, duration))
        set_limit(self->cutoff, &self->cutoff->cut_at, duration);
}

void relay_note_activity(relay *self)
{
    if ((self->upstream || !self->has_sent_head) && has_timer_for(self, self->plan->stall))
        set_limit(self->cutoff, &self->cutoff->stalls_at, self->plan->stall);
}

void relay_limit_stream(relay *self)
{
    if (self->upstream)
        cut_after(self, self->plan->patience);
}

/* ---- Tunnels ---- */

/* While the client is paused, the proxy may not notice that it leaves. So an upstream that never
 * reads needs a time limit too. */
static void note_tunnel_activity(relay *self)
{
    if (self->has_client_ended && self->has_upstream_ended)
        reset_upstream(self, NO_PROBLEM);
    else if (self->is_client_paused)
        cut_after(self, self->plan->idle_timeout);
    else if (self->has_client_ended || self->has_upstream_ended)
        cut_after(self, self->plan->patience);
    else
        cut_after(self, AGAIN_UNLIMITED);
}

static void pace_client(relay *self)
{
    self->is_client_paused = !self->has_client_ended && stream_is_full(self->upstream);
    if (self->client)
        stream_pause(&self->client->stream, self->is_client_paused);
    note_tunnel_activity(self);
}

void relay_client_sent(relay *self, const stream_part *part)
{
    if (!self->upstream)
        return;
    relay_note_activity(self);
    stream_send(self->upstream, part);
    self->has_client_ended = part->is_half_close;
    pace_client(self);
    flow(self);
}

static void on_upstream_writable(void *owner)
{
    relay *self = owner;
    if (self->is_client_paused && !stream_is_full(self->upstream))
        pace_client(self);
}

/* ---- The upstream's events ---- */

static void on_upstream_part(void *owner, const stream_part *part)
{
    relay *self = owner;
    if (part->is_last) {
        forget_upstream(self);
        fields_move(&self->reply.trailers, part->trailers);
    }
    if (part->data.size > 0)
        relay_note_activity(self);
    self->has_upstream_ended = part->is_half_close;
    if (self->is_recording)
        record(self, part->data);
    else if (self->client && part->is_half_close)
        stream_send(&self->client->stream, part);
    else if (self->client && self->is_flowing && !has_bytes_waiting(self))
        write_piece(self, part->data, part->is_last);
    else if (self->client)
        keep_for_later(self, part->data);
    if (self->upstream && (self->has_client_ended || self->has_upstream_ended))
        note_tunnel_activity(self);
    flow(self);
}

static void on_upstream_closed(void *owner, const stream_failure *why)
{
    (void)why;
    forget_upstream(owner);
    after_cut(owner);
}

/* ---- For the owner ---- */

relay *relay_new(const relay_plan *plan, client *to)
{
    relay *self = block_new(sizeof *self);
    if (self)
        *self = (relay){.plan = plan, .client = to};
    return self;
}

static void free_cutoff(timer *closed)
{
    free(closed);
}

void relay_free(relay *self)
{
    if (!self)
        return;
    if (self->cutoff)
        timer_close(&self->cutoff->timer, free_cutoff);
    reply_clear(&self->reply);
    block_free(self, sizeof *self);
}

bool relay_load(relay *self, reply *given, http_stream *rest)
{
    static const stream_events events = {.received = on_upstream_part,
                                         .writable = on_upstream_writable,
                                         .closed = on_upstream_closed};
    reset_upstream(self, CLIENT_LEFT);
    if (self->has_sent_head) {
        reply_clear(given);
        reset_client(self);
        return false;
    }
    reply_move(&self->reply, given);
    backlog_clear(&self->overflow, memory_of(self));
    self->is_cut = false;
    self->upstream = rest;
    if (rest) {
        stream_attach(rest, &events, self);
        stream_pause(rest, true);
    }
    return true;
}

void relay_record(relay *self)
{
    self->is_recording = true;
}

void relay_start(relay *self)
{
    self->is_flowing = true;
    if (self->upstream)
        relay_note_activity(self);
    /* A tunnel's bytes never wait here, so that a half-close cannot overtake them. */
    if (self->client && self->reply.status == STATUS_SWITCHING_PROTOCOLS && !self->has_sent_head)
        write_piece(self, (span){0}, false);
    flow(self);
}

void relay_send_interim(relay *self, reply *head)
{
    if (self->client && !stream_is_full(&self->client->stream))
        stream_send(&self->client->stream, &(stream_part){.head = head});
}

void relay_continue(relay *self)
{
    flow(self);
}

void relay_client_closed(relay *self)
{
    self->client = NULL;
}

void relay_abandon_client(relay *self)
{
    if (!self->client || !self->has_sent_head)
        return;
    reset_client(self);
    flow(self);
}

client *relay_client(const relay *self)
{
    return self->client;
}

reply *relay_reply(relay *self)
{
    return &self->reply;
}

int relay_grpc_status(const relay *self)
{
    return self->status_of_cut ? self->status_of_cut : grpc_status_of(&self->reply);
}

bool relay_has_stalled(const relay *self)
{
    return self->has_stalled;
}

bool relay_is_open(const relay *self)
{
    return self->upstream != NULL;
}
