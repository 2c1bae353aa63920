/* The live state that all workers share, and that outlasts a reload. */
#ifndef PROXY_SERVICE_H
#define PROXY_SERVICE_H

#include "keys/key_store.h"
#include "observe/access_log.h"
#include "observe/metrics.h"
#include "observe/tracer.h"
#include "route/live_settings.h"
#include "upstream/balancer.h"

typedef struct service {
    memory_total memory;
    atomic_int connections;     /* what counts against --max-connections */
    atomic_int orphans;         /* exchanges that go on without their client */
    atomic_int waiting_retries; /* see begin_awaiting_retry in call.c */
    key_store *store;           /* or NULL */
    access_log *log;            /* or NULL */
    tracer *tracer;             /* or NULL */
    metrics *metrics;
    balancer *balancer;

    /* For the main thread only. */
    live_settings *current;
    live_settings *first; /* the store, the log and the listeners point into its settings */
} service;

/* Takes over the settings, and opens the budgets, the certificates, the log and the store. Dies on
 * failure. */
service *service_open(settings *chosen);
/* Takes over one hold on `next`, and makes it `current`. Give it to the workers afterwards. */
void service_configure(service *self, live_settings *next);
/* After the workers' loops have ended. */
void service_close(service *self);

#endif
