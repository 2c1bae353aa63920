/* A worker has a frontend for each listener, which holds its clients, and a backend for each
 * service, which holds its exchanges. A reload keeps those that stay. One that has left the service
 * table is retired: it gets nothing new, and a timer frees it once it is idle. */
#include "exchange/dispatch.h"

#include "config/services.h"

#include <stdlib.h>
#include <unistd.h>

#define SWEEP_INTERVAL AGAIN_MS(100)

typedef struct backend {
    LIST_ENTRY(backend) link;
    exchanges exchanges;
    bool is_retired;
    again_ns ends_at; /* once it is retired: when its requests are ended */
} backend;

typedef struct frontend {
    LIST_ENTRY(frontend) link;
    dispatch *home;
    binding *binding;
    server server;
    client_limits limits;
    exchanges *services[MOST_SERVICES];
    size_t count;      /* 0 once it is retired */
    again_ns freed_at; /* a while after its last client, whose closing is deferred */
} frontend;

struct dispatch {
    loop *loop;
    shared_state *shared;
    service_table *services;
    LIST_HEAD(, backend) backends;
    LIST_HEAD(, frontend) frontends;
    timer sweep;
};

/* ---- Choosing a service ---- */

static void on_request(void *arg, client *from, request *head, problem found)
{
    frontend *self = arg;
    const char *host = fields_get(&head->fields, FIELD_HOST);
    exchanges *chosen = NULL;
    for (size_t i = 0; i < self->count; i++) {
        const settings *its = self->services[i]->live->settings;
        if ((host && service_names_host(its, host)) ||
            (!chosen && service_takes_unnamed_host(its, host)))
            chosen = self->services[i];
    }
    if (chosen) {
        exchanges_begin(chosen, from, head, found);
        return;
    }
    const shared_state *shared = self->home->shared;
    problem kind = found ? found : self->count ? UNKNOWN_HOST : SHUTTING_DOWN;
    refuse_without_exchange(from, head, kind, shared->metrics, shared->log);
}

void dispatch_accept(dispatch *self, const binding *through, int socket, const address *peer)
{
    frontend *one = LIST_FIRST(&self->frontends);
    while (one && one->binding != through)
        one = LIST_NEXT(one, link);
    if (one && one->count > 0)
        server_accept(&one->server, socket, peer, one->services[0]->live->client_tls);
    else
        close(socket);
}

/* ---- Retiring ---- */

static void free_backend(backend *self)
{
    LIST_REMOVE(self, link);
    exchanges_close(&self->exchanges);
    free(self);
}

static void free_frontend(frontend *self)
{
    LIST_REMOVE(self, link);
    binding_release(self->binding);
    free(self);
}

static void sweep(timer *due)
{
    dispatch *self = CONTAINER_OF(due, dispatch, sweep);
    again_ns now = again_now();
    bool is_any_left = false;
    for (backend *one = LIST_FIRST(&self->backends), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (!one->is_retired)
            continue;
        if (exchanges_are_idle(&one->exchanges)) {
            free_backend(one);
            continue;
        }
        is_any_left = true;
        if (now >= one->ends_at && !one->exchanges.is_stopping)
            exchanges_stop(&one->exchanges);
        if (now >= one->ends_at)
            exchanges_give_up_late_replies(&one->exchanges);
    }
    for (frontend *one = LIST_FIRST(&self->frontends), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (now >= one->freed_at) {
            free_frontend(one);
            continue;
        }
        is_any_left |= one->count == 0;
        if (one->count == 0 && LIST_EMPTY(&one->server.clients))
            one->freed_at = now + SWEEP_INTERVAL;
    }
    timer_set(due, is_any_left ? now + SWEEP_INTERVAL : AGAIN_UNLIMITED);
}

static void retire_the_absent(dispatch *self)
{
    for (backend *one = LIST_FIRST(&self->backends); one; one = LIST_NEXT(one, link)) {
        if (one->is_retired || service_table_find(self->services, one->exchanges.service))
            continue;
        one->is_retired = true;
        one->ends_at = again_now() + self->services->top->drain_timeout;
    }
    for (frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link))
        if ((one->count == 0 || one->binding->is_closed) && one->server.stage == SERVING)
            server_enter_stage(&one->server, DRAINING);
    sweep(&self->sweep);
}

/* ---- Configuring ---- */

static backend *configure_backend(dispatch *self, const service_entry *wanted)
{
    backend *one = LIST_FIRST(&self->backends);
    while (one && one->exchanges.service != wanted->service)
        one = LIST_NEXT(one, link);
    if (!one) {
        one = allocated(calloc(1, sizeof *one));
        exchanges_open(&one->exchanges, wanted->service, self->loop);
        LIST_INSERT_HEAD(&self->backends, one, link);
    }
    exchanges_configure(&one->exchanges, live_settings_hold(wanted->live));
    return one;
}

static frontend *find_or_add_frontend(dispatch *self, const service_entry *wanted)
{
    frontend *one = LIST_FIRST(&self->frontends);
    while (one && one->binding != wanted->binding)
        one = LIST_NEXT(one, link);
    if (one)
        return one;
    one = allocated(calloc(1, sizeof *one));
    one->home = self;
    one->freed_at = AGAIN_UNLIMITED;
    one->binding = binding_hold(wanted->binding);
    one->server = (server){.loop = self->loop,
                           .limits = &one->limits,
                           .connections = service_entry_connections(wanted)};
    LIST_INSERT_HEAD(&self->frontends, one, link);
    return one;
}

/* A frontend has as many slots as its services have together. With nothing to choose, its requests
 * go straight to their service. */
static void add_to_frontend(frontend *self, exchanges *added)
{
    const settings *its = added->live->settings;
    if (self->count == 0)
        self->limits = its->limits;
    else
        self->limits.max_connections += its->limits.max_connections;
    self->services[self->count++] = added;
    bool is_direct = self->count == 1 && !its->hosts && !its->removed_hosts;
    self->server.on_request = is_direct ? exchanges_begin : on_request;
    self->server.arg = is_direct ? (void *)added : self;
}

void dispatch_configure(dispatch *self, service_table *next)
{
    for (frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link)) {
        one->count = 0;
        one->server.on_request = on_request;
        one->server.arg = one;
    }
    for (const service_entry *one = next->entries; one < next->entries + next->count; one++)
        add_to_frontend(find_or_add_frontend(self, one), &configure_backend(self, one)->exchanges);
    service_table_release(self->services);
    self->services = next;
    retire_the_absent(self);
}

dispatch *dispatch_new(loop *on, service_table *first)
{
    dispatch *self = allocated(calloc(1, sizeof *self));
    self->loop = on;
    self->shared = first->entries->service->shared;
    timer_init(&self->sweep, on, sweep);
    dispatch_configure(self, first);
    return self;
}

/* ---- Ending ---- */

void dispatch_for_each_service(dispatch *self, void (*act)(exchanges *each))
{
    for (backend *one = LIST_FIRST(&self->backends); one; one = LIST_NEXT(one, link))
        act(&one->exchanges);
}

void dispatch_enter_stage(dispatch *self, server_stage stage)
{
    /* The answers of the requests that are ended have to say that their connections close. */
    for (frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link))
        one->server.stage = stage;
    if (stage == STOPPING)
        dispatch_for_each_service(self, exchanges_stop);
    for (frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link))
        server_enter_stage(&one->server, stage);
}

bool dispatch_is_idle(const dispatch *self)
{
    for (const backend *one = LIST_FIRST(&self->backends); one; one = LIST_NEXT(one, link))
        if (!exchanges_are_idle(&one->exchanges))
            return false;
    for (const frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link))
        if (!LIST_EMPTY(&one->server.clients))
            return false;
    return true;
}

void dispatch_close(dispatch *self)
{
    for (backend *one = LIST_FIRST(&self->backends), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        free_backend(one);
    }
    timer_close(&self->sweep, NULL);
}

void dispatch_free(dispatch *self)
{
    for (frontend *one = LIST_FIRST(&self->frontends), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        free_frontend(one);
    }
    service_table_release(self->services);
    free(self);
}
