/* Only one look-up of the name runs at a time. An answer is refreshed in
 * the background once it is 5 s old. A look-up is worth waiting for only if there is no answer, or
 * it is much older, or all its addresses have failed. If there is an old answer the wait is a
 * second at most, and that answer is kept while the name server is down. */
#include "upstream/resolver.h"

#include <stdlib.h>

#define REFRESH_AFTER AGAIN_SECONDS(5)
#define STALE_AFTER AGAIN_SECONDS(10)
#define LONGEST_LOOKUP_WAIT AGAIN_SECONDS(1)
/* For a name that has no address, while other names serve. */
#define RETRY_AFTER AGAIN_SECONDS(1)

static size_t index_of(endpoint *const *list, size_t count, const address *wanted)
{
    size_t index = 0;
    while (index < count && memcmp(&list[index]->address.any, &wanted->any, wanted->size) != 0)
        index++;
    return index;
}

/* An address that stays keeps its endpoint, and with it its connections. */
static void adopt_answer(resolver *self, const struct addrinfo *found)
{
    endpoint *fresh[MOST_ENDPOINTS];
    size_t count = 0;
    for (; found && count < MOST_ENDPOINTS; found = found->ai_next) {
        address at = {.size = found->ai_addrlen};
        memcpy(&at.any, found->ai_addr, at.size);
        size_t old = index_of(self->endpoints, self->count, &at);
        if (index_of(fresh, count, &at) < count)
            continue;
        fresh[count] = old < self->count ? self->endpoints[old]
                                         : endpoint_new(self->context, &self->origin, &at);
        count += fresh[count] != NULL;
    }
    for (size_t i = 0; i < self->count; i++)
        if (index_of(fresh, count, &self->endpoints[i]->address) == count)
            endpoint_retire(self->endpoints[i]);
    memcpy(self->endpoints, fresh, count * sizeof(endpoint *));
    self->count = count;
}

static void free_resolver(timer *wait_timer)
{
    free(CONTAINER_OF(wait_timer, resolver, wait_timer));
}

static void end_wait(timer *wait_timer)
{
    resolver *self = CONTAINER_OF(wait_timer, resolver, wait_timer);
    timer_set(wait_timer, AGAIN_UNLIMITED);
    self->on_change(self->owner);
}

static void on_lookup(void *owner, int error, const struct addrinfo *found)
{
    resolver *self = owner;
    self->lookup = NULL;
    self->is_suspect = false;
    self->lookup_error = error;
    self->answered_at = again_now();
    if (!error)
        adopt_answer(self, found);
    end_wait(&self->wait_timer);
}

static void begin_lookup(resolver *self, again_ns now)
{
    self->asked_at = now;
    self->lookup =
        lookup_begin(self->context->loop, self->origin.host, self->origin.port, on_lookup, self);
    self->lookup_error = self->lookup ? 0 : EAI_MEMORY;
    if (self->lookup && self->count > 0)
        timer_set(&self->wait_timer, now + LONGEST_LOOKUP_WAIT);
}

void resolver_refresh(resolver *self, bool is_urgent, again_ns now)
{
    if (self->origin.fixed.size && self->count == 0) {
        self->endpoints[0] = endpoint_new(self->context, &self->origin, &self->origin.fixed);
        self->count = self->endpoints[0] != NULL;
    }
    if (self->origin.fixed.size || self->lookup)
        return;
    again_ns age = now - self->answered_at;
    bool lacks_answer = self->count == 0 && (is_urgent || !self->answered_at || age > RETRY_AFTER);
    if (lacks_answer || self->is_suspect || age > REFRESH_AFTER)
        begin_lookup(self, now);
}

bool resolver_is_pending(const resolver *self, again_ns now)
{
    if (!self->lookup || self->count == 0)
        return self->lookup != NULL;
    bool is_stale = self->is_suspect || now - self->answered_at > STALE_AFTER;
    return is_stale && now - self->asked_at < LONGEST_LOOKUP_WAIT;
}

void resolver_note_unreachable(resolver *self)
{
    self->is_suspect = true;
}

resolver *resolver_new(endpoint_context *context, const origin *name,
                       void (*on_change)(void *owner), void *owner)
{
    resolver *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (resolver){.origin = *name, .context = context, .on_change = on_change, .owner = owner};
    timer_init(&self->wait_timer, context->loop, end_wait);
    return self;
}

void resolver_close(resolver *self)
{
    while (self->count > 0)
        endpoint_retire(self->endpoints[--self->count]);
    if (self->lookup)
        lookup_cancel(self->lookup);
    timer_set(&self->wait_timer, AGAIN_UNLIMITED);
    timer_close(&self->wait_timer, free_resolver);
}
