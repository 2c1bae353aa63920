/* One version of the whole configuration: each service with its live settings and its listener.
 * The main thread makes a new one at each reload, and gives it to the workers. */
#ifndef PROXY_ROSTER_H
#define PROXY_ROSTER_H

#include "exchange/service.h"

/* What the workers share of one listener. It lasts for as long as its address is in use. */
typedef struct entrance {
    atomic_int holders;
    uint64_t id;            /* never used again */
    atomic_int connections; /* its slots in use, if its services have names */
    atomic_bool is_closed;  /* so its connections close once they are idle */
} entrance;

entrance *entrance_hold(entrance *self);
void entrance_release(entrance *self);

typedef struct roster_entry {
    service *service;
    live_settings *live;
    entrance *entrance;
} roster_entry;

typedef struct roster {
    atomic_int holders;
    settings *top;
    size_t count;
    roster_entry entries[];
} roster;

/* Takes over the settings, even if it fails. It keeps each service of `previous`, which may be
 * NULL, that has the same name, and each entrance with the same address. Nothing that is running
 * changes. On failure it returns NULL with a message in `why`, which has WHY_SIZE bytes. */
roster *roster_new(commons *shared, settings *chosen, const roster *previous, char *why);
/* Once nothing can fail any more: gives the running guards and totals their new limits. */
void roster_activate(const roster *self);
roster *roster_hold(roster *self);
/* Takes NULL too. The last one frees it, on any thread. */
void roster_release(roster *self);

/* Both take a NULL roster, and return NULL if it has no such entry. */
const roster_entry *roster_find_service(const roster *self, const service *wanted);
const roster_entry *roster_find_entrance(const roster *self, const entrance *wanted);
/* The slots in use that the entry's listener counts. */
atomic_int *roster_entry_connections(const roster_entry *self);

#endif
