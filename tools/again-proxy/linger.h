/* Closing a connection on which the client may still be sending. Closing at once would reset it,
 * and the client could lose the refusal that says why. */
#ifndef PROXY_LINGER_H
#define PROXY_LINGER_H

#include "problem.h"
#include "worker.h"

/* Takes the socket. `farewell`, if there is one, answers whatever the client sends. */
void linger(worker *owner, int socket, problem farewell);
void lingerers_sweep(worker *owner, again_ns now);

#endif
