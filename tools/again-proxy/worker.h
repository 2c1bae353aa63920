/* One event loop, with its own clients and its own connections to the upstream. */
#ifndef PROXY_WORKER_H
#define PROXY_WORKER_H

#include "mailbox.h"
#include "options.h"

#include <microhttpd.h>

/* Draining takes no new requests. Stopping ends those that still run. */
typedef enum stage { SERVING, DRAINING, STOPPING } stage;

typedef struct stage_order {
    letter letter;
    struct worker *worker;
    stage stage;
} stage_order;

typedef struct worker {
    uv_loop_t loop;
    uv_thread_t thread;
    mailbox mailbox;
    stage stage;

    struct MHD_Daemon *server;
    bool server_has_work;
    uv_poll_t server_events;
    uv_prepare_t before_sleep;
    uv_idle_t stay_awake;
    uv_timer_t sweep;

    struct upstream *upstream;
    LIST_HEAD(clients, client) clients;
    LIST_HEAD(exchanges, exchange) exchanges;
    LIST_HEAD(lingerers, lingerer) lingerers;
    LIST_HEAD(idle_calls, call) idle_calls;

    mailbox *owner;
    stage_order orders[STOPPING + 1];
    letter ended;
} worker;

/* These are for the main thread. `on_end` runs on the owner's loop once the worker has drained. */
void worker_start(worker *self, mailbox *owner, void (*on_end)(letter *));
void worker_give_client(worker *self, int socket, const address *peer);
void worker_enter_stage(worker *self, stage next);
void worker_join(worker *self);

#endif
