/* A hash table with chains, and two lists in order of use.
 *
 * Every caller gets an entry, since its first throttle is judged by what it had sent before. But
 * most entries hold nothing else. These are the plain ones, and a full table forgets the idlest of
 * them first, as long as they keep a quarter of it.
 *
 * A call holds no pointer to an entry, only its name and serial number. So a call needs no cleanup,
 * and one whose entry was forgotten goes on with a new one. */
#include "caller_table.h"

#include <string.h>

static uint64_t stir_name(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 29;
}

uint64_t again_caller_name(uint64_t caller, uint64_t bucket, unsigned depth)
{
    return stir_name(stir_name(stir_name(1, caller), bucket), depth) >> 16;
}

static entry_number number_of_entry(const caller_table *table, const caller_entry *entry)
{
    return (entry_number)(entry - table->entries + 1);
}

/* The link that leads to the entry, or the empty one at the end of its chain. */
static entry_number *link_to_name(caller_table *table, uint64_t name)
{
    entry_number *link = &table->by_hash[name % (sizeof table->by_hash / sizeof *link)];
    while (*link && entry_at(table, *link)->name != name)
        link = &entry_at(table, *link)->same_hash;
    return link;
}

static void give_name(caller_table *table, caller_entry *entry, uint64_t name)
{
    entry->name = name;
    entry->same_hash = 0;
    *link_to_name(table, name) = number_of_entry(table, entry);
}

static void take_off_list(caller_table *table, const caller_entry *entry)
{
    entry_list *list = entry->is_taught ? &table->taught : &table->plain;
    *(entry->newer ? &entry_at(table, entry->newer)->older : &list->newest) = entry->older;
    *(entry->older ? &entry_at(table, entry->older)->newer : &list->oldest) = entry->newer;
    list->count--;
}

static void put_on_list(caller_table *table, caller_entry *entry)
{
    entry_list *list = entry->is_taught ? &table->taught : &table->plain;
    entry->newer = 0;
    entry->older = list->newest;
    list->newest = number_of_entry(table, entry);
    *(entry->older ? &entry_at(table, entry->older)->newer : &list->oldest) = list->newest;
    list->count++;
}

static caller_entry *make_room(caller_table *table)
{
    int used = table->plain.count + table->taught.count;
    if (used < MOST_CALLER_RATES)
        return &table->entries[used];
    bool has_spare_plain = table->plain.count > MOST_CALLER_RATES / 4;
    caller_entry *idlest =
        &table->entries[(has_spare_plain ? table->plain : table->taught).oldest - 1];
    take_off_list(table, idlest);
    *link_to_name(table, idlest->name) = idlest->same_hash;
    memset(idlest, 0, sizeof *idlest);
    return idlest;
}

caller_entry *again_caller_find(caller_table *table, uint64_t name)
{
    return entry_at(table, *link_to_name(table, name));
}

caller_entry *again_caller_use(caller_table *table, uint64_t name)
{
    entry_number found = *link_to_name(table, name);
    caller_entry *entry = found ? &table->entries[found - 1] : make_room(table);
    if (found) {
        take_off_list(table, entry);
    } else {
        entry->serial = ++table->serials;
        give_name(table, entry, name);
    }
    put_on_list(table, entry);
    return entry;
}

void again_caller_rename(caller_table *table, caller_entry *entry, uint64_t name)
{
    *link_to_name(table, entry->name) = entry->same_hash;
    give_name(table, entry, name);
}

void again_caller_mark_taught(caller_table *table, caller_entry *entry)
{
    take_off_list(table, entry);
    entry->is_taught = true;
    put_on_list(table, entry);
}

bool again_caller_has_kind(const caller_entry *entry, uint32_t kind)
{
    for (size_t i = 0; i < entry->kind_count; i++)
        if (entry->kinds[i] == kind)
            return true;
    return false;
}

void again_caller_add_kind(caller_entry *entry, uint32_t kind)
{
    if (entry->kind_count < MOST_THROTTLED_KINDS && !again_caller_has_kind(entry, kind))
        entry->kinds[entry->kind_count++] = kind;
}
