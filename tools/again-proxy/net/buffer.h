/* A growing array of bytes. When memory runs out, a buffer keeps what it has, ignores further
 * additions and sets `has_failed`. So a writer needs to check only once, at the end. */
#ifndef PROXY_BUFFER_H
#define PROXY_BUFFER_H

#include "say.h"

#include <string.h>

/* A view of bytes that something else owns. */
typedef struct span {
    const char *data;
    size_t size;
} span;

/* Zeroed, it is empty. */
typedef struct buffer {
    char *data;
    size_t size, room;
    bool has_failed;
} buffer;

/* Sets the capacity to exactly `room`, which must be at least the size. A failure does not set
 * `has_failed`. */
bool buffer_resize(buffer *self, size_t room);
/* Makes room for `size` more bytes. False if the buffer has failed, now or before. */
bool buffer_reserve(buffer *self, size_t size);
void buffer_add_number(buffer *self, uint64_t number);
PRINTF_LIKE(2) void buffer_printf(buffer *self, const char *format, ...);
/* Frees it, and leaves it empty. */
void buffer_clear(buffer *self);

static inline void buffer_add(buffer *self, const void *data, size_t size)
{
    if (size > 0 &&
        ((size <= self->room - self->size && !self->has_failed) || buffer_reserve(self, size))) {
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

#endif
