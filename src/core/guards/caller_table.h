/* What an again_callers holds: a bounded table of rates, each found by its name. */
#ifndef AGAIN_CALLER_TABLE_H
#define AGAIN_CALLER_TABLE_H

#include "shared_limit.h"
#include "shared_word.h"

#include <again/guards.h>

enum { MOST_CALLER_RATES = 4096, MOST_THROTTLED_KINDS = 8, KNOWN_KIND_BITS = 10 };

/* The number of an entry, from 1. Zero is none, so that a zeroed table is empty. */
typedef uint16_t entry_number;

/* What a fleet remembers about an entry. See fleet/callers_member.c. */
typedef struct caller_fleet_notes {
    again_ns taken_pause, taken_wave; /* the instants that came from other hosts */
    int64_t attempts;                 /* at the latest exchange */
    double per_second;                /* an average */
    double demand, others_demand;
} caller_fleet_notes;

/* One caller's rate in one bucket. */
typedef struct caller_entry {
    again_rate rate;
    uint64_t name;
    uint64_t serial;       /* tells it from earlier entries of that name */
    again_ns throttled_at; /* the first of the latest run of throttles */
    again_ns tested_at;    /* when a request last tested its pause, or it was last throttled */
    uint32_t kinds[MOST_THROTTLED_KINDS]; /* those that were throttled */
    caller_record record;
    caller_fleet_notes fleet;
    entry_number same_hash, newer, older;
    uint8_t kind_count;
    bool is_taught;   /* it was throttled or told a quota */
    bool is_tested;   /* a request of another kind is on its way */
    bool is_narrowed; /* it holds back only its `kinds` */
} caller_entry;

typedef struct entry_list {
    entry_number newest, oldest, count;
} entry_list;

typedef struct known_kind {
    uint64_t kind, bucket;
} known_kind;

typedef struct __attribute__((may_alias)) caller_table {
    again_lock *lock;
    void *lock_arg;
    shared_word fleet_lease; /* an instant: see fleet/fleet.c */
    uint64_t serials;
    int64_t throttles, refused;
    shared_limit shared;
    uint64_t likely_bucket; /* of a kind that is not known */
    known_kind known_kinds[1 << KNOWN_KIND_BITS];
    entry_list plain, taught;
    entry_number by_hash[2 * MOST_CALLER_RATES];
    caller_entry entries[MOST_CALLER_RATES];
} caller_table;

_Static_assert(sizeof(caller_table) <= sizeof(again_callers), "again_callers is too small");

static inline caller_table *lock_callers(again_callers *callers)
{
    caller_table *table = (caller_table *)(void *)callers;
    if (table->lock)
        table->lock(table->lock_arg, true);
    return table;
}

static inline void unlock_callers(caller_table *table)
{
    if (table->lock)
        table->lock(table->lock_arg, false);
}

static inline caller_entry *entry_at(caller_table *table, entry_number number)
{
    return number ? &table->entries[number - 1] : NULL;
}

/* A name has 48 bits, so that a fleet's server can hold it as a number. */
uint64_t again_caller_name(uint64_t caller, uint64_t bucket, unsigned depth);
/* NULL if there is none. */
caller_entry *again_caller_find(caller_table *table, uint64_t name);
/* Finds or makes the entry, and notes that it is in use. That never displaces one of the last few
 * hundred entries that were used. */
caller_entry *again_caller_use(caller_table *table, uint64_t name);
/* No entry may have that name yet. */
void again_caller_rename(caller_table *table, caller_entry *entry, uint64_t name);
/* Protects the entry from a flood of callers about whom there is nothing to remember. */
void again_caller_mark_taught(caller_table *table, caller_entry *entry);
bool again_caller_has_kind(const caller_entry *entry, uint32_t kind);
void again_caller_add_kind(caller_entry *entry, uint32_t kind);

#endif
