/* Noticing that another file has been copied over the database file, in place.
 *
 * The file keeps its inode, and any checkpoint changes its times and size. SQL does not show it
 * either, as the cache and the log hide the file. So each write reads a mark straight from the
 * file: the change counter in its header, and the secret and fence floor in the row of again_store.
 * The secret never changes, and the numbers never fall. Claims raise the floor now and then, so
 * that an older copy of the same store has a lower one.
 *
 * The layout is that of https://sqlite.org/fileformat2.html. */
#include "store.h"

#include <again/again.h>
#include <string.h>

/* Raising the floor adds a page to a commit, so a busy store does it for few of them. */
#define RAISE_PAUSE AGAIN_MS(10)

enum { HEADER_SIZE = 28, PAGE_SIZE_AT = 16, WRITE_VERSION_AT = 18, COUNTER_AT = 24, WITH_LOG = 2 };
enum { TABLE_LEAF = 13, CELL_COUNT_AT = 3, FIRST_CELL_AT = 8, LEAF_HEADER_SIZE = 10 };
/* A cell this small begins with a byte each for its size, its rowid and the size of its types. */
enum { TYPES_AT = 3, COLUMNS = 3, VALUES_AT = TYPES_AT + COLUMNS };
enum { LONGEST_CELL = VALUES_AT + 2 * 8 + SECRET_SIZE, SECRET_TYPE = 12 + 2 * SECRET_SIZE };
enum { TYPE_OF_ONE = 9, MOST_READINGS = 5 };

static uint64_t big_endian(const unsigned char *bytes, size_t size)
{
    uint64_t number = 0;
    while (size-- > 0)
        number = number << 8 | *bytes++;
    return number;
}

/* What lies past the end of the file reads as zeros. */
static int read_bytes(sqlite_store *store, unsigned char *out, int size, int64_t offset)
{
    sqlite3_file *file = again_sqlite_file_of(store->db);
    int code = file->pMethods->xRead(file, out, size, offset);
    return code == SQLITE_IOERR_SHORT_READ ? SQLITE_OK : code;
}

static void parse_row(const unsigned char cell[LONGEST_CELL], file_mark *mark)
{
    static const unsigned char integer_sizes[TYPE_OF_ONE + 1] = {0, 1, 2, 3, 4, 6, 8};
    const unsigned char *types = cell + TYPES_AT;
    if (cell[TYPES_AT - 1] != 1 + COLUMNS || types[0] > TYPE_OF_ONE || types[1] > TYPE_OF_ONE ||
        types[2] != SECRET_TYPE)
        return;
    const unsigned char *floor = cell + VALUES_AT + integer_sizes[types[0]];
    mark->floor = types[1] == TYPE_OF_ONE ? 1 : big_endian(floor, integer_sizes[types[1]]);
    memcpy(mark->secret, floor + integer_sizes[types[1]], SECRET_SIZE);
}

/* The parts that are not in the file stay zero. They may be only in the log so far. */
static int read_mark(sqlite_store *store, file_mark *mark)
{
    static const char magic[] = "SQLite format 3";
    unsigned char header[HEADER_SIZE], leaf[LEAF_HEADER_SIZE], cell[LONGEST_CELL];
    *mark = (file_mark){0};
    int code = read_bytes(store, header, sizeof header, 0);
    if (code || memcmp(header, magic, sizeof magic) != 0)
        return code;
    mark->is_database = true;
    mark->has_log = header[WRITE_VERSION_AT] == WITH_LOG;
    mark->counter = (uint32_t)big_endian(header + COUNTER_AT, 4);
    int64_t page_size = (int64_t)big_endian(header + PAGE_SIZE_AT, 2);
    int64_t page = (store->mark_page - 1) * (page_size == 1 ? 65536 : page_size);
    code = read_bytes(store, leaf, sizeof leaf, page);
    if (code || leaf[0] != TABLE_LEAF || big_endian(leaf + CELL_COUNT_AT, 2) != 1)
        return code;
    code = read_bytes(store, cell, sizeof cell, page + (int)big_endian(leaf + FIRST_CELL_AT, 2));
    if (!code)
        parse_row(cell, mark);
    return code;
}

static bool is_same_mark(const file_mark *a, const file_mark *b)
{
    return a->is_database == b->is_database && a->counter == b->counter && a->floor == b->floor &&
           memcmp(a->secret, b->secret, SECRET_SIZE) == 0;
}

/* A checkpoint may be writing the page, so a new mark counts once two readings agree. */
static int read_steady_mark(sqlite_store *store, file_mark *mark)
{
    file_mark before = store->mark;
    for (int readings = 0; readings < MOST_READINGS; readings++, before = *mark) {
        int code = read_mark(store, mark);
        if (code || is_same_mark(mark, &before))
            return code;
    }
    return SQLITE_BUSY;
}

/* The query is still open during the reading, so that its lock keeps half a commit out of sight. */
static int find_mark(sqlite_store *store, file_mark *mark)
{
    sqlite3_stmt *query;
    int code = sqlite3_prepare_v2(store->db,
                                  "SELECT rootpage FROM sqlite_master WHERE name = 'again_store'",
                                  -1, &query, NULL);
    if (!code && (code = sqlite3_step(query)) == SQLITE_ROW) {
        store->mark_page = sqlite3_column_int64(query, 0);
        code = read_steady_mark(store, mark);
    }
    sqlite3_finalize(query);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

int again_sqlite_watch_content(sqlite_store *store)
{
    file_mark mark = {0};
    int code = store->database.path ? find_mark(store, &mark) : SQLITE_OK;
    store->mark = mark;
    return again_sqlite_check_code(store, code);
}

static bool has_our_row(const sqlite_store *store, const file_mark *mark)
{
    return memcmp(mark->secret, store->keys.secret, SECRET_SIZE) == 0;
}

/* Without a log, the file may hold a floor that is later rolled back. But each commit then raises
 * the counter, which may wrap around. */
static bool has_gone_back(const sqlite_store *store, const file_mark *now)
{
    const file_mark *before = &store->mark;
    return !now->is_database || now->counter - before->counter > INT32_MAX ||
           (before->has_log && has_our_row(store, before) && has_our_row(store, now) &&
            now->floor < before->floor);
}

int again_sqlite_check_content(sqlite_store *store)
{
    if (!store->mark.is_database) /* it is in memory, or encrypted */
        return 0;
    file_mark now;
    int64_t page = store->mark_page;
    int code = read_steady_mark(store, &now);
    bool lacks_row = !code && has_our_row(store, &store->mark) && !has_our_row(store, &now);
    if (lacks_row && now.is_database) /* a VACUUM may have moved the table */
        code = find_mark(store, &now);
    if (code)
        return again_sqlite_check_code(store, code);
    if (has_gone_back(store, &now) ||
        (lacks_row && !has_our_row(store, &now) && store->mark_page == page)) {
        store->is_overwritten = true;
        store->lost_path = store->database.path;
        return again_sqlite_check_files(store);
    }
    store->mark = now;
    return 0;
}

int again_sqlite_raise_mark(sqlite_store *store)
{
    again_ns now = again_now();
    if (now < store->next_raise)
        return 0;
    store->next_raise = now + RAISE_PAUSE;
    return again_sqlite_run_step(
        store, STEP_RAISE_MARK,
        "UPDATE again_store SET fence_floor = (SELECT max(fence) FROM"
        " again_keys) WHERE fence_floor < (SELECT max(fence) FROM again_keys)");
}
