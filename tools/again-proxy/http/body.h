/* A body that is kept whole: in memory while --max-memory allows, and otherwise in a spool file.
 * It may be handed to another thread. */
#ifndef PROXY_BODY_H
#define PROXY_BODY_H

#include "net/buffer.h"

enum { LARGEST_REQUEST_IN_MEMORY = 256 << 10, LARGEST_BUFFERED_REPLY = 1 << 20 };

/* Zeroed, it is empty. */
typedef struct body {
    buffer memory;
    memory_total *total; /* to which memory.room is charged, or NULL */
    bool is_on_disk;
    int file;
    uint64_t size;
} body;

/* False, with the body as it was, if there is no room in memory. */
bool body_add_in_memory(body *self, memory_total *total, span data);
/* Moves to the disk past `most_in_memory` bytes, or when memory is short. False, after a warning,
 * if the disk fails too; the body can then only be cleared. */
bool body_add(body *self, memory_total *total, span data, size_t most_in_memory);
/* Takes over a few bytes, such as an error's text, without counting them. */
body body_from_buffer(buffer *text);
/* Up to `size` bytes from `offset`, which is inside the body. If they are on the disk they are read
 * into `scratch`. An empty span means that the disk failed. */
span body_read(const body *self, uint64_t offset, size_t size, char *scratch);
void body_clear(body *self);

#endif
