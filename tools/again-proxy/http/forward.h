/* What changes when a message is passed on. Every head is written anew from its parts, so the next
 * hop never sees the framing that the last one chose. */
#ifndef PROXY_FORWARD_H
#define PROXY_FORWARD_H

#include "config/settings.h"
#include "http/reply.h"

/* A request, and what the upstream is told about where it came from. */
typedef struct forwarded_request {
    const request *request;
    const char *client_host; /* may be empty */
    bool came_over_tls;
    const forwarding_rules *rules; /* NULL for a request that the proxy makes itself */
} forwarded_request;

/* Drops what a client says of where the request came from, unless the client is trusted. */
void forward_drop_untrusted(fields *all, const char *client_host, const network_list *trusted);
/* RFC 9110, section 7.6.1. Each hop also writes its own length. */
void forward_drop_hop_by_hop(fields *all);
/* Drops those from an upstream's reply, and extends Via. */
void forward_prepare_reply(reply *answer);

/* The request must have lost its hop-by-hop fields. `at` is the address that `to` led to. */
void forward_write_request_head(const forwarded_request *from, const origin *to, const address *at,
                                buffer *out);
/* The status line and the fields, with Date if it is missing. The caller adds the framing. */
void forward_write_reply_head(const reply *answer, buffer *out);
void forward_write_length(uint64_t length, buffer *out);

#endif
