#include "support.h"

#include "net/block.h"

#include <malloc.h>
#include <string.h>

enum { LARGEST_TRIED = 5000 };

static void assert_holds(void *block, size_t size)
{
    assert_non_null(block);
    assert_true(malloc_usable_size(block) >= size);
    memset(block, 0xFF, size);
}

TEST(a_block_has_room_for_its_size_whatever_was_freed_before)
{
    block_cache_open();
    for (size_t size = 1; size <= LARGEST_TRIED; size++) {
        void *block = block_new(size);
        assert_holds(block, size);
        block_free(block, size);
    }
    block_cache_close();
}

TEST(a_block_that_has_shrunk_keeps_its_bytes_and_can_be_used_again)
{
    block_cache_open();
    for (size_t size = 1; size < LARGEST_TRIED; size++) {
        char *block = block_resize(NULL, LARGEST_TRIED);
        block[size - 1] = 'x';
        block = block_resize(block, size);
        assert_int_equal(block[size - 1], 'x');
        block_free(block, size);
        block = block_new(size + 1);
        assert_holds(block, size + 1);
        block_free(block, size + 1);
    }
    block_cache_close();
}

/* Only glibc's own heap can be measured, and not a sanitizer's. */
static size_t heap_in_use(void)
{
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
    return mallinfo2().uordblks;
#else
    return 0;
#endif
}

TEST(a_thread_keeps_few_blocks_after_a_burst_and_none_after_its_loop)
{
    enum { SIZE = 2000, COUNT = 4 * BLOCK_CACHE_SIZE / SIZE + 200, SLACK = 32 << 10 };
    static void *burst[COUNT];
    size_t before = heap_in_use();
    block_cache_open();
    for (size_t i = 0; i < COUNT; i++)
        burst[i] = block_new(SIZE);
    bool is_measured = heap_in_use() > before;
    for (size_t i = 0; i < COUNT; i++)
        block_free(burst[i], SIZE);
    size_t kept = heap_in_use() - before;
    block_cache_close();
    if (!is_measured)
        skip();
    assert_between(kept, SLACK, BLOCK_CACHE_SIZE + SLACK);
    assert_true(heap_in_use() <= before + SLACK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_has_room_for_its_size_whatever_was_freed_before),
        cmocka_unit_test(a_block_that_has_shrunk_keeps_its_bytes_and_can_be_used_again),
        cmocka_unit_test(a_thread_keeps_few_blocks_after_a_burst_and_none_after_its_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
