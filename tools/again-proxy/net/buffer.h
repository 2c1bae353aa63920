/* Bytes in memory: a view of them, a growing array, a queue, and the total that --max-memory
 * limits. */
#ifndef PROXY_BUFFER_H
#define PROXY_BUFFER_H

#include "net/block.h"
#include "say.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A view of bytes that something else owns. */
typedef struct span {
    const char *data;
    size_t size;
} span;

static inline span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

/* Zeroed, it is empty. When memory runs out, it keeps what it has, ignores further additions and
 * sets `has_failed`. So a writer needs to check only once, at the end. */
typedef struct buffer {
    char *data;
    size_t size, room;
    bool has_failed;
} buffer;

/* Sets the capacity to exactly `room`, which must be at least the size. A failure does not set
 * `has_failed`. */
bool buffer_resize(buffer *self, size_t room);
/* Only for buffer_reserve. */
bool buffer_grow(buffer *self, size_t size);
void buffer_add_number(buffer *self, uint64_t number);
PRINTF_LIKE(2) void buffer_printf(buffer *self, const char *format, ...);

/* Frees it, and leaves it empty. */
static inline void buffer_clear(buffer *self)
{
    if (self->data)
        block_free(self->data, self->room);
    *self = (buffer){0};
}

/* Makes room for `size` more bytes. False if the buffer has failed, now or before. */
static inline bool buffer_reserve(buffer *self, size_t size)
{
    return !self->has_failed && (size <= self->room - self->size || buffer_grow(self, size));
}

static inline void buffer_add(buffer *self, const void *data, size_t size)
{
    if (size > 0 && buffer_reserve(self, size)) {
        memcpy(self->data + self->size, data, size);
        self->size += size;
    }
}

static inline void buffer_add_text(buffer *self, const char *text)
{
    buffer_add(self, text, strlen(text));
}

static inline span buffer_span(const buffer *self)
{
    return (span){self->data, self->size};
}

/* Takes `size` bytes off the front of *text. */
static inline span span_take(span *text, size_t size)
{
    span front = {text->data, size};
    if (size > 0)
        *text = (span){text->data + size, text->size - size};
    return front;
}

/* --max-memory: one total for what all threads hold.
 *
 * Whole bodies and waiting duplicates may take three quarters of it. Past that a body goes to a
 * temporary file, or is streamed. The rest is for bytes in transit, which were read but which a
 * slow peer has not taken yet. As the total fills, reads and writes get smaller, so that each
 * connection holds fewer such bytes. */
typedef struct memory_total {
    _Atomic int64_t limit;
    _Atomic int64_t used;
    _Atomic int64_t promised;   /* bytes that HTTP/2's larger windows let peers send at any time */
    struct memory_total *whole; /* if this is one service's share, it counts there too */
} memory_total;

enum { LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

/* For bytes that have to be kept whatever the total. */
static inline void memory_charge(memory_total *total, size_t size)
{
    atomic_fetch_add_explicit(&total->used, (int64_t)size, memory_order_relaxed);
    if (total->whole)
        atomic_fetch_add_explicit(&total->whole->used, (int64_t)size, memory_order_relaxed);
}

static inline void memory_release(memory_total *total, size_t size)
{
    atomic_fetch_sub_explicit(&total->used, (int64_t)size, memory_order_relaxed);
    if (total->whole)
        atomic_fetch_sub_explicit(&total->whole->used, (int64_t)size, memory_order_relaxed);
}

static inline int64_t memory_most_kept(const memory_total *total)
{
    return total->limit / 4 * 3;
}

/* Whether a duplicate, which has been charged already, may wait. */
static inline bool memory_has_room(const memory_total *total)
{
    return total->used <= memory_most_kept(total);
}

/* For a body. False, with nothing charged, if there is no room. */
static inline bool memory_take(memory_total *total, size_t size)
{
    int64_t before = atomic_fetch_add_explicit(&total->used, (int64_t)size, memory_order_relaxed);
    if (total->whole)
        memory_charge(total->whole, size);
    if (before + (int64_t)size <= memory_most_kept(total) &&
        (!total->whole || memory_has_room(total->whole)))
        return true;
    memory_release(total, size);
    return false;
}

/* How much to read or write at once. */
static inline size_t memory_piece_size(const memory_total *total)
{
    int64_t share = (total->limit - atomic_load_explicit(&total->used, memory_order_relaxed)) / 512;
    return share > LARGEST_PIECE    ? LARGEST_PIECE
           : share < SMALLEST_PIECE ? SMALLEST_PIECE
                                    : (size_t)share;
}

/* A queue of bytes that were read but cannot be used or written yet. They count against
 * --max-memory. Zeroed, it is empty, and it holds no memory while it is empty. */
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
static inline bool backlog_add_all(backlog *self, memory_total *total, const span *parts,
                                   size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].size;
    if (size == 0)
        return true;
    if (self->bytes.has_failed || (size > self->bytes.room - self->bytes.size &&
                                   !buffer_resize(&self->bytes, self->bytes.size + size)))
        return false;
    for (size_t i = 0; i < count; i++)
        buffer_add(&self->bytes, parts[i].data, parts[i].size);
    memory_charge(total, size);
    return true;
}

static inline bool backlog_add(backlog *self, memory_total *total, span data)
{
    return backlog_add_all(self, total, &data, 1);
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
