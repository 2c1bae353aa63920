/* Accepting connections, and dealing them to the workers in turn. */
#ifndef PROXY_LISTENER_H
#define PROXY_LISTENER_H

#include "worker.h"

typedef struct listener {
    uv_poll_t poll;
    uv_timer_t pause;
    int socket;
    worker *workers;
    unsigned turn;
} listener;

/* Returns a listening socket, or dies. */
int listen_on(const address *wanted, const char *flag);
/* Says where a socket listens, which for port 0 the operator cannot know. */
void announce(int socket, const char *what);

void listener_start(listener *self, uv_loop_t *loop, int socket, worker *workers);
void listener_stop(listener *self);

#endif
