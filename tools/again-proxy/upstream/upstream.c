/* An origin is one --upstream, and an endpoint is one of its addresses. Each origin has a resolver,
 * and this file joins their endpoints in one list. An attempt waits for a look-up only while no
 * origin has endpoints that are fresh enough to use. */
#include "upstream/upstream.h"

#include "upstream/resolver.h"

#include <stdlib.h>

struct upstream {
    endpoint_context context;
    const origin_list *origins;
    resolver *resolvers[MOST_ORIGINS]; /* one for each origin, or NULL while memory is short */
    size_t resolver_count;
    endpoint *endpoints[MOST_ENDPOINTS];
    endpoint_health *healths[MOST_ENDPOINTS]; /* of those endpoints */
    size_t count;
    LIST_HEAD(, lookup_waiter) waiters;
};

static void list_endpoints(upstream *self)
{
    self->count = 0;
    for (size_t i = 0; i < self->resolver_count; i++) {
        const resolver *one = self->resolvers[i];
        for (size_t j = 0; one && j < one->count && self->count < MOST_ENDPOINTS; j++) {
            self->endpoints[self->count] = one->endpoints[j];
            self->healths[self->count++] = one->endpoints[j]->health;
        }
    }
}

/* ---- Waiting for names ---- */

static bool is_worth_waiting(const upstream *self, again_ns now)
{
    bool is_any_pending = false;
    for (size_t i = 0; i < self->resolver_count; i++) {
        const resolver *one = self->resolvers[i];
        if (one && resolver_is_pending(one, now))
            is_any_pending = true;
        else if (one && one->count > 0)
            return false;
    }
    return is_any_pending;
}

void upstream_stop_waiting(lookup_waiter *waiter)
{
    if (waiter->is_waiting)
        LIST_REMOVE(waiter, link);
    waiter->is_waiting = false;
}

static void on_resolver_change(void *owner)
{
    upstream *self = owner;
    list_endpoints(self);
    if (is_worth_waiting(self, again_now()))
        return;
    for (lookup_waiter *one; (one = LIST_FIRST(&self->waiters));) {
        upstream_stop_waiting(one);
        loop_defer(self->context.loop, one->ready);
    }
}

bool upstream_prepare(upstream *self, lookup_waiter *waiter, again_ns now)
{
    bool has_grown = false;
    for (size_t i = 0; i < self->resolver_count; i++) {
        resolver **one = &self->resolvers[i];
        if (!*one)
            *one = resolver_new(&self->context, self->origins->items[i], on_resolver_change, self);
        if (!*one)
            continue;
        size_t before = (*one)->count;
        resolver_refresh(*one, self->count == 0, now);
        has_grown |= (*one)->count != before;
    }
    if (has_grown)
        list_endpoints(self);
    if (!is_worth_waiting(self, now))
        return true;
    if (waiter) {
        waiter->is_waiting = true;
        LIST_INSERT_HEAD(&self->waiters, waiter, link);
    }
    return false;
}

/* ---- Starting, reloading and ending ---- */

upstream *upstream_new(loop *on, balancer *shared)
{
    upstream *self = calloc(1, sizeof *self);
    if (self)
        self->context = (endpoint_context){.loop = on, .balancer = shared};
    return self;
}

/* Takes it out of the list. NULL if there is none for that origin. */
static resolver *take_resolver(upstream *self, const origin *name)
{
    for (size_t i = 0; i < self->resolver_count; i++) {
        resolver *one = self->resolvers[i];
        if (one && origin_equals(&one->origin, name)) {
            self->resolvers[i] = NULL;
            return one;
        }
    }
    return NULL;
}

static void close_resolvers(upstream *self)
{
    for (size_t i = 0; i < self->resolver_count; i++)
        if (self->resolvers[i])
            resolver_close(self->resolvers[i]);
}

void upstream_configure(upstream *self, const origin_list *origins, SSL_CTX *tls, size_t pool_limit)
{
    resolver *kept[MOST_ORIGINS] = {0};
    for (size_t i = 0; i < origins->count; i++)
        kept[i] = take_resolver(self, origins->items[i]);
    close_resolvers(self);
    memcpy(self->resolvers, kept, sizeof kept);
    self->resolver_count = origins->count;
    self->origins = origins;
    self->context.tls = tls;
    self->context.pool_limit = pool_limit;
    list_endpoints(self);
    for (size_t i = 0; i < self->count; i++)
        endpoint_configure(self->endpoints[i]);
    if (LIST_EMPTY(&self->waiters))
        return;
    upstream_prepare(self, NULL, again_now()); /* they may have waited for a name that is gone */
    on_resolver_change(self);
}

void upstream_close(upstream *self)
{
    close_resolvers(self);
    free(self);
}

/* ---- Endpoints ---- */

size_t upstream_endpoint_count(const upstream *self)
{
    return self->count;
}

endpoint *upstream_endpoint(const upstream *self, size_t index)
{
    return self->endpoints[index];
}

bool upstream_has_endpoint(const upstream *self, const endpoint *wanted)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->endpoints[i] == wanted)
            return true;
    return false;
}

bool upstream_has_other_healthy(const upstream *self, const endpoint *failed, again_ns now)
{
    for (size_t i = 0; i < self->count; i++)
        if ((!failed || self->healths[i] != failed->health) &&
            health_is_good(self->healths[i], now))
            return true;
    return false;
}

bool upstream_is_any_available(const upstream *self, again_ns now)
{
    for (size_t i = 0; i < self->count; i++)
        if (health_is_available(self->healths[i], now))
            return true;
    return false;
}

endpoint *upstream_choose(upstream *self, endpoint_search *search, again_ns now)
{
    size_t index = balancer_choose(self->context.balancer, self->healths, self->count, search, now);
    if (index < self->count)
        return self->endpoints[index];
    for (size_t i = 0; i < self->resolver_count; i++)
        if (self->resolvers[i])
            resolver_note_unreachable(self->resolvers[i]);
    return NULL;
}

bool upstream_choose_only(upstream *self, const endpoint *wanted, endpoint_search *search,
                          again_ns now)
{
    return balancer_choose(self->context.balancer, &wanted->health, 1, search, now) == 0;
}

const char *upstream_lookup_error(const upstream *self)
{
    for (size_t i = 0; i < self->resolver_count; i++)
        if (self->resolvers[i] && self->resolvers[i]->lookup_error)
            return gai_strerror(self->resolvers[i]->lookup_error);
    return gai_strerror(EAI_MEMORY);
}
