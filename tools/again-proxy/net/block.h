/* malloc and free for the small blocks that every request needs.
 *
 * A loop begins many requests in one round, and ends them in another. glibc's cache for a thread
 * holds only seven blocks of a size, and none above 1 KiB, so most of them would take its slow
 * path. A thread that runs a loop therefore keeps the blocks that it frees, and uses them again. */
#ifndef PROXY_BLOCK_H
#define PROXY_BLOCK_H

#include <stddef.h>

/* The most bytes of freed blocks that a thread keeps. */
enum { BLOCK_CACHE_SIZE = 512 << 10 };

/* Like malloc and realloc. The size must not be 0. */
void *block_new(size_t size);
void *block_resize(void *block, size_t size);
/* `size` is the one that was last asked for. Any thread may free a block, and it may be NULL. */
void block_free(void *block, size_t size);

/* The calling thread keeps freed blocks only between these two calls. */
void block_cache_open(void);
void block_cache_close(void);

#endif
