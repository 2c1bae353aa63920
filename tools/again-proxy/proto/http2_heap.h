/* Counts what nghttp2 allocates for one connection, such as the frames that wait for a peer which
 * does not read, and charges it to --max-memory. */
#ifndef PROXY_HTTP2_HEAP_H
#define PROXY_HTTP2_HEAP_H

#include "net/buffer.h"

#include <nghttp2/nghttp2.h>

/* Zeroed, it is empty. */
typedef struct http2_heap {
    size_t size, charged;
} http2_heap;

/* The heap must not move while the allocator is in use. */
nghttp2_mem http2_heap_allocator(http2_heap *self);
/* Brings the charge up to date. What a usual connection needs is free. */
void http2_heap_charge(http2_heap *self, memory_total *total, size_t streams);

/* Whether it takes more than is usual while the total is used up. */
static inline bool http2_heap_is_over(const http2_heap *self, const memory_total *total)
{
    return self->charged > 0 && total->used > total->limit;
}

#endif
