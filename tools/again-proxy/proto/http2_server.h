/* Serves HTTP/2 on a client's connection, and makes a stream of each request. */
#ifndef PROXY_HTTP2_SERVER_H
#define PROXY_HTTP2_SERVER_H

#include "proto/server.h"

/* Takes over a connection on which the first line of HTTP/2's preface has come, and then `rest`.
 * Each stream's client is a copy of `model`. False if memory runs out. */
bool http2_server_take_over(client_connection *connection, const client *model, span rest);

#endif
