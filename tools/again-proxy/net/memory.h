/* --max-memory: one total for the bodies that all threads hold.
 *
 * Whole bodies may take three quarters of it. Past that they go to a temporary file, or are
 * streamed. The rest is for bytes in transit, which were read but which a slow peer has not taken
 * yet. As the total fills, reads and writes get smaller, so that each connection holds fewer such
 * bytes. */
#ifndef PROXY_MEMORY_H
#define PROXY_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

typedef struct memory_total {
    _Atomic int64_t limit;
    _Atomic int64_t used;
} memory_total;

/* For bytes that have to be kept whatever the total. */
static inline void memory_charge(memory_total *total, size_t size)
{
    atomic_fetch_add_explicit(&total->used, (int64_t)size, memory_order_relaxed);
}

static inline void memory_release(memory_total *total, size_t size)
{
    atomic_fetch_sub_explicit(&total->used, (int64_t)size, memory_order_relaxed);
}

/* For a body. False, with nothing charged, if there is no room. */
static inline bool memory_take(memory_total *total, size_t size)
{
    int64_t before = atomic_fetch_add_explicit(&total->used, (int64_t)size, memory_order_relaxed);
    if (before + (int64_t)size <= total->limit / 4 * 3)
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

#endif
