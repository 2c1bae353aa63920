#include "net/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

enum { FIRST_ROOM = 512 };

bool buffer_resize(buffer *self, size_t room)
{
    assert(room >= self->size && room > 0);
    char *data = block_resize(self->data, room);
    if (!data)
        return false;
    self->data = data;
    self->room = room;
    return true;
}

bool buffer_grow(buffer *self, size_t size)
{
    size_t room = self->room ? 2 * self->room : FIRST_ROOM;
    self->has_failed = !buffer_resize(self, room > self->size + size ? room : self->size + size);
    return !self->has_failed;
}

/* This avoids printf, which is slow, because every request writes a few numbers. */
void buffer_add_number(buffer *self, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    buffer_add(self, first, (size_t)(digits + sizeof digits - first));
}

void buffer_printf(buffer *self, const char *format, ...)
{
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, arguments);
    if (size > 0 && buffer_reserve(self, (size_t)size + 1))
        self->size += (size_t)vsnprintf(self->data + self->size, (size_t)size + 1, format, again);
    va_end(again);
    va_end(arguments);
}
