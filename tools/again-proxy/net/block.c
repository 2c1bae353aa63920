/* Small sizes are rounded up to a multiple of STEP, and each multiple has a list of spare blocks.
 * A full cache is emptied, so that sizes which are no longer in use cannot keep others out. */
#include "net/block.h"

#include <assert.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>

/* AddressSanitizer has to see each block's true size and its end of life. */
#ifdef CHECKS_ADDRESSES
enum { IS_CHECKED = true };
#else
enum { IS_CHECKED = false };
#endif

enum { STEP = 64, LARGEST_CACHED = 4 << 10, LIST_COUNT = LARGEST_CACHED / STEP + 1 };

typedef struct spare {
    struct spare *next;
} spare;

static _Thread_local struct {
    bool is_open;
    size_t size;
    spare *lists[LIST_COUNT];
} cache;

static bool is_cacheable(size_t size)
{
    return !IS_CHECKED && size <= LARGEST_CACHED;
}

static size_t rounded(size_t size)
{
    return is_cacheable(size) ? (size + STEP - 1) / STEP * STEP : size;
}

static void empty_cache(void)
{
    for (spare **list = cache.lists; list < cache.lists + LIST_COUNT; list++) {
        for (spare *one; (one = *list);) {
            *list = one->next;
            free(one);
        }
    }
    cache.size = 0;
}

void *block_new(size_t size)
{
    size = rounded(size);
    spare *one = is_cacheable(size) ? cache.lists[size / STEP] : NULL;
    if (!one)
        return malloc(size);
    cache.lists[size / STEP] = one->next;
    cache.size -= size;
    __builtin_prefetch(one->next); /* the kernel's work has pushed it out of the CPU's cache */
    return one;
}

void *block_resize(void *block, size_t size)
{
    return block ? realloc(block, rounded(size)) : block_new(size);
}

void block_free(void *block, size_t size)
{
    if (!block)
        return;
    assert(!IS_CHECKED || malloc_usable_size(block) == size);
    if (!cache.is_open || !is_cacheable(size)) {
        free(block);
        return;
    }
    size = rounded(size);
    if (cache.size + size > BLOCK_CACHE_SIZE)
        empty_cache();
    spare *one = block;
    one->next = cache.lists[size / STEP];
    cache.lists[size / STEP] = one;
    cache.size += size;
}

void block_cache_open(void)
{
    cache.is_open = true;
}

void block_cache_close(void)
{
    cache.is_open = false;
    empty_cache();
}
