/* A queue of bytes that were read but cannot be used or written yet. They count against
 * --max-memory. */
#ifndef PROXY_BACKLOG_H
#define PROXY_BACKLOG_H

#include "net/buffer.h"
#include "net/memory.h"

/* Zeroed, it is empty. It holds no memory while it is empty. */
typedef struct backlog {
    buffer bytes;
    size_t taken;
} backlog;

static inline bool backlog_is_empty(const backlog *self)
{
    return self->bytes.size == 0;
}

static inline span backlog_span(const backlog *self)
{
    span rest = buffer_span(&self->bytes);
    span_take(&rest, self->taken);
    return rest;
}

/* False if memory ran out. */
static inline bool backlog_add(backlog *self, memory_total *total, span data)
{
    if (data.size == 0)
        return true;
    if (!buffer_resize(&self->bytes, self->bytes.size + data.size))
        return false;
    buffer_add(&self->bytes, data.data, data.size);
    memory_charge(total, data.size);
    return true;
}

static inline void backlog_clear(backlog *self, memory_total *total)
{
    if (backlog_is_empty(self))
        return;
    memory_release(total, self->bytes.size);
    buffer_clear(&self->bytes);
    self->taken = 0;
}

static inline void backlog_take(backlog *self, memory_total *total, size_t size)
{
    self->taken += size;
    if (self->taken == self->bytes.size)
        backlog_clear(self, total);
}

#endif
