/* One version of the whole configuration: each service with its live settings and its listener.
 * The main thread makes a new one at each reload, and gives it to the workers. */
#ifndef PROXY_SERVICE_TABLE_H
#define PROXY_SERVICE_TABLE_H

#include "exchange/service.h"

/* What the workers share of one listener. It lasts for as long as its address is in use. */
typedef struct binding {
    atomic_int holders;
    atomic_int arriving; /* connections that were accepted, and have not reached their worker yet */
    atomic_int connections; /* its slots in use, if its services have names */
    atomic_bool is_closed;  /* so its connections close once they are idle */
} binding;

binding *binding_hold(binding *self);
void binding_release(binding *self);

typedef struct service_entry {
    service *service;
    live_settings *live;
    binding *binding;
} service_entry;

typedef struct service_table {
    atomic_int holders;
    settings *top;
    size_t count;
    service_entry entries[];
} service_table;

/* Takes over the settings, even if it fails. It keeps each service of `previous`, which may be
 * NULL, that has the same name, and each binding with the same address. Nothing that is running
 * changes. On failure it returns NULL with a message in `why`, which has WHY_SIZE bytes. */
service_table *service_table_new(shared_state *shared, settings *chosen,
                                 const service_table *previous, char *why);
/* Once nothing can fail any more: gives the running guards and totals their new limits. */
void service_table_activate(const service_table *self);
service_table *service_table_hold(service_table *self);
/* Takes NULL too. The last one frees it, on any thread. */
void service_table_release(service_table *self);

/* Both accept a NULL table, and return NULL if it has no such entry. */
const service_entry *service_table_find(const service_table *self, const service *wanted);
const service_entry *service_table_find_binding(const service_table *self, const binding *wanted);
/* The slots in use that the entry's listener counts. */
atomic_int *service_entry_connections(const service_entry *self);

#endif
