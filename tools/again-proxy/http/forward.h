/* What changes when a message is passed on. Every head is written anew from its parts, so the next
 * hop never sees the framing that the last one chose. */
#ifndef PROXY_FORWARD_H
#define PROXY_FORWARD_H

#include "config/settings.h"
#include "http/chain.h"
#include "http/message.h"
#include "http/trace_context.h"

/* A request, and what the upstream is told about where it came from. */
typedef struct forwarded_request {
    const request *request;
    const char *client_host; /* may be empty */
    bool came_over_tls;
    const forwarding_rules *rules; /* NULL for a request that the proxy makes itself */
    chain_signals chain;
    const trace_context *trace; /* NULL while tracing is off */
} forwarded_request;

/* Drops what a client says of where the request came from, unless the client is trusted. */
void forward_drop_untrusted(fields *all, const char *client_host, const network_list *trusted);
/* Drops the hop-by-hop fields (RFC 9110, section 7.6.1). Each hop also writes its own length. */
void forward_prepare_request(request *asked);
/* Lowers the Max-Forwards of an OPTIONS or a TRACE. False if it is 0, so the proxy has to answer.
 */
bool forward_count_hop(request *asked);
/* Keeps the trailers that the head's Trailer field names. Trailers need chunks, which some servers
 * cannot read, so a stray one must not change the framing. */
void forward_keep_announced_trailers(fields *trailers, const fields *head);
/* Drops the hop-by-hop fields from an upstream's reply, and extends Via. */
void forward_prepare_reply(reply *answer);

/* Both leave the framing to the caller, and return false if memory has run out. A request's fields
 * begin with Host. `at` is the address that `to` led to, and `span_id` is the attempt's, or 0. */
bool forward_request_fields(const forwarded_request *from, const origin *to, const address *at,
                            uint64_t span_id, field_writer out);
bool forward_reply_fields(const reply *answer, field_writer out);

/* Lets the page that sent the request read the reply, if its origin is among `allowed`, which ends
 * with NULL. It is for replies that the upstream did not write, and so gave no such headers. */
void cors_allow(reply *to, const request *asked, const char *const *allowed);

#endif
