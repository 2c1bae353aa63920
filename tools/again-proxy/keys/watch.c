/* The store is polled, because the request that holds the key may be in another proxy. Each watch
 * polls less and less often. When its key is done, all its waiters get the reply. When the key is
 * free, only one is woken, and the rest wait for that one.
 *
 * A watch has its own copy of the key, so waiters can come and go while it polls. Only the store
 * thread frees a watch, when it finds it empty. */
#include "keys/watch.h"

#include "keys/identity.h"
#include "net/loop.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>

static const again_policy backoff = {.delay = AGAIN_MS(5), .max_delay = AGAIN_MS(250)};

typedef struct watch {
    again_key *key;
    digest cookie_key; /* the waiters share one replay, with its cookies */
    waiter_queue waiters;
    again_ns due;
    int64_t polls;
    TAILQ_ENTRY(watch) link;
} watch;

struct watches {
    store_link *link;
    waiters_woken *on_woken;
    void *owner;
    uv_mutex_t lock;         /* for all below, and for each waiter's `watch` */
    void *by_key;            /* a tree of <search.h> */
    TAILQ_HEAD(, watch) all; /* the last to have polled comes last */
    _Atomic again_ns due;    /* it may be read without the lock */
};

static int compare_bytes(again_bytes a, again_bytes b)
{
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

/* The cookie key stands for the request and its credentials too. */
static int compare_watches(const void *one, const void *other)
{
    const again_key *a = ((const watch *)one)->key, *b = ((const watch *)other)->key;
    int order = strcmp(a->key, b->key);
    if (order == 0)
        order = strcmp(a->scope, b->scope);
    if (order == 0)
        order = memcmp(&((const watch *)one)->cookie_key, &((const watch *)other)->cookie_key,
                       sizeof(digest));
    if (order == 0 && a->details->former_scope) /* in a key space, neither has one */
        order = strcmp(a->details->former_scope, b->details->former_scope);
    return order ? order
                 : compare_bytes(a->details->former_credentials, b->details->former_credentials);
}

watches *watches_new(store_link *link, waiters_woken *on_woken, void *owner)
{
    watches *self = allocated(malloc(sizeof *self));
    *self = (watches){.link = link, .on_woken = on_woken, .owner = owner, .due = AGAIN_UNLIMITED};
    TAILQ_INIT(&self->all);
    must(uv_mutex_init(&self->lock));
    return self;
}

/* NULL if memory runs out. */
static watch *watch_for(watches *self, waiter *one)
{
    again_key *key = (again_key *)one->key; /* the search only reads it */
    watch **found =
        tfind(&(watch){.key = key, .cookie_key = *one->cookie_key}, &self->by_key, compare_watches);
    watch *made = found ? NULL : malloc(sizeof *made);
    if (!made)
        return found ? *found : NULL;
    /* With a waiter's token, each poll would find the key acquired once that waiter has it. */
    *made = (watch){.key = identity_copy_key(key, 0),
                    .cookie_key = *one->cookie_key,
                    .due = again_now() + backoff.delay};
    if (!made->key || !tsearch(made, &self->by_key, compare_watches)) {
        free(made->key);
        free(made);
        return NULL;
    }
    TAILQ_INIT(&made->waiters);
    TAILQ_INSERT_TAIL(&self->all, made, link);
    return made;
}

static void free_watch(watches *self, watch *one)
{
    assert(TAILQ_EMPTY(&one->waiters));
    tdelete(one, &self->by_key, compare_watches);
    TAILQ_REMOVE(&self->all, one, link);
    free(one->key);
    free(one);
}

int watches_join(watches *self, waiter *one)
{
    uv_mutex_lock(&self->lock);
    watch *joined = one->watch = watch_for(self, one);
    bool is_sooner = joined && joined->due < self->due;
    if (joined)
        TAILQ_INSERT_TAIL(&joined->waiters, one, link);
    if (is_sooner)
        self->due = joined->due;
    uv_mutex_unlock(&self->lock);
    return joined ? is_sooner : -ENOMEM;
}

static void take_out(watch *from, waiter *one)
{
    TAILQ_REMOVE(&from->waiters, one, link);
    one->watch = NULL;
}

bool watches_leave(watches *self, waiter *one)
{
    uv_mutex_lock(&self->lock);
    watch *left = one->watch;
    if (left)
        take_out(left, one);
    uv_mutex_unlock(&self->lock);
    return left != NULL;
}

again_ns watches_due(const watches *self)
{
    return self->due;
}

static size_t choose_due(watches *self, watch **chosen, size_t most)
{
    again_ns now = again_now();
    size_t count = 0;
    uv_mutex_lock(&self->lock);
    for (watch *one = TAILQ_FIRST(&self->all), *next; one && count < most; one = next) {
        next = TAILQ_NEXT(one, link);
        if (TAILQ_EMPTY(&one->waiters))
            free_watch(self, one);
        else if (one->due <= now)
            chosen[count++] = one;
    }
    uv_mutex_unlock(&self->lock);
    return count;
}

/* How many waiters to wake after a poll with this outcome. */
static size_t waiters_to_wake(const watches *self, int outcome, again_ns now)
{
    if (outcome == AGAIN_KEY_BUSY ||
        (outcome == AGAIN_KEY_IN_DOUBT && store_link_was_down_recently(self->link, now)))
        return 0;
    return outcome == -ENOENT ? 1 : SIZE_MAX; /* only one can have a free key */
}

static void report(watches *self, watch *polled, const again_keys_item *peek)
{
    again_ns now = again_now();
    size_t to_wake = waiters_to_wake(self, peek->outcome, now);
    waiter_queue told = TAILQ_HEAD_INITIALIZER(told);
    uv_mutex_lock(&self->lock);
    polled->polls = to_wake > 0 ? 1 : polled->polls + 1;
    polled->due = now + again_policy_window(&backoff, polled->polls);
    for (waiter *one; to_wake > 0 && (one = TAILQ_FIRST(&polled->waiters)); to_wake--) {
        take_out(polled, one);
        TAILQ_INSERT_TAIL(&told, one, link);
    }
    TAILQ_REMOVE(&self->all, polled, link);
    TAILQ_INSERT_TAIL(&self->all, polled, link);
    uv_mutex_unlock(&self->lock);
    if (TAILQ_EMPTY(&told))
        again_claim_free(peek->claim);
    else
        self->on_woken(self->owner, &told, peek);
}

/* Watches that fall due within the shortest pause share a call to the store. */
static void plan_next_poll(watches *self, bool has_more)
{
    again_ns soonest = again_now() + (has_more ? 0 : backoff.delay), due = AGAIN_UNLIMITED;
    uv_mutex_lock(&self->lock);
    for (watch *one = TAILQ_FIRST(&self->all); one && due > soonest; one = TAILQ_NEXT(one, link))
        due = earlier(due, one->due);
    self->due = due > soonest ? due : soonest;
    uv_mutex_unlock(&self->lock);
}

void watches_poll(watches *self, size_t most)
{
    watch *chosen[LARGEST_BATCH];
    again_keys_item peeks[LARGEST_BATCH];
    size_t count = choose_due(self, chosen, most);
    for (size_t i = 0; i < count; i++)
        peeks[i] = (again_keys_item){.action = AGAIN_KEYS_PEEK, .key = *chosen[i]->key};
    if (count > 0)
        store_link_run(self->link, peeks, count);
    for (size_t i = 0; i < count; i++)
        report(self, chosen[i], &peeks[i]);
    plan_next_poll(self, count == most);
}

void watches_free(watches *self)
{
    for (watch *one = TAILQ_FIRST(&self->all), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        free_watch(self, one);
    }
    uv_mutex_destroy(&self->lock);
    free(self);
}
