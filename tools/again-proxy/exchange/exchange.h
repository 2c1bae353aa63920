/* An exchange is one request on its way through the proxy. It lasts until its client has the reply,
 * its call to the upstream has ended, and its key is settled.
 *
 *   reading -> [claiming] -> attempting <-> waiting
 *                                |
 *                                +-> [settling] -> sending    -> done
 *                                +-> streaming                -> done
 *                                +-> tunnelling               -> done
 *
 * The steps in brackets are for a request with a key. To claim is to take the key in the store, and
 * to settle is to record there how the request ended. A keyed stream settles while it streams. Any
 * state before an answer can go straight to sending an error or a stored reply.
 *
 * Under a concurrency limit it may be queued before a large body, before its claim, and before each
 * attempt.
 *
 * Several files work on this one struct. Each calls only those below it:
 *
 *   frontend.c    handles events from the client, the key and the timer
 *   calling.c     runs the attempts and the waits between them
 *   hedging.c     races a second attempt against a slow one
 *   judging.c     turns a reply or a failure into an outcome
 *   concluding.c  chooses the reply and the key's result when the call ends
 *   late_reply.c  keeps an attempt open after its call has ended
 *   sending.c     passes the reply to the client
 *   queueing.c    waits for a place under the concurrency limit
 *   exchange.c    creates, logs and frees the exchange */
#ifndef PROXY_EXCHANGE_H
#define PROXY_EXCHANGE_H

#include "exchange/service.h"
#include "keys/keyed.h"
#include "route/admission.h"
#include "server/client.h"
#include "upstream/attempt.h"

typedef enum exchange_state {
    EXCHANGE_READING,
    EXCHANGE_QUEUED,
    EXCHANGE_CLAIMING,
    EXCHANGE_ATTEMPTING,
    EXCHANGE_WAITING,
    EXCHANGE_SETTLING,
    EXCHANGE_SENDING,
    EXCHANGE_STREAMING,
    EXCHANGE_TUNNELLING,
    EXCHANGE_DONE
} exchange_state;

/* What the exchanges of one loop have in common. */
typedef struct frontend {
    service *service;
    live_settings *live; /* for new requests */
    server server;
    upstream *upstream;
    LIST_HEAD(, exchange) exchanges;
} frontend;

/* How much of a reply's body is still to come from the upstream. */
typedef enum reply_rest { REST_NONE, REST_COMING, REST_LOST } reply_rest;

/* What a queued request does when it gets its place. */
typedef enum queue_purpose { TO_READ_BODY, TO_CLAIM, TO_ATTEMPT } queue_purpose;

/* What a second attempt in flight needs. */
typedef struct hedge_state {
    attempt attempt;
    permit permit;
    const attempt *latest; /* the one of the two that began last */
} hedge_state;

typedef struct exchange {
    exchange_state state;
    problem abort_reason; /* why no further attempt may begin */
    frontend *frontend;
    LIST_ENTRY(exchange) link;
    live_settings *live;
    const live_route *route;
    const route *rules; /* the route's, or its cautious ones */
    timer timer;

    client *client; /* NULL once it is gone or has its reply */
    char client_host[INET6_ADDRSTRLEN];
    bool is_orphan;  /* it goes on without its client; see exchange_become_orphan */
    bool holds_slot; /* of --max-connections, in place of its client */
    request request;

    identity *identity; /* NULL without a key */
    /* NULL once the key needs no more store operations. */
    keyed *keyed;
    /* It is sent only after the body was read, so that the connection can stay open. */
    problem key_problem;
    key_state key_state;
    bool awaits_late_reply; /* late_reply.c has the attempt and the timer */
    bool invites_retry;     /* its key was freed, so the client should try again */

    permit permit;
    bool has_place;
    queue_purpose queued_for;
    again_ns queued_at;
    again_ns deadline; /* the policy's, counted from the request's arrival */

    bool has_call;
    bool awaits_retry; /* it is counted in the service's waiting_retries */
    again_call call;
    again_http_request http;
    attempt_plan plan;
    tried_endpoints tried;
    attempt *attempt; /* the current one: own_attempt, or the hedge's */
    attempt *other;   /* a second one in flight, or NULL */
    attempt own_attempt;
    hedge_state *hedge;                                     /* or NULL */
    int16_t failures[MOST_RECORDED_FAILURES], last_failure; /* a status or a failure_cause */
    uint16_t failure_count;
    bool has_head;         /* of the current attempt's reply */
    again_outcome outcome; /* what that head says */
    again_ns stream_at;    /* when that reply begins to stream if it is still open */

    /* The last whole reply, and then the one that the client gets. Its bytes go out in this order:
     * the body from `sent` on, the overflow, and then whatever is still coming. */
    reply reply;
    endpoint *endpoint; /* for the log, or NULL */
    uint64_t sent;
    backlog overflow;
    reply_rest rest;
    bool is_from_call; /* the reply is the call's result, not a replay or an early refusal */
    bool has_sent_head;
    bool is_recording; /* a keyed stream that is kept in the body for the store */

    bool is_recorded; /* in the metrics and the log */
    again_ns began, answered;
    int status; /* once it has an answer */
    problem problem;
} exchange;

/* Takes over the head. NULL if memory runs out. */
exchange *exchange_new(frontend *home, client *from, request *head, void (*on_timer)(timer *),
                       void (*on_place)(permit *, permit_decision));
/* Call it when there is no more to do for the client or at the upstream. If a key, a late reply or
 * a decision on its place is still pending, call it again after that. The exchange is then freed
 * from the loop. */
void exchange_finish(exchange *self);

/* Makes the current attempt's reply the exchange's. */
void exchange_take_reply(exchange *self);
/* Calls keyed_settle, with the reply made fit for a replay through any proxy. */
void exchange_settle_key(exchange *self, key_result result, reply *given, const char *cause);

/* An orphan is an exchange that goes on without its client. It is either a write that holds its
 * key, so that a repeat will find its reply, or an attempt that still occupies the upstream. So
 * that orphans cannot lock everyone else out, they may take half of --max-connections, and one
 * without a key is let in only up to a quarter. False if that limit is reached. */
bool exchange_become_orphan(exchange *self);
/* Counts an orphan against --max-connections, now that its client's connection no longer counts. */
void exchange_hold_slot(exchange *self);

static inline loop *exchange_loop(const exchange *self)
{
    return self->frontend->server.loop;
}

static inline memory_total *exchange_memory(const exchange *self)
{
    return &self->frontend->service->memory;
}

static inline again_ns exchange_deadline_from(const exchange *self, again_ns now)
{
    again_ns limit = self->rules->policy.deadline;
    return limit ? time_after(now, limit) : AGAIN_UNLIMITED;
}

/* When a stream that has lost its client is cut. */
static inline again_ns exchange_orphan_deadline(const exchange *self)
{
    again_ns timeout = self->rules->policy.timeout;
    return time_after(again_now(), timeout == AGAIN_UNLIMITED
                                       ? self->frontend->server.limits->idle_timeout
                                       : timeout);
}

#endif
