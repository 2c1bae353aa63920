/* The store is polled, because the request that holds the key may be in another proxy. Each watch
 * polls less and less often. When its key is done, all its waiters get the reply. When the key is
 * free, only one is woken, and the rest wait for that one.
 *
 * A watch has its own copy of the key, so waiters can come and go while it polls. Only the store
 * thread frees a watch, when it finds it empty. */
#include "keys/watches.h"

#include "keys/key_copy.h"
#include "keys/replay.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>

static const again_policy backoff = {.delay = AGAIN_MS(5), .max_delay = AGAIN_MS(250)};

typedef struct watch {
    again_key *key;
    digest cookie_key; /* the waiters share one replay, with its cookies */
    operation_queue waiters;
    again_ns due;
    int64_t polls;
    TAILQ_ENTRY(watch) link;
} watch;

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
    if (order == 0)
        order = strcmp(a->details->former_scope, b->details->former_scope);
    return order ? order
                 : compare_bytes(a->details->former_credentials, b->details->former_credentials);
}

void watches_init(watches *self, store_link *link, memory_total *memory)
{
    *self = (watches){.link = link, .memory = memory, .due = AGAIN_UNLIMITED};
    TAILQ_INIT(&self->all);
    must(uv_mutex_init(&self->lock));
}

/* NULL if memory runs out. */
static watch *watch_for(watches *self, store_operation *waiter)
{
    again_key *key = &waiter->item.key;
    watch **found = tfind(&(watch){.key = key, .cookie_key = *waiter->cookie_key}, &self->by_key,
                          compare_watches);
    watch *made = found ? NULL : malloc(sizeof *made);
    if (!made)
        return found ? *found : NULL;
    /* With a waiter's token, each poll would find the key acquired once that waiter has it. */
    *made = (watch){.key = key_copy(key, 0),
                    .cookie_key = *waiter->cookie_key,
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

bool watches_join(watches *self, store_operation *waiter)
{
    uv_mutex_lock(&self->lock);
    watch *joined = waiter->watch = watch_for(self, waiter);
    bool is_sooner = joined && joined->due < self->due;
    if (joined)
        TAILQ_INSERT_TAIL(&joined->waiters, waiter, link);
    if (is_sooner)
        self->due = joined->due;
    uv_mutex_unlock(&self->lock);
    if (!joined)
        store_operation_send_back(waiter, -ENOMEM);
    return is_sooner;
}

static void take_out(watch *from, store_operation *waiter)
{
    TAILQ_REMOVE(&from->waiters, waiter, link);
    waiter->watch = NULL;
}

void watches_leave(watches *self, store_operation *waiter)
{
    uv_mutex_lock(&self->lock);
    watch *left = waiter->watch;
    if (left)
        take_out(left, waiter);
    uv_mutex_unlock(&self->lock);
    if (left)
        store_operation_send_back(waiter, AGAIN_KEY_BUSY);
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

/* How many waiters to send back after a poll with this outcome. */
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
    operation_queue told = TAILQ_HEAD_INITIALIZER(told);
    uv_mutex_lock(&self->lock);
    polled->polls = to_wake > 0 ? 1 : polled->polls + 1;
    polled->due = now + again_policy_window(&backoff, polled->polls);
    for (store_operation *one; to_wake > 0 && (one = TAILQ_FIRST(&polled->waiters)); to_wake--) {
        take_out(polled, one);
        TAILQ_INSERT_TAIL(&told, one, link);
    }
    TAILQ_REMOVE(&self->all, polled, link);
    TAILQ_INSERT_TAIL(&self->all, polled, link);
    uv_mutex_unlock(&self->lock);

    store_operation *first = TAILQ_FIRST(&told);
    if (!first) {
        again_claim_free(peek->claim);
        return;
    }
    first->item.claim = peek->claim;
    first->item.outcome = peek->outcome;
    first->item.flags = peek->flags;
    replay_take(first, self->memory);
    replay_share(&told, self->memory);
    store_operations_send_back(&told);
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

void watches_close(watches *self)
{
    for (watch *one = TAILQ_FIRST(&self->all), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        free_watch(self, one);
    }
    uv_mutex_destroy(&self->lock);
}
