/* Passes a reply to its client: a whole one, a stream, or a tunnel in both directions. */
#ifndef PROXY_RELAY_H
#define PROXY_RELAY_H

#include "keys/life_cycle.h"
#include "proto/stream.h"

typedef struct relay relay;

/* These may come from inside the functions below. */
typedef struct relay_events {
    /* A stream that was being recorded has ended or grown too long. The relay holds back the rest
     * until relay_start. */
    void (*recorded)(void *owner, key_result result);
    /* The plan's `stall` has passed since relay_note_activity, and no stream has begun. */
    void (*stalled)(void *owner);
    /* The client has its reply or is gone, and no more comes from the upstream. */
    void (*ended)(void *owner);
} relay_events;

/* The plan must last as long as the relay. */
typedef struct relay_plan {
    loop *loop;
    const forwarded_request *request;
    const origin_list *upstreams;
    again_ns patience;     /* how long a stream may go on once one of its ends has left */
    again_ns idle_timeout; /* how long a tunnel's upstream may refuse to read */
    again_ns stall;        /* how long a stream may be silent in both directions */
    bool outlives_client;  /* a stream is read to its end even without its client */
    const relay_events *events;
    void *owner;
} relay_plan;

/* NULL if memory runs out. */
relay *relay_new(const relay_plan *plan, client *to);
/* From the loop, after `ended`. It accepts NULL. */
void relay_free(relay *self);

/* Takes over the reply, and `rest` if more of it is to come. It ends any stream that it had. If it
 * had begun to send that, it cuts the client off, drops the reply and returns false. */
bool relay_load(relay *self, reply *given, http_stream *rest);
/* Keeps the stream's bytes in the reply, until `recorded`. */
void relay_record(relay *self);
/* Begins to send, or goes on after `recorded`. */
void relay_start(relay *self);
/* Sends a 1xx reply, unless the client is slow to read. */
void relay_send_interim(relay *self, reply *head);

/* The owner passes on these events of the client's stream. */
void relay_client_sent(relay *self, const stream_part *part);
void relay_client_closed(relay *self);
/* Call it when a request's body has moved on. */
void relay_note_activity(relay *self);
/* Call it when the client has room for more, and after relay_client_closed. */
void relay_continue(relay *self);
/* Cuts off a client whose reply has begun. */
void relay_abandon_client(relay *self);
/* Gives an open stream only the plan's patience more. */
void relay_limit_stream(relay *self);

/* NULL once it is gone or has its reply. */
client *relay_client(const relay *self);
reply *relay_reply(relay *self);
/* What the client of a gRPC call was told, or NO_GRPC_STATUS. */
int relay_grpc_status(const relay *self);
/* Whether the stream was cut for its silence. */
bool relay_has_stalled(const relay *self);
/* Whether more is to come from the upstream. */
bool relay_is_open(const relay *self);

#endif
