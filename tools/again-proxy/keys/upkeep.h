/* The store thread's regular work: it checks the store, purges expired results, and counts the keys
 * in doubt. */
#ifndef PROXY_UPKEEP_H
#define PROXY_UPKEEP_H

#include "keys/store_link.h"

typedef struct upkeep {
    store_link *link;
    again_ns purge_due, count_due;
    again_ns last_batch;
    int64_t keys_added; /* that no purge has made up for yet */
    int64_t announced_in_doubt;
    warning doubt_warning;
    _Atomic int64_t keys_in_doubt; /* or -1; any thread may read it */
} upkeep;

void upkeep_init(upkeep *self, store_link *link);
/* Tells it that requests are using the store, and how many keys they have just added. */
void upkeep_note_batch(upkeep *self, int64_t keys_added);
again_ns upkeep_due(const upkeep *self);
/* Makes the one call to the store that is due first. */
void upkeep_run(upkeep *self);

#endif
