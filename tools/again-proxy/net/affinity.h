/* Ties an upstream connection to one client's connection. NTLM and Negotiate log in a connection
 * and not a request (RFC 4559, section 6). So every step of the login has to take the same upstream
 * connection, and no other client may ever use it. */
#ifndef PROXY_AFFINITY_H
#define PROXY_AFFINITY_H

#include "net/socket.h"

/* It is part of the client. Zeroed, it keeps no connection. */
typedef struct affinity {
    net_socket *kept;                /* the upstream connection, while it is idle; or NULL */
    void (*close)(net_socket *kept); /* which also sets `kept` to NULL */
    uint64_t login[2]; /* random, and stands for the login in a key's credentials; 0 until needed */
} affinity;

static inline void affinity_clear(affinity *self)
{
    if (self->kept)
        self->close(self->kept);
}

#endif
