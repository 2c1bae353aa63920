/* Serves HTTP/1 on clients' connections, and makes a stream of each request. Every connection
 * begins here, and one that opens with HTTP/2's preface is handed on. */
#ifndef PROXY_HTTP1_SERVER_H
#define PROXY_HTTP1_SERVER_H

#include "proto/server.h"

/* Takes over the socket, which is closed if there is no memory for it. `tls` may be NULL. */
void server_accept(server *home, int socket, const address *peer, SSL_CTX *tls);

#endif
