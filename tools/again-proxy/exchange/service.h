/* The live state that all workers share, and that outlasts a reload. */
#ifndef PROXY_SERVICE_H
#define PROXY_SERVICE_H

#include "keys/key_store.h"
#include "observe/access_log.h"
#include "observe/metrics.h"
#include "route/live_settings.h"
#include "upstream/balancer.h"

#include <again/fleet.h>

typedef struct service {
    memory_total memory;
    atomic_int connections;     /* what counts against --max-connections */
    atomic_int orphans;         /* exchanges that go on without their client */
    atomic_int waiting_retries; /* see begin_awaiting_retry in calling.c */
    key_store *store;           /* or NULL */
    access_log *log;            /* or NULL */
    metrics *metrics;
    balancer *balancer;

    /* For the main thread only. */
    live_settings *current;
    live_settings *first; /* the store, the log and the listeners point into its settings */
    again_fleet *fleet;   /* or NULL */
    int64_t reloads;
    bool last_reload_failed;
} service;

/* Takes over the settings, and opens the budgets, the certificates, the log and the store. Dies on
 * failure. */
service *service_open(settings *chosen);
/* Reads the settings and the certificates anew, and says how that went. If it returns true, give
 * `current` to the workers. */
bool service_reload(service *self);
/* After the workers' loops have ended. */
void service_close(service *self);
/* -1 without a store. */
int service_store_up(const service *self);
void service_write_metrics(const service *self, buffer *out);

#endif
