/* An exchange is one request on its way through the proxy. It lasts until its client has the reply,
 * its call to the upstream has ended, and its key is settled. */
#ifndef PROXY_EXCHANGE_H
#define PROXY_EXCHANGE_H

#include "exchange/service.h"
#include "proto/http1_server.h"
#include "upstream/upstream.h"

/* An exchange goes through these in order. Those about a key are skipped without one. Any state
 * before an answer can go straight to relaying an error or a stored reply. */
typedef enum exchange_state {
    EXCHANGE_READING,
    EXCHANGE_CLAIMING, /* it takes its key in the store */
    EXCHANGE_CALLING,
    EXCHANGE_SETTLING, /* the store records how it ended; for a stream, in the midst of relaying */
    EXCHANGE_RELAYING,
    EXCHANGE_DONE
} exchange_state;

/* The exchanges of one service on one loop, and what they have in common. */
typedef struct exchanges {
    service *service;
    live_settings *live; /* for new requests */
    loop *loop;
    bool is_stopping;
    upstream *upstream;
    LIST_HEAD(, exchange) all;
} exchanges;

/* It holds the service, and does not use the loop yet. False if memory runs out. Configure it
 * before its first request. */
bool exchanges_open(exchanges *self, service *running, loop *on);
/* Takes over one hold on the configuration. Running requests keep the one that they have. */
void exchanges_configure(exchanges *self, live_settings *next);
/* Makes an exchange of a request. Its `arg` is the exchanges. */
request_handler exchanges_begin;
/* For a request that has no service, or no memory for an exchange. It clears the head. `log` may be
 * NULL. */
void refuse_without_exchange(client *from, request *head, problem kind, metrics *counts,
                             access_log *log);
/* Ends every request that is still running, and refuses those that follow. */
void exchanges_stop(exchanges *self);
/* Ends the tunnels and the event streams that were asked for with GET. Their clients reconnect. */
void exchanges_end_endless_streams(exchanges *self);
void exchanges_give_up_late_replies(exchanges *self);
/* EXCHANGE_DONE if there is none. */
exchange_state exchanges_newest_state(const exchanges *self);
/* Whether no exchange is left. */
bool exchanges_are_idle(const exchanges *self);
/* Once they are idle. */
void exchanges_close(exchanges *self);

#endif
