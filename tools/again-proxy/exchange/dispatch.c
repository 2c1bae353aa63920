/* A worker has a frontend for each listener, which holds its clients, and a backend for each
 * service, which holds its exchanges. A reload keeps those that stay. One that has left the service
 * table is retired: it gets nothing new, and a timer frees it once it is idle.
 *
 * A worker cannot refuse a reload. So the main thread makes the new frontends and backends, while
 * it can still give up, and sends them along with the table. */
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

struct dispatch_update {
    task message;
    dispatch *home;
    service_table *next;
    LIST_HEAD(, backend) backends; /* those that `next` adds, as are the frontends */
    LIST_HEAD(, frontend) frontends;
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

static frontend *find_frontend(const dispatch *self, const binding *wanted)
{
    frontend *one = LIST_FIRST(&self->frontends);
    while (one && one->binding != wanted)
        one = LIST_NEXT(one, link);
    return one;
}

void dispatch_accept(dispatch *self, const binding *through, int socket, const address *peer)
{
    frontend *one = find_frontend(self, through);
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

static void free_backends(backend *first)
{
    for (backend *one = first, *next; one; one = next) {
        next = LIST_NEXT(one, link);
        free_backend(one);
    }
}

static void free_frontends(frontend *first)
{
    for (frontend *one = first, *next; one; one = next) {
        next = LIST_NEXT(one, link);
        free_frontend(one);
    }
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

void dispatch_retire_unused(dispatch *self)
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

/* ---- Taking an update, on the worker ---- */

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

static backend *find_backend(const dispatch *self, const service *wanted)
{
    backend *one = LIST_FIRST(&self->backends);
    while (one->exchanges.service != wanted)
        one = LIST_NEXT(one, link);
    return one;
}

static void adopt_parts(dispatch *self, dispatch_update *from)
{
    for (backend *one; (one = LIST_FIRST(&from->backends));) {
        LIST_REMOVE(one, link);
        LIST_INSERT_HEAD(&self->backends, one, link);
    }
    for (frontend *one; (one = LIST_FIRST(&from->frontends));) {
        LIST_REMOVE(one, link);
        LIST_INSERT_HEAD(&self->frontends, one, link);
    }
}

static void take_update(task *message)
{
    dispatch_update *update = CONTAINER_OF(message, dispatch_update, message);
    dispatch *self = update->home;
    adopt_parts(self, update);
    for (frontend *one = LIST_FIRST(&self->frontends); one; one = LIST_NEXT(one, link)) {
        one->count = 0;
        one->server.on_request = on_request;
        one->server.arg = one;
    }
    service_table *next = update->next;
    for (const service_entry *one = next->entries; one < next->entries + next->count; one++) {
        exchanges *its = &find_backend(self, one->service)->exchanges;
        exchanges_configure(its, live_settings_hold(one->live));
        add_to_frontend(find_frontend(self, one->binding), its);
    }
    service_table_release(self->services);
    self->services = next;
    free(update);
    dispatch_retire_unused(self);
}

/* ---- Making an update, on the main thread ---- */

static bool add_backend(dispatch_update *self, service *running)
{
    backend *added = calloc(1, sizeof *added);
    if (!added || !exchanges_open(&added->exchanges, running, self->home->loop)) {
        free(added);
        return false;
    }
    LIST_INSERT_HEAD(&self->backends, added, link);
    return true;
}

static bool add_frontend(dispatch_update *self, const service_entry *first)
{
    frontend *added = calloc(1, sizeof *added);
    if (!added)
        return false;
    added->home = self->home;
    added->freed_at = AGAIN_UNLIMITED;
    added->binding = binding_hold(first->binding);
    added->server = (server){.loop = self->home->loop,
                             .limits = &added->limits,
                             .connections = service_entry_connections(first)};
    LIST_INSERT_HEAD(&self->frontends, added, link);
    return true;
}

dispatch_update *dispatch_prepare(dispatch *self, const service_table *current, service_table *next)
{
    dispatch_update *update = malloc(sizeof *update);
    if (!update)
        return NULL;
    *update = (dispatch_update){
        .message.run = take_update, .home = self, .next = service_table_hold(next)};
    for (const service_entry *one = next->entries; one < next->entries + next->count; one++) {
        bool is_new_service = !service_table_find(current, one->service);
        bool is_new_listener = !service_table_find_binding(current, one->binding) &&
                               service_table_find_binding(next, one->binding) == one;
        if ((is_new_service && !add_backend(update, one->service)) ||
            (is_new_listener && !add_frontend(update, one))) {
            dispatch_discard(update);
            return NULL;
        }
    }
    return update;
}

void dispatch_commit(dispatch_update *update)
{
    loop_post(update->home->loop, &update->message);
}

void dispatch_discard(dispatch_update *update)
{
    if (!update)
        return;
    free_backends(LIST_FIRST(&update->backends));
    free_frontends(LIST_FIRST(&update->frontends));
    service_table_release(update->next);
    free(update);
}

dispatch *dispatch_new(loop *on, service_table *first)
{
    dispatch *self = allocated(calloc(1, sizeof *self));
    self->loop = on;
    self->shared = first->entries->service->shared;
    timer_init(&self->sweep, on, sweep);
    dispatch_update *update = allocated(dispatch_prepare(self, NULL, first));
    take_update(&update->message);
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
    free_backends(LIST_FIRST(&self->backends));
    timer_close(&self->sweep, NULL);
}

void dispatch_free(dispatch *self)
{
    free_frontends(LIST_FIRST(&self->frontends));
    service_table_release(self->services);
    free(self);
}
