/* One request's call to the upstream: its permits, its attempts and the waits between them, until
 * there is a whole reply or an open stream. */
#ifndef PROXY_CALL_H
#define PROXY_CALL_H

#include "exchange/service.h"
#include "keys/life_cycle.h"
#include "observe/history.h"
#include "proto/stream.h"
#include "route/work.h"
#include "upstream/upstream.h"

typedef struct call call;

typedef struct call_result {
    reply *reply;      /* the owner takes it over. It may be the proxy's own error */
    http_stream *rest; /* NULL if the reply is whole. Otherwise the owner attaches to it */
    key_result effect; /* only for a keyed request */
} call_result;

/* `answered` and `answered_late` may come from inside the functions below. */
typedef struct call_events {
    /* The wait that call_queue began is over. */
    void (*admitted)(void *owner, bool has_permit);
    void (*interim)(void *owner, reply *head);
    /* More of a body that is still arriving has been sent. */
    void (*sent_body)(void *owner);
    void (*answered)(void *owner, call_result result);
    /* An attempt that stayed open after `answered` has ended. */
    void (*answered_late)(void *owner, key_result effect, reply *late);
    /* After call_close. The call has been freed. */
    void (*closed)(void *owner);

    /* The client, or NULL if it has gone. */
    client *(*find_client)(void *owner);
    /* Whether an attempt may stay open although nobody waits for it. */
    bool (*may_stay_open)(void *owner);
} call_events;

/* The plan must last as long as the call. */
typedef struct call_plan {
    loop *loop;
    service *service;
    upstream *upstream;
    const live_route *route;
    const route *rules; /* the route's, or its cautious ones */
    const client_limits *limits;
    forwarded_request request;
    history *history;  /* it gets the attempts and the waits */
    again_ns deadline; /* the caller's, or the policy's counted from the request's arrival */
    again_ns patience; /* for an attempt that has neither a client nor a timeout */
    bool is_keyed;     /* it holds its key in the store while it runs */
    bool needs_affinity;
    const call_events *events;
    void *owner;
} call_plan;

/* NULL if memory runs out. */
call *call_new(const call_plan *plan);
/* Once it has been answered or was never begun, and no late reply is awaited. */
void call_close(call *self);

/* Once the request's head has been checked, and before it needs a permit. */
void call_describe_work(call *self, work_source from);
/* Before call_begin, these ask for its first permit. Both return true if it need not wait. If
 * call_queue does not, `admitted` follows. */
bool call_take_free_permit(call *self);
bool call_queue(call *self);
/* Gives back the permit, or leaves the queue. */
void call_release_permit(call *self);
/* What to answer if it was given no permit. */
problem call_refusal(const call *self);

void call_begin(call *self);
/* Call it when more of a body has come that was still arriving at call_begin. */
void call_send_more(call *self);
/* True if all of the body so far has been sent. The owner must then empty it. */
bool call_forget_body(call *self);
/* Tells the concurrency guard that the client has left. True if the call has not started on
 * anything that would be worth finishing. */
bool call_note_client_left(call *self);
/* Ends whatever it is doing, and allows no further attempt. If it has begun and has no answer yet,
 * the answer is `reason`. */
void call_abort(call *self, problem reason);

bool call_awaits_late_reply(const call *self);
void call_give_up_late_reply(call *self);

/* NULL before call_begin. */
const again_status *call_status(const call *self);
/* Fills in what the log says about the attempts. */
void call_describe(const call *self, request_record *record);

#endif
