#include "buffer.h"

#include "say.h"

#include <stdlib.h>
#include <string.h>

enum { SPARE_ROOM = 512 };

void buffer_add(buffer *to, const void *data, size_t size)
{
    if (size == 0)
        return;
    if (to->size + size >= to->room) {
        to->room = to->size + to->size / 2 + size + SPARE_ROOM;
        to->data = allocated(realloc(to->data, to->room));
    }
    memcpy(to->data + to->size, data, size);
    to->size += size;
    to->data[to->size] = '\0';
}

void buffer_add_text(buffer *to, const char *text)
{
    buffer_add(to, text, strlen(text));
}

const char *buffer_text(const buffer *bytes)
{
    return bytes->data ? bytes->data : "";
}

void buffer_clear(buffer *bytes)
{
    free(bytes->data);
    *bytes = (buffer){0};
}
