/* A client's request: checking its head, and wording it for the upstream. */
#ifndef PROXY_REQUEST_H
#define PROXY_REQUEST_H

#include "body.h"
#include "identity.h"

#include <curl/curl.h>
#include <microhttpd.h>

/* Zeroed, it is empty. It outlives the client's connection. */
typedef struct request {
    char *method, *target;
    size_t target_size; /* as it was sent */
    bool is_http_1_0;
    bool has_body; /* perhaps an empty one */
    size_t room_for_reply_head;
    buffer lines;
    struct curl_slist *headers; /* for the upstream; they point into `lines` */
    body body;
    identity identity;
    problem key_problem; /* told after the body, so that the connection can stay open */
} request;

problem request_set_target(request *into, const char *target);
/* After a problem, nothing more on this connection can be trusted. */
problem request_read_head(request *into, struct MHD_Connection *connection, const char *method,
                          const char *version, const char *client_host);
problem request_add_body(request *into, const char *data, size_t size);
bool request_is(const request *asked, const char *method);
void request_clear(request *done);

#endif
