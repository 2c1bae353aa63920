/* Only one look-up of the name runs at a time. An answer is refreshed in the background once it is
 * 5 s old. A look-up is worth waiting for only if there is no answer, or it is much older, or all
 * its addresses have failed. If there is an old answer the wait is a second at most, and that
 * answer is kept while the name server is down. */
#include "upstream/resolver.h"

#include <pthread.h>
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

static void on_lookup(resolver *self, int error, const struct addrinfo *found)
{
    self->lookup = NULL;
    self->is_suspect = false;
    self->lookup_error = error;
    self->answered_at = again_now();
    if (!error)
        adopt_answer(self, found);
    end_wait(&self->wait_timer);
}

/* ---- One look-up ---- */

/* getaddrinfo blocks, and cannot be interrupted. libuv's pool runs only two look-ups at a time for
 * the whole process, so one name that hangs would hold up all others, and the proxy's exit too.
 * Each look-up therefore has a detached thread of its own. The thread and the loop both hold the
 * look-up, and the last to let go frees it. */
struct lookup {
    uv_async_t answered;
    resolver *owner;
    origin name;
    atomic_int holders;

    pthread_mutex_t lock; /* for the rest */
    bool is_cancelled;    /* so `answered` must not be used */
    int error;
    struct addrinfo *found;
};

static void release(lookup *self)
{
    if (--self->holders > 0)
        return;
    if (self->found)
        freeaddrinfo(self->found);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void *run_thread(void *arg)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    lookup *self = arg;
    struct addrinfo *found = NULL;
    int error = getaddrinfo(self->name.host, self->name.port, &hints, &found);
    pthread_mutex_lock(&self->lock);
    self->error = error;
    self->found = error ? NULL : found;
    if (!self->is_cancelled)
        uv_async_send(&self->answered);
    pthread_mutex_unlock(&self->lock);
    release(self);
    return NULL;
}

static void on_closed(uv_handle_t *answered)
{
    release((lookup *)answered);
}

/* Its owner hears no more of it, and the loop does not wait for the answer. */
static void lookup_cancel(lookup *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_cancelled = true;
    pthread_mutex_unlock(&self->lock);
    uv_close((uv_handle_t *)&self->answered, on_closed);
}

static void on_answered(uv_async_t *answered)
{
    lookup *self = (lookup *)answered;
    lookup_cancel(self); /* its lock also makes the answer visible to this thread */
    on_lookup(self->owner, self->error, self->found);
}

/* NULL if there is no memory or no thread for it. */
static lookup *lookup_begin(resolver *owner)
{
    lookup *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lookup){
        .owner = owner, .name = owner->origin, .holders = 2, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (uv_async_init(&owner->context->loop->uv, &self->answered, on_answered) != 0) {
        free(self);
        return NULL;
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_thread, self) != 0) {
        self->holders--;
        lookup_cancel(self);
        return NULL;
    }
    pthread_detach(thread);
    return self;
}

/* ---- When to look up ---- */

static void begin_lookup(resolver *self, again_ns now)
{
    self->asked_at = now;
    self->lookup = lookup_begin(self);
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
