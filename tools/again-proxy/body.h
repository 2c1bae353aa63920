/* A request's body, kept whole so that each attempt can send it. */
#ifndef PROXY_BODY_H
#define PROXY_BODY_H

#include "buffer.h"
#include "problem.h"

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is empty. */
typedef struct body {
    buffer memory;
    bool is_on_disk;
    int file;
    uint64_t size;
} body;

problem body_add(body *kept, const char *data, size_t size);
/* Like pread, for a body that is on the disk. */
int64_t body_read(const body *kept, void *into, size_t size, uint64_t offset);
void body_clear(body *kept);

#endif
