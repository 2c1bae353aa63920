/* Writes messages in HTTP/1.1. */
#ifndef PROXY_HTTP1_WRITER_H
#define PROXY_HTTP1_WRITER_H

#include "proto/stream.h"

/* Whether the body has to go to the upstream without a length. */
bool http1_needs_chunks(const request *asked);
void http1_write_request_head(const outgoing_head *head, buffer *out);
/* The status line and the fields. The caller adds the framing and the empty line. */
void http1_write_reply_head(const reply *answer, buffer *out);
void http1_write_length(uint64_t length, buffer *out);

/* Sends `before`, which may have a head, and then the part's data and its end. If memory runs out
 * it fails the socket. */
void http1_send(net_socket *to, buffer *before, const stream_part *part, bool is_chunked);

#endif
