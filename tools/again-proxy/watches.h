/* Watching libcurl's sockets. It lets go of a connection after each request, and following suit
 * with a libuv handle took five system calls each time. Here a socket stays in an epoll set until
 * it is closed or speaks unasked, which takes one. */
#ifndef PROXY_WATCHES_H
#define PROXY_WATCHES_H

#include "loop.h"

typedef struct watches watches;
/* `events` are CURL_CSELECT_ flags. */
typedef void socket_ready(void *owner, int socket, int events);

watches *watches_open(uv_loop_t *loop, socket_ready *on_ready, void *owner);
/* `what` is a CURL_POLL_ value. */
void watches_change(watches *self, int socket, int what);
void watches_close(watches *self);

#endif
