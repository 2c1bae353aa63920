/* The rules for keys. A task is a small state machine: it names its next statement, and then
 * decides from that statement's row whether the item is finished.
 *
 * Another process may change a key between two statements. So each holder of a key has a new
 * number, its fence, and every write takes effect only if the row still has the expected fence.
 *
 * A claim tries INSERT. If the key exists, FETCH says what state it is in. An expired key is
 * deleted, and the claim starts over. A key with the claimant's own token is one whose commit was
 * never confirmed, so the claimant renews its lease and has it.
 *
 * A claim that has a former scope first looks there. No key is added to a former scope, so that
 * look cannot race with another claim.
 *
 * A completion tries COMPLETE. If that changes no row, FETCH says whether an earlier try was
 * committed although its answer was lost. */
#include "task.h"

#include <errno.h>

enum { MOST_ROUNDS = 12, WROTE = 1 };

static const again_sql first_statements[] = {
    [AGAIN_KEYS_CLAIM] = SQL_INSERT,
    [AGAIN_KEYS_COMPLETE] = SQL_COMPLETE,
    [AGAIN_KEYS_COMPLETE_WITHOUT_RESULT] = SQL_COMPLETE,
    [AGAIN_KEYS_RELEASE] = SQL_DELETE,
    [AGAIN_KEYS_ABANDON] = SQL_SET_LEASE,
    [AGAIN_KEYS_RENEW] = SQL_SET_LEASE,
    [AGAIN_KEYS_TAKE_OVER] = SQL_TAKE_OVER,
    [AGAIN_KEYS_REOPEN] = SQL_REOPEN,
    [AGAIN_KEYS_PEEK] = SQL_FETCH,
};

static const char *item_problem(const again_keys *keys, const again_keys_item *item)
{
    if (item->action < AGAIN_KEYS_CLAIM || item->action > AGAIN_KEYS_PEEK)
        return "the item has an unknown action";
    if (takes_a_key(item))
        return NULL;
    if (!item->claim || item->claim->keys != keys)
        return "the claim is not from this store";
    if (item->action == AGAIN_KEYS_TAKE_OVER)
        return item->claim->state == AGAIN_KEY_IN_DOUBT ? NULL : "the key is not in doubt";
    if (item->action == AGAIN_KEYS_REOPEN)
        return item->claim->state == AGAIN_KEY_REPLAY ? NULL : "the key is not completed";
    if (item->claim->state != AGAIN_KEY_ACQUIRED)
        return "the claim is not acquired, or has been completed or released";
    return item->result.size && !item->result.data ? "the result has a size but no data" : NULL;
}

bool again_task_reads_former_scope(const again_task *task)
{
    return takes_a_key(task->item) && is_in_former_scope(task->claim);
}

static again_sql first_statement(const again_task *task)
{
    return again_task_reads_former_scope(task) ? SQL_FETCH : first_statements[task->item->action];
}

bool again_task_begin(again_task *task, again_keys *keys, again_keys_item *item)
{
    const char *problem = item_problem(keys, item);
    item->outcome = problem ? keys_fail(keys, -EINVAL, "%s", problem) : 0;
    item->flags = 0;
    if (takes_a_key(item))
        item->claim = NULL;
    if (takes_a_key(item) && !problem)
        item->outcome = again_claim_new(keys, &item->key, &item->claim);
    if (item->outcome != 0)
        return false;
    *task = (again_task){.item = item, .claim = item->claim};
    task->next = first_statement(task);
    return true;
}

static void take_row(void *subject, const again_row *row)
{
    again_task *task = subject;
    again_claim *claim = task->claim;
    if (task->next == SQL_FETCH) {
        int rank = again_claim_rank_row(claim, row);
        if (rank > task->rank) {
            task->rank = rank;
            task->seen = again_claim_read_row(claim, row, false);
        }
        return;
    }
    task->fence = row->numbers[ROW_FENCE];
    task->claimed = row->numbers[ROW_CLAIMED];
    task->seen = task->next != SQL_FETCH_BY_FENCE || task->claimed == claim->claimed ? WROTE : 0;
}

static again_bytes bytes_of_hash(const optional_hash *hash)
{
    return (again_bytes){hash->bytes, hash->size};
}

/* What a statement needs to add the claim's row, or to find the rows that are in its way. */
static void describe_request(again_claim *claim, again_statement *statement)
{
    bool has_caller = claim->owner->caller.size > 0;
    copy_variant(&claim->variant,
                 (again_bytes){claim->fingerprint, has_caller ? FINGERPRINT_SIZE : 0});
    statement->blobs[BLOB_DATA] = (again_bytes){claim->fingerprint, FINGERPRINT_SIZE};
    statement->blobs[BLOB_CALLER] = bytes_of_hash(&claim->owner->caller);
    if (statement->sql == SQL_FETCH) {
        statement->sql = has_caller ? SQL_FETCH_FOR_CALLER : SQL_FETCH;
        return;
    }
    statement->blobs[BLOB_TEXT] = bytes_of(claim->note);
    statement->blobs[BLOB_HINT] = claim->hint;
    statement->blobs[BLOB_CREDENTIALS] = bytes_of_hash(&claim->owner->credentials);
}

/* A key without a result lasts as long as any other. */
static void describe_result(const again_keys_item *item, again_statement *statement)
{
    const again_keys_settings *settings = &item->claim->keys->settings;
    bool keeps =
        item->action == AGAIN_KEYS_COMPLETE && item->result.size <= settings->max_result_size;
    again_ns lasts = keeps ? settings->retention : settings->keep_keys;
    statement->blobs[BLOB_DATA] = keeps ? item->result : (again_bytes){0};
    statement->numbers[GIVEN_STATE] = keeps ? STORED_DONE : STORED_DONE_WITHOUT_RESULT;
    statement->numbers[GIVEN_CODE] = item->code;
    statement->numbers[GIVEN_AMOUNT] = lasts / 1000;
    statement->numbers[GIVEN_KEEP] = (settings->keep_keys - lasts) / 1000;
}

again_statement again_task_statement(again_task *task)
{
    const again_keys_item *item = task->item;
    again_claim *claim = task->claim;
    again_statement statement = {.sql = task->next,
                                 .blobs = {bytes_of(claim->owner->scope), bytes_of(claim->key)},
                                 .numbers = {[GIVEN_FENCE] = claim->fence,
                                             [GIVEN_CLAIMED] = claim->claimed,
                                             [GIVEN_AMOUNT] = claim->keys->settings.lease / 1000,
                                             [GIVEN_STATE] = item->action == AGAIN_KEYS_CLAIM
                                                                 ? claim->stored_state
                                                                 : STORED_PENDING,
                                             [GIVEN_TOKEN] = claim->token},
                                 .on_row = take_row,
                                 .subject = task};
    if (task->next == SQL_INSERT || task->next == SQL_FETCH) {
        describe_request(claim, &statement);
    } else if (task->next == SQL_COMPLETE) {
        describe_result(item, &statement);
    } else if (task->next == SQL_TAKE_OVER) {
        statement.blobs[BLOB_CREDENTIALS] = bytes_of_hash(&claim->owner->credentials);
    } else if (item->action == AGAIN_KEYS_ABANDON) {
        statement.numbers[GIVEN_AMOUNT] = 0;
        statement.blobs[BLOB_DATA] =
            bytes_up_to(item->cause ? item->cause : "abandoned", AGAIN_KEY_CAUSE_MAX);
    }
    statement.blobs[BLOB_VARIANT] = (again_bytes){claim->variant.bytes, claim->variant.size};
    task->seen = task->rank = 0;
    return statement;
}

void again_task_fail(again_task *task, int error)
{
    task->item->outcome = error;
    if (takes_a_key(task->item)) {
        again_claim_free(task->claim);
        task->item->claim = NULL;
    }
}

static void acquire(again_task *task)
{
    task->claim->state = AGAIN_KEY_ACQUIRED;
    task->claim->fence = task->fence;
    task->claim->claimed = task->claimed;
    task->claim->has_code = task->claim->has_result = false;
}

static void advance_peek(again_task *task)
{
    if (!task->seen || task->seen == KEY_EXPIRED)
        again_task_fail(task, keys_fail(task->claim->keys, -ENOENT, "there is no such key"));
    else
        task->item->outcome = task->seen;
}

static bool advance_claim(again_task *task)
{
    if ((task->next == SQL_INSERT || task->next == SQL_SET_LEASE) && task->seen) {
        acquire(task);
        task->item->outcome = AGAIN_KEY_ACQUIRED;
    } else if (task->next == SQL_FETCH && task->seen == AGAIN_KEY_ACQUIRED) {
        task->next = SQL_SET_LEASE;
    } else if (task->next == SQL_FETCH && task->seen && task->seen != KEY_EXPIRED) {
        task->item->outcome = task->seen;
    } else if (++task->rounds == MOST_ROUNDS) {
        again_task_fail(task,
                        keys_fail(task->claim->keys, -EAGAIN, "the key keeps changing hands"));
    } else if (task->next == SQL_INSERT) {
        task->next = SQL_FETCH;
    } else {
        task->next = task->next == SQL_FETCH && task->seen ? SQL_DELETE : first_statement(task);
    }
    return task->item->outcome == 0;
}

bool again_task_advance(again_task *task)
{
    if (task->seen < 0 || task->seen == KEY_DAMAGED) {
        task->item->flags = task->seen == KEY_DAMAGED ? AGAIN_KEYS_ITEM_DAMAGED : 0;
        again_task_fail(task, task->seen < 0 ? task->seen : fail_as_damaged(task->claim->keys));
        return false;
    }
    if (again_task_reads_former_scope(task) && task->next == SQL_FETCH &&
        (!task->seen || task->seen == KEY_EXPIRED)) {
        task->claim->owner = &task->claim->present;
        task->next = first_statement(task);
        return true;
    }
    if (task->item->action == AGAIN_KEYS_CLAIM)
        return advance_claim(task);
    if (task->item->action == AGAIN_KEYS_PEEK) {
        advance_peek(task);
        return false;
    }
    if (task->next == SQL_COMPLETE && !task->seen) {
        task->next = SQL_FETCH_BY_FENCE;
        return true;
    }
    if (!task->seen)
        again_task_fail(task, keys_fail(task->claim->keys, -ESTALE,
                                        "the key has changed hands or state since this claim"));
    else if (task->next == SQL_TAKE_OVER || task->next == SQL_REOPEN)
        acquire(task);
    else if (task->next != SQL_SET_LEASE)
        task->claim->state = KEY_FINISHED;
    return false;
}
