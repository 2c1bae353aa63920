/* A thread with a loop that serves clients. These functions are for the main thread. */
#ifndef PROXY_WORKER_H
#define PROXY_WORKER_H

#include "exchange/service_table.h"

typedef struct worker worker;

/* `ended` is posted to `main_loop` when the worker has drained. Dies on failure. */
worker *worker_start(service_table *first, loop *main_loop, task *ended);
loop *worker_loop(const worker *self);
/* Takes over the socket. The worker's own thread may call it too. */
void worker_give_client(worker *self, binding *through, int socket, const address *peer);
/* The first step of a reload, which changes nothing that is running. False if memory runs out. */
bool worker_prepare_reload(worker *self, const service_table *current, service_table *next);
/* New requests use `next`. Not after worker_drain. */
void worker_commit_reload(worker *self);
/* It does nothing if no reload is prepared. */
void worker_cancel_reload(worker *self);
/* So that the listener's clients close once they are idle. Not after worker_drain. */
void worker_note_closed_listener(worker *self);
/* Once, after the last client was given. If the next proxy cannot start until this one has ended,
 * the drain does not wait for streams that have no end. */
void worker_drain(worker *self, bool blocks_successor);
/* Once, after worker_drain: ends the requests that are still running. */
void worker_stop(worker *self);
/* After `ended`, and once the store thread can post to it no more. */
void worker_free(worker *self);

#endif
