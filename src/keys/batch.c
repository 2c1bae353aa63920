/* Runs a batch of items in rounds. In each round, every unfinished item runs its next statement,
 * and all of them share one commit. A claim of a new key, or a completion, needs one round. */
#include "task.h"

#include <again/again.h>
#include <errno.h>
#include <stdlib.h>

typedef struct batch {
    again_keys *keys;
    again_task *tasks;
    again_statement *statements;
    size_t count; /* of unfinished tasks */
    bool in_transaction;
    again_ns began;
} batch;

/* All batches lock their rows in the order of the keys, so they cannot deadlock. Items for the same
 * key and caller stay in the order that they were given in. Looks at former scopes come first. */
static int by_key(const void *one, const void *other)
{
    const again_task *a = one, *b = other;
    const claim_owner *a_owner = a->claim->owner, *b_owner = b->claim->owner;
    int order = again_task_reads_former_scope(b) - again_task_reads_former_scope(a);
    if (order == 0)
        order = strcmp(a_owner->scope, b_owner->scope);
    if (order == 0)
        order = strcmp(a->claim->key, b->claim->key);
    if (order == 0)
        order = memcmp(&a_owner->caller, &b_owner->caller, sizeof a_owner->caller);
    return order ? order : (a->item > b->item) - (a->item < b->item);
}

/* Rows of one key can clash by their caller and by their request, so no order of locking suits all
 * batches. A round therefore writes for only one caller and request of each key. */
static bool may_deadlock(const again_claim *a, const again_claim *b)
{
    return strcmp(a->key, b->key) == 0 && strcmp(a->owner->scope, b->owner->scope) == 0 &&
           a->owner->caller.size > 0 &&
           (memcmp(&a->owner->caller, &b->owner->caller, sizeof a->owner->caller) != 0 ||
            memcmp(a->fingerprint, b->fingerprint, FINGERPRINT_SIZE) != 0);
}

/* Takes the statements of the tasks that run in this round, and returns how many. Looks at former
 * scopes get a round of their own, which needs no commit. */
static size_t plan_round(batch *work)
{
    qsort(work->tasks, work->count, sizeof(again_task), by_key);
    bool is_for_former_scopes = again_task_reads_former_scope(work->tasks);
    const again_claim *last_writer = NULL;
    size_t count = 0;
    for (again_task *task = work->tasks; task < work->tasks + work->count; task++) {
        bool writes = task->next < SQL_FETCH;
        if (again_task_reads_former_scope(task) != is_for_former_scopes ||
            (writes && last_writer && may_deadlock(last_writer, task->claim)))
            continue;
        last_writer = writes ? task->claim : last_writer;
        work->statements[count++] = again_task_statement(task);
    }
    return count;
}

/* Whether to run the round again without the statement that failed. If the whole table is locked,
 * each statement would time out in turn, so the batch has a time limit. */
static bool can_retry_the_rest(const batch *work, size_t count, int error)
{
    bool has_failure = false;
    for (size_t i = 0; i < count; i++)
        has_failure |= work->statements[i].has_failed;
    return has_failure && error != -ECONNRESET && !work->in_transaction &&
           again_now() - work->began < 3 * work->keys->settings.timeout;
}

static void run_round(batch *work)
{
    size_t count = plan_round(work);
    int error = work->keys->backend->run(work->keys, work->statements, count);
    bool retries_rest = error && can_retry_the_rest(work, count, error);

    size_t unfinished = 0;
    const again_statement *next = work->statements;
    for (again_task *task = work->tasks; task < work->tasks + work->count; task++) {
        bool has_run = next < work->statements + count && next->subject == task;
        /* A store that failed a whole round is not asked again for those who sat it out. */
        if (error && (!retries_rest || (has_run && next->has_failed)))
            again_task_fail(task, has_run || error != -ECONNRESET ? error : -EIO);
        else if (error || !has_run || again_task_advance(task))
            work->tasks[unfinished++] = *task;
        next += has_run;
    }
    work->count = unfinished;
}

static int check_mode(const batch *work, bool wants_transaction)
{
    if (work->in_transaction == wants_transaction)
        return 0;
    return keys_fail(work->keys, -EINVAL, "%s",
                     wants_transaction ? "no transaction is open; attach a connection and begin one"
                                       : "a claim in an open transaction would not be durable; "
                                         "use again_keys_claim_in_transaction");
}

static void begin_tasks(batch *work, again_keys_item *items, size_t count, bool in_transaction)
{
    for (size_t i = 0; i < count; i++) {
        again_task task;
        if (!again_task_begin(&task, work->keys, &items[i]))
            continue;
        int error = items[i].action == AGAIN_KEYS_CLAIM ? check_mode(work, in_transaction) : 0;
        if (!work->tasks || !work->statements)
            error = keys_fail(work->keys, -ENOMEM, "out of memory");
        if (error)
            again_task_fail(&task, error);
        else if (work->tasks)
            work->tasks[work->count++] = task;
    }
}

int again_keys_run_items(again_keys *keys, again_keys_item *items, size_t count,
                         bool in_transaction)
{
    if (count == 0)
        return 0;
    batch work = {.keys = keys,
                  .tasks = calloc(count, sizeof(again_task)),
                  .statements = calloc(count, sizeof(again_statement)),
                  .in_transaction = keys->backend->in_transaction(keys),
                  .began = again_now()};
    begin_tasks(&work, items, count, in_transaction);
    while (work.count > 0)
        run_round(&work);
    free(work.tasks);
    free(work.statements);

    for (size_t i = 0; i < count; i++)
        if (items[i].outcome < 0)
            return items[i].outcome;
    return 0;
}

int again_keys_batch(again_keys *keys, again_keys_item *items, size_t count)
{
    return keys && (items || count == 0) ? again_keys_run_items(keys, items, count, false)
                                         : -EINVAL;
}
