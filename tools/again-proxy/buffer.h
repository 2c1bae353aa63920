/* Bytes that grow. */
#ifndef PROXY_BUFFER_H
#define PROXY_BUFFER_H

#include <stddef.h>

/* Zeroed, it is empty. Once it has bytes, a NUL follows them. */
typedef struct buffer {
    char *data;
    size_t size, room;
} buffer;

void buffer_add(buffer *to, const void *data, size_t size);
void buffer_add_text(buffer *to, const char *text);
const char *buffer_text(const buffer *bytes);
void buffer_clear(buffer *bytes);

#endif
