/* Translates between HTTP/2's lists of fields and the proxy's messages. It uses no socket. */
#ifndef PROXY_HTTP2_HEAD_H
#define PROXY_HTTP2_HEAD_H

#include "proto/stream.h"

#include <nghttp2/nghttp2.h>

/* ---- Reading ---- */

/* A head or trailers, as far as they have come. Zeroed, it is empty. */
typedef struct http2_block {
    fields pseudo, regular;
    buffer cookies; /* the crumbs, joined */
    size_t size;    /* as RFC 9113 counts it */
    bool has_login;
    problem problem;
} http2_block;

void http2_block_add(http2_block *self, span name, span value, size_t limit);
void http2_block_clear(http2_block *self);

/* These take what they need out of the block, and *into must be empty. `has_ended` says that no
 * body follows. After a problem, *into has what could be read. */
problem http2_read_request(http2_block *from, bool has_ended, request *into);
problem http2_read_reply(http2_block *from, reply *into);
problem http2_read_trailers(http2_block *from, fields *into);

/* ---- Writing ---- */

/* The fields for one HEADERS frame. Set `text` to an empty scratch buffer, and zero the rest. */
typedef struct http2_list {
    buffer *text;
    buffer pairs;
} http2_list;

void http2_write_request(http2_list *out, const outgoing_head *head);
void http2_write_reply(http2_list *out, const reply *head, bool has_trailers);
void http2_write_trailers(http2_list *out, const fields *all);
/* Call it once. NULL if memory ran out. The result lasts until the list or its text changes. */
const nghttp2_nv *http2_list_finish(http2_list *self, size_t *count);
void http2_list_clear(http2_list *self);

#endif
