/* The live state that all workers share, and that outlasts a reload. */
#ifndef PROXY_SERVICE_H
#define PROXY_SERVICE_H

#include "keys/key_store.h"
#include "observe/access_log.h"
#include "observe/metrics.h"
#include "observe/tracer.h"
#include "route/live_settings.h"
#include "upstream/prober.h"

/* What the process has only one of, whatever its services. */
typedef struct shared_state {
    memory_total memory;
    key_store *store; /* or NULL */
    access_log *log;  /* or NULL */
    tracer *tracer;   /* or NULL */
    metrics *metrics; /* for requests that reach no service, and those of a service with no name */
    settings *first;  /* the store and the log point into them */
} shared_state;

/* Holds the settings, and opens the log, the tracer and the store. Dies on failure. */
void shared_state_open(shared_state *self, settings *chosen);
/* After the workers' loops have ended. */
void shared_state_close(shared_state *self);

/* One of the file's `services`. Without those there is one with no name, which has everything. */
typedef struct service {
    atomic_int holders;
    shared_state *shared;
    char name[LONGEST_SERVICE_NAME + 1];
    memory_total *memory, share; /* its bodies and heads count there: its share, or the whole */
    /* What counts against its max-connections. With a name that is its exchanges, since it may
     * share its clients' connections with other services. */
    atomic_int connections;
    atomic_int orphans;         /* exchanges that go on without their client */
    atomic_int waiting_retries; /* see begin_awaiting_retry in call.c */
    metrics *metrics;
    balancer *balancer;
    prober *prober; /* the main thread's, while the service is in use */
} service;

/* `name` may be NULL. NULL if memory runs out. */
service *service_new(shared_state *shared, const char *name);
service *service_hold(service *self);
/* It accepts NULL. The last one frees it, on any thread. */
void service_release(service *self);

#endif
