#include "proto/http2_heap.h"

/* A stream also has the proxy's own record of it. */
enum { USUAL_CONNECTION = 96 << 10, COST_OF_STREAM = 1 << 10 };

/* nghttp2 makes several small allocations for each stream, so they come from the cache of blocks. A
 * block needs its size to be freed, and that is kept in front of it. */
typedef union sized_block {
    size_t size;
    max_align_t alignment;
} sized_block;

static void *resize(void *data, size_t size, void *heap)
{
    sized_block *old = data ? (sized_block *)data - 1 : NULL;
    size_t old_size = old ? old->size : 0;
    sized_block *made = block_resize(old, sizeof *made + size);
    if (!made)
        return NULL;
    made->size = sizeof *made + size;
    ((http2_heap *)heap)->size += made->size - old_size;
    return made + 1;
}

static void *allocate(size_t size, void *heap)
{
    return resize(NULL, size, heap);
}

static void *allocate_zeroed(size_t count, size_t size, void *heap)
{
    void *made = allocate(count * size, heap);
    return made ? memset(made, 0, count * size) : NULL;
}

static void release(void *data, void *heap)
{
    if (!data)
        return;
    sized_block *block = (sized_block *)data - 1;
    ((http2_heap *)heap)->size -= block->size;
    block_free(block, block->size);
}

nghttp2_mem http2_heap_allocator(http2_heap *self)
{
    return (nghttp2_mem){self, allocate, release, allocate_zeroed, resize};
}

void http2_heap_charge(http2_heap *self, memory_total *total, size_t streams)
{
    size_t size = self->size + streams * COST_OF_STREAM;
    size_t due = size > USUAL_CONNECTION ? size - USUAL_CONNECTION : 0;
    if (due > self->charged)
        memory_charge(total, due - self->charged);
    else if (due < self->charged)
        memory_release(total, self->charged - due);
    self->charged = due;
}
