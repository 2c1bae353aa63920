/* The connection to the store, and whether the store is up. Only the store thread uses it, but for
 * the atomic fields and the functions that take it as const. */
#ifndef PROXY_STORE_LINK_H
#define PROXY_STORE_LINK_H

#include "keys/hash.h"
#include "net/loop.h"

#include <again/keys.h>

enum { LARGEST_BATCH = 256 };

typedef struct store_link {
    const char *location;
    again_keys_settings settings;
    again_keys *keys; /* NULL until it could be opened */

    hash_secret *_Atomic secret; /* NULL until then too */
    atomic_bool is_up;
    _Atomic again_ns busy_since, grace_ends_at;
    again_ns check_due;
    again_ns write_failed_at;            /* when a write last failed for certain, or 0 */
    bool check_has_failed;               /* since the store was last up */
    bool call_has_failed, call_was_slow; /* the last one */
    bool has_shown_warning;
    warning failure_warning;
} store_link;

/* Dies if the store could never work, but not if it is merely down. */
void store_link_open(store_link *self, const char *location, const again_keys_settings *settings);
void store_link_close(store_link *self);

/* Sets every item's outcome. False if the store failed any of them. */
bool store_link_run(store_link *self, again_keys_item *items, size_t count);
/* Finds out whether the store is up, and moves `check_due`. */
void store_link_check(store_link *self);
/* As again_keys_purge. */
int store_link_purge(store_link *self, int max_rows);
/* -1 if it is unknown. */
int64_t store_link_count_in_doubt(store_link *self);

/* Whether the last call was slow and then failed, in which case the next is likely to as well. */
bool store_link_is_unresponsive(store_link *self);
/* Whether the store is down and the call that is under way hangs. */
bool store_link_is_stuck(const store_link *self, again_ns now);
/* See key_store_was_down_recently. */
bool store_link_was_down_recently(const store_link *self, again_ns now);

#endif
