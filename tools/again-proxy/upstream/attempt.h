/* One attempt: it gets a connection, writes the request once, and reads the reply. */
#ifndef PROXY_ATTEMPT_H
#define PROXY_ATTEMPT_H

#include "upstream/upstream.h"

#include <again/http.h>

typedef struct attempt attempt;

typedef struct attempt_events {
    /* A 1xx reply for the client. It may be NULL. */
    void (*interim)(void *owner, reply *head);
    /* The first call comes with the head, which is in `reply`, and may have no data. After a 101
     * the data is the tunnel's. With `is_last` the attempt has ended. */
    void (*received)(void *owner, attempt *from, const stream_part *part);
    /* The attempt has ended; see `failure`. */
    void (*failed)(void *owner, attempt *from);
    /* A tunnel, or a body that is still arriving, may have room for more. */
    void (*writable)(void *owner);
} attempt_events;

typedef enum attempt_state {
    ATTEMPT_OVER,
    ATTEMPT_LOOKING_UP,
    ATTEMPT_CONNECTING,
    ATTEMPT_IN_FLIGHT,
    ATTEMPT_TUNNELLING,
    ATTEMPT_FAILING /* `failed` is about to be reported */
} attempt_state;

typedef enum connection_step { STEP_CONNECT, STEP_LOOKUP, STEP_TLS } connection_step;

typedef struct attempt_failure {
    again_http_failure kind;
    connection_step step; /* that failed, if nothing was sent */
    bool is_head_too_large;
    bool is_callers_timeout; /* it was the caller's deadline that ran out */
    bool is_local;           /* the proxy lacked a resource, so the endpoint is not at fault */
    char cause[96];          /* for people */
} attempt_failure;

/* What stays the same for all attempts of a request. */
typedef struct attempt_plan {
    loop *loop;
    upstream *upstream;
    tried_endpoints *tried;
    endpoint *only_endpoint; /* for a probe, which the balancer does not hear of; or NULL */
    forwarded_request request;
    protocol_choice protocol;
    size_t head_limit;
    const attempt_events *events;
    void *owner;
    /* NULL unless the client needs a connection of its own. It returns NULL once the client has
     * gone. */
    affinity *(*find_affinity)(void *owner);
} attempt_plan;

/* Embed it. Zeroed, it is not running. Do not move or free it until the loop's round has ended. */
struct attempt {
    /* The owner may read these until the next start, and may take over the reply. */
    again_http_stage stage;
    reply reply;
    /* An owner that ends the attempt early first sets `kind`, to say why. */
    attempt_failure failure;
    endpoint *endpoint; /* the last that it chose, or NULL */
    uint64_t span_id;   /* for its traceparent, or 0. The owner sets it before the start */

    const attempt_plan *plan;
    attempt_state state;
    task step;
    lookup_waiter waiter;
    connection *connection;
    http_stream *stream; /* on that connection, or NULL */
    endpoint_search search;
    size_t endpoints_failed;
    unsigned refusals;
    bool is_reused;
    bool needs_report; /* the balancer has not heard the result yet */
    int status;        /* of the reply, or what its gRPC status means in HTTP */
    uint64_t body_sent;
    bool is_counted_as_tunnel;
    bool has_sent_head, has_sent_all;
};

void attempt_start(attempt *self, const attempt_plan *plan, again_ns now);
/* Ends it, whether it has succeeded or not. No event follows. It does nothing if it is already
 * over. */
void attempt_close(attempt *self);
/* Closes it, and frees what it kept for its owner. */
void attempt_clear(attempt *self);
/* Call it when the reply begins to stream. A stream may never end, so the balancer gets its report
 * now, and stops counting the attempt as load, unless it is a tunnel. */
void attempt_begin_stream(attempt *self);
/* Whether it is open, and the whole request has been handed to its connection. */
bool attempt_awaits_reply(const attempt *self);
/* Whether its caller ended it, by leaving or by a deadline. Anyone can do that at any time, so it
 * must not count against the upstream as a timeout does. */
static inline bool attempt_was_given_up(const attempt *self)
{
    return self->failure.kind == AGAIN_HTTP_CANCELLED || self->failure.is_callers_timeout;
}
/* Stops or resumes reading. */
void attempt_pause(attempt *self, bool is_paused);

/* Sends what has been added to a body that is still arriving. */
void attempt_send_body(attempt *self);
/* If all of the body so far has been sent, it moves its cursor back to 0 and returns true. The
 * owner must then empty the body. */
bool attempt_forget_body(attempt *self);
/* Whether the upstream has been given all that the client has sent so far, and needs more. */
bool attempt_awaits_client(const attempt *self);

/* For a tunnel. */
void attempt_send(attempt *self, const stream_part *part);
bool attempt_is_full(const attempt *self);

#endif
