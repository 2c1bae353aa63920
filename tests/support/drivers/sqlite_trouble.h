/* Trouble inside SQLite, for the length of one order.
 *
 * With `memory_for=N`, every allocation after the first N fails. With `pauses=1`, the driver stops
 * just before a checkpoint, and again once that has read the log's header. At each stop it answers
 * with `paused`, and the next order only makes it go on. */
#ifndef TESTS_SQLITE_TROUBLE_H
#define TESTS_SQLITE_TROUBLE_H

#include "order.h"

#include <sqlite3.h>

enum { WRITE_LOCK, CHECKPOINT_LOCK };

static sqlite3_mem_methods real_memory;
static sqlite3_io_methods real_io, pausing_io;
static long allocations_left = -1;
static bool pauses, has_written, has_paused, is_checkpointing;

static bool has_memory(void)
{
    return allocations_left < 0 || (allocations_left > 0 && allocations_left--);
}

static void *scarce_malloc(int size)
{
    return has_memory() ? real_memory.xMalloc(size) : NULL;
}

static void *scarce_realloc(void *old, int size)
{
    return has_memory() ? real_memory.xRealloc(old, size) : NULL;
}

/* The brace that opens the order's answer is already out, and must be again afterwards. */
static void pause_at(const char *place)
{
    printf("\"paused\":\"%s\"}\n{", place);
    fflush(stdout);
    for (int last = 1, next; (next = getchar()) != EOF && (last || next);)
        last = next;
}

static int pausing_lock(sqlite3_file *file, int first, int count, int how)
{
    bool takes = how == (SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
    if (pauses && takes && first <= CHECKPOINT_LOCK && has_written && !has_paused) {
        has_paused = true;
        pause_at("before");
    }
    has_written |= first == WRITE_LOCK && !takes;
    if (first == CHECKPOINT_LOCK)
        is_checkpointing = takes;
    return real_io.xShmLock(file, first, count, how);
}

/* A checkpoint calls this when it finds that another connection has committed. */
static int pausing_unfetch(sqlite3_file *file, sqlite3_int64 offset, void *page)
{
    if (pauses && is_checkpointing) {
        pauses = false;
        pause_at("during");
    }
    return real_io.xUnfetch(file, offset, page);
}

static int watch_connection(sqlite3 *db, char **error, const sqlite3_api_routines *api)
{
    (void)error, (void)api;
    sqlite3_file *file = NULL;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    if (!file || !file->pMethods)
        return SQLITE_OK;
    pausing_io = real_io = *file->pMethods;
    pausing_io.xShmLock = pausing_lock;
    pausing_io.xUnfetch = pausing_unfetch;
    file->pMethods = &pausing_io;
    return SQLITE_OK;
}

static void prepare_sqlite_trouble(void)
{
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_memory);
    sqlite3_mem_methods scarce = real_memory;
    scarce.xMalloc = scarce_malloc;
    scarce.xRealloc = scarce_realloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &scarce);
    sqlite3_config(SQLITE_CONFIG_LOOKASIDE, 0, 0);
    sqlite3_auto_extension((void (*)(void))watch_connection);
}

static void begin_sqlite_trouble(void)
{
    allocations_left = item("memory_for") ? (long)number("memory_for") : -1;
    pauses = number("pauses") != 0;
    has_written = has_paused = false;
}

#endif
