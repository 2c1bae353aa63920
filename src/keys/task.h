/* One item on its way through the database, a statement at a time. */
#ifndef AGAIN_KEYS_TASK_H
#define AGAIN_KEYS_TASK_H

#include "claim.h"

typedef struct again_task {
    again_keys_item *item;
    again_claim *claim;
    again_sql next;
    int rounds;
    int seen;               /* what the last statement's row said, or 0 if it had none */
    int rank;               /* of that row, where the statement may give several */
    int64_t fence, claimed; /* as the last row gave them */
} again_task;

/* Both return false when the item has its outcome. */
bool again_task_begin(again_task *task, again_keys *keys, again_keys_item *item);
bool again_task_advance(again_task *task);

bool again_task_reads_former_scope(const again_task *task);
again_statement again_task_statement(again_task *task);
void again_task_fail(again_task *task, int error);

#endif
