/* Looking at a store and tidying it, without knowing any request. */
#include "claim.h"

#include <errno.h>
#include <stdio.h>

enum { PAGE_ROWS = 1000 };

static void count_row(void *count, const again_row *row)
{
    (void)row;
    ++*(int *)count;
}

static int purge_step(again_keys *keys, again_sql sql, int max_rows)
{
    int purged = 0;
    again_statement purge = {
        .sql = sql,
        .numbers = {[GIVEN_AMOUNT] = max_rows, [GIVEN_STATE] = STORED_DONE_WITHOUT_RESULT},
        .on_row = count_row,
        .subject = &purged};
    int error = keys->backend->run(keys, &purge, 1);
    return error ? error : purged;
}

/* The oldest expired rows are a mix of keys to delete and results to drop. A failure after some
 * progress is left for the next purge to report. */
static int purge_in_turns(again_keys *keys, int max_rows)
{
    int total = 0, keys_purged, results_purged;
    do {
        keys_purged = purge_step(keys, SQL_PURGE_KEYS, max_rows - total);
        if (keys_purged < 0)
            return total > 0 ? total : keys_purged;
        total += keys_purged;
        results_purged =
            total < max_rows ? purge_step(keys, SQL_PURGE_RESULTS, max_rows - total) : 0;
        if (results_purged < 0)
            return total > 0 ? total : results_purged;
        total += results_purged;
    } while (total < max_rows && results_purged > 0);
    return total;
}

int again_keys_purge(again_keys *keys, int max_rows)
{
    if (!keys || max_rows < 0)
        return keys_fail(keys, -EINVAL, "purging needs a store, and a limit that is not negative");
    int purged = purge_in_turns(keys, max_rows);
    /* Once the last former key has gone, claims need not look for any. A failure changes nothing.
     */
    if (purged >= 0 && max_rows > 0 && keys->has_former_keys)
        (void)again_keys_describe(keys);
    return purged;
}

typedef struct finding {
    again_claim *claim;
    int state;
    int matches;
} finding;

static void note_found(void *subject, const again_row *row)
{
    finding *found = subject;
    if (state_of_row(row) != KEY_EXPIRED && ++found->matches == 1)
        found->state = again_claim_read_row(found->claim, row, true);
}

static int outcome_of_finding(again_keys *keys, const finding *found)
{
    if (found->matches == 0)
        return keys_fail(keys, -ENOENT, "there is no such key");
    if (found->matches > 1)
        return keys_fail(keys, -EEXIST, "several callers have this key; choose one by its fence");
    return found->state == KEY_DAMAGED ? fail_as_damaged(keys) : found->state;
}

int again_keys_find_fence(again_keys *keys, const char *scope, const char *key, uint64_t fence,
                          again_claim **out)
{
    if (!keys || !out)
        return -EINVAL;
    finding found = {0};
    again_key named = {.scope = scope, .key = key, .request.data = ""};
    int error = again_claim_new(keys, &named, &found.claim);
    if (error)
        return error;
    again_statement fetch = {.sql = SQL_FETCH_BY_FENCE,
                             .blobs = {bytes_of(scope), bytes_of(key)},
                             .numbers[GIVEN_FENCE] = (int64_t)fence,
                             .on_row = note_found,
                             .subject = &found};
    error = keys->backend->run(keys, &fetch, 1);
    int outcome = error ? error : outcome_of_finding(keys, &found);
    if (outcome < 0)
        again_claim_free(found.claim);
    else
        *out = found.claim;
    return outcome;
}

int again_keys_find(again_keys *keys, const char *scope, const char *key, again_claim **out)
{
    return again_keys_find_fence(keys, scope, key, 0, out);
}

typedef struct position {
    char scope[AGAIN_KEY_MAX + 1], key[AGAIN_KEY_MAX + 1];
    row_variant variant;
} position;

typedef struct listing {
    int wanted_state;
    again_keys_visitor *visit;
    void *user;
    position last;
    int rows;
    bool stopped, cannot_continue, has_damaged;
} listing;

static bool copy_key_text(char text[AGAIN_KEY_MAX + 1], again_bytes stored)
{
    if (stored.size == 0 || stored.size > AGAIN_KEY_MAX || memchr(stored.data, 0, stored.size))
        return false;
    memcpy(text, stored.data, stored.size);
    text[stored.size] = '\0';
    return true;
}

static again_ns from_microseconds(int64_t time)
{
    return saturating_multiply(max64(time, 0), 1000);
}

static void copy_text(char *text, size_t room, again_bytes stored, const char *if_empty)
{
    again_bytes chosen = stored.size > 0 ? stored : bytes_of(if_empty);
    (void)snprintf(text, room, "%.*s", (int)chosen.size, (const char *)chosen.data);
}

static void list_row(void *subject, const again_row *row)
{
    listing *list = subject;
    int state = state_of_row(row);
    list->rows++;
    /* Without a readable scope and key there is no place to go on from. */
    list->cannot_continue |= !copy_key_text(list->last.scope, row->blobs[LISTED_SCOPE]) ||
                             !copy_key_text(list->last.key, row->blobs[LISTED_KEY]) ||
                             !copy_variant(&list->last.variant, row->blobs[LISTED_VARIANT]);
    list->has_damaged |= list->cannot_continue || state == KEY_DAMAGED;
    if (list->stopped || list->cannot_continue || state == KEY_DAMAGED || state == KEY_EXPIRED ||
        (list->wanted_state && state != list->wanted_state))
        return;
    char note[AGAIN_KEY_NOTE_MAX + 1], cause[AGAIN_KEY_CAUSE_MAX + 1];
    copy_text(note, sizeof note, row->blobs[LISTED_NOTE], "");
    copy_text(cause, sizeof cause, row->blobs[LISTED_CAUSE], "lease");
    again_key_info info = {.note = note,
                           .cause = state == AGAIN_KEY_IN_DOUBT ? cause : "",
                           .scope = list->last.scope,
                           .key = list->last.key,
                           .state = (again_key_state)state,
                           .code = (int32_t)row->numbers[ROW_CODE],
                           .fence = (uint64_t)row->numbers[ROW_FENCE],
                           .claimed_at = from_microseconds(row->numbers[ROW_CLAIMED]),
                           .expires_at = from_microseconds(
                               row_has_result(row) ? row->numbers[ROW_EXPIRES] : end_of_row(row)),
                           .result_size = row_has_result(row) ? row->numbers[ROW_SIZE] : -1};
    list->stopped = !list->visit(&info, list->user);
}

/* It reads a page at a time, which bounds memory and how long a read stays open. */
int again_keys_list(again_keys *keys, const char *scope, const char *key, again_key_state state,
                    again_keys_visitor *visit, void *user)
{
    if (!keys || !visit || (scope && !*scope) || (key && !*key))
        return keys_fail(keys, -EINVAL, "listing needs a visitor, and no empty scope or key");
    listing list = {.wanted_state = (int)state, .visit = visit, .user = user};
    copy_key_text(list.last.scope, bytes_of(scope));
    do {
        position after = list.last;
        again_statement page = {
            .sql = state == AGAIN_KEY_BUSY || state == AGAIN_KEY_IN_DOUBT ? SQL_LIST_PENDING
                                                                          : SQL_LIST,
            .blobs = {bytes_of(after.scope), bytes_of(after.key),
                      bytes_of(scope), [BLOB_VARIANT] = {after.variant.bytes, after.variant.size},
                      [BLOB_TEXT] = bytes_of(key)},
            .numbers[GIVEN_AMOUNT] = PAGE_ROWS,
            .on_row = list_row,
            .subject = &list};
        list.rows = 0;
        int error = keys->backend->run(keys, &page, 1);
        if (error)
            return error;
    } while (list.rows == PAGE_ROWS && !list.stopped && !list.cannot_continue);
    return list.has_damaged ? keys_fail(keys, -EIO, "a stored record is damaged") : 0;
}

static void count_group(void *subject, const again_row *row)
{
    again_keys_counts *counts = subject;
    int state = state_of_row(row);
    int64_t size = row->numbers[ROW_FENCE];
    counts->completed += state == AGAIN_KEY_REPLAY ? size : 0;
    counts->busy += state == AGAIN_KEY_BUSY ? size : 0;
    counts->in_doubt += state == AGAIN_KEY_IN_DOUBT ? size : 0;
    counts->expired += state == KEY_EXPIRED ? size : 0;
    counts->result_bytes += row->numbers[ROW_SIZE];
}

int again_keys_count(again_keys *keys, again_keys_counts *out)
{
    if (!keys || !out)
        return -EINVAL;
    again_keys_counts counts = {0};
    again_statement count = {.sql = SQL_COUNT, .on_row = count_group, .subject = &counts};
    int error = keys->backend->run(keys, &count, 1);
    if (!error)
        *out = counts;
    return error;
}

static void take_count(void *count, const again_row *row)
{
    *(int64_t *)count = row->numbers[0];
}

int again_keys_count_in_doubt(again_keys *keys, int64_t *out)
{
    if (!keys || !out)
        return -EINVAL;
    int64_t found = 0;
    again_statement count = {.sql = SQL_COUNT_IN_DOUBT, .on_row = take_count, .subject = &found};
    int error = keys->backend->run(keys, &count, 1);
    if (!error)
        *out = found;
    return error;
}

/* A purge of no rows shows that the store can be reached and locked for writing. */
int again_keys_check(again_keys *keys)
{
    int error = again_keys_purge(keys, 0);
    return error || !keys->backend->check ? error : keys->backend->check(keys);
}

int again_keys_backup(again_keys *keys, const char *path)
{
    if (!keys || !path || !*path)
        return keys_fail(keys, -EINVAL, "a backup needs a store and a path");
    if (!keys->backend->back_up)
        return keys_fail(keys, -EINVAL, "only a SQLite store is backed up this way; use pg_dump");
    return keys->backend->back_up(keys, path);
}
