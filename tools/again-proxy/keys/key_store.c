/* Workers queue operations under a lock. The thread takes as many as fit in a batch, commits them
 * together, and sends each worker one message with all of that worker's results. After each batch
 * it runs at most one background job: polling for waiting duplicates (watch.c), or one of the
 * link's chores (store_link.c).
 *
 * Operations on keys that we hold go before lookups, which are claims and peeks, so that a flood of
 * new requests cannot make a lease lapse. */
#include "keys/key_store.h"

#include "keys/stored_reply.h"

#include <assert.h>
#include <stdlib.h>

/* A lookup that has queued for this long fails without being tried, so that an unresponsive store
 * builds no backlog. */
#define LONGEST_QUEUEING AGAIN_SECONDS(5)
/* A batch may hold a quarter of --max-memory. */
enum { MEMORY_SHARE = 4 };

typedef TAILQ_HEAD(operation_queue, store_operation) operation_queue;

typedef struct batch {
    operation_queue operations;
    size_t count;
    uint64_t bytes;
} batch;

struct key_store {
    again_keys_settings settings;
    memory_total *memory;
    store_link *link;
    watches *watches;
    uv_thread_t thread;

    uv_mutex_t lock;
    uv_cond_t has_work;
    operation_queue lookups, others;
    bool is_stopping;

    /* Only the thread uses these. */
    again_keys_item items[LARGEST_BATCH];
    buffer loaded[LARGEST_BATCH]; /* those records of the batch that were spooled */
};

/* ---- Sending results back ---- */

/* One message delivers a whole list of operations, which are linked to its first. */
static void deliver(task *message)
{
    for (store_operation *one = CONTAINER_OF(message, store_operation, message), *next; one;
         one = next) {
        next = TAILQ_NEXT(one, link);
        one->on_done(one);
    }
}

/* Empties the queue, with one message for each loop. */
static void send_back(operation_queue *done)
{
    for (store_operation *first; (first = TAILQ_FIRST(done));) {
        operation_queue same = TAILQ_HEAD_INITIALIZER(same);
        for (store_operation *one = first, *next; one; one = next) {
            next = TAILQ_NEXT(one, link);
            if (one->sender != first->sender)
                continue;
            TAILQ_REMOVE(done, one, link);
            TAILQ_INSERT_TAIL(&same, one, link);
        }
        first->message.run = deliver;
        loop_post(first->sender, &first->message);
    }
}

/* For one that is in no queue. */
static void send_one_back(store_operation *self, int outcome)
{
    operation_queue alone = TAILQ_HEAD_INITIALIZER(alone);
    self->item.outcome = outcome;
    TAILQ_INSERT_TAIL(&alone, self, link);
    send_back(&alone);
}

static problem unpack(store_operation *self, memory_total *memory)
{
    const again_keys_item *item = &self->item;
    int32_t code;
    again_bytes result;
    if (item->outcome != AGAIN_KEY_REPLAY)
        return REPLY_UNREADABLE;
    if (again_claim_result(item->claim, &code, &result) != 0)
        return REPLY_NOT_KEPT;
    return stored_reply_unpack(code, (span){result.data, result.size}, self->cookie_key, memory,
                               &self->replay);
}

/* Gives the operation its replay if the key is done. A damaged record counts as a replay that
 * cannot be read. The claim's copy of the result is not charged to the total, so it is freed at
 * once. */
static void take_outcome(key_store *self, store_operation *one, const again_keys_item *done)
{
    again_keys_item *item = &one->item;
    item->claim = done->claim;
    item->outcome = done->outcome;
    item->flags = done->flags;
    if (!item_looks_up(item) ||
        (item->outcome != AGAIN_KEY_REPLAY && !(item->flags & AGAIN_KEYS_ITEM_DAMAGED)))
        return;
    problem found = unpack(one, self->memory);
    again_claim_free(item->claim);
    item->claim = NULL;
    item->outcome = found == OUT_OF_MEMORY ? -ENOMEM : AGAIN_KEY_REPLAY;
    if (found && found != OUT_OF_MEMORY)
        one->replay = reply_from_problem(found, NULL);
}

/* The first waiter takes the peek's claim and reads the replay, and the others get copies. */
static void on_woken(void *owner, waiter_queue *woken, const again_keys_item *peek)
{
    key_store *self = owner;
    operation_queue told = TAILQ_HEAD_INITIALIZER(told);
    size_t count = 0;
    for (waiter *each = TAILQ_FIRST(woken); each; each = TAILQ_NEXT(each, link), count++) {
        store_operation *one = CONTAINER_OF(each, store_operation, waiter);
        TAILQ_INSERT_TAIL(&told, one, link);
    }
    store_operation *first = CONTAINER_OF(TAILQ_FIRST(woken), store_operation, waiter);
    take_outcome(self, first, peek);
    stored_reply_expect_copies(&first->replay, count - 1, self->memory);
    for (store_operation *one = first; (one = TAILQ_NEXT(one, link));) {
        one->item.outcome = first->item.outcome;
        if (one->item.outcome == AGAIN_KEY_REPLAY &&
            !stored_reply_copy(&first->replay, self->memory, &one->replay))
            one->item.outcome = -ENOMEM;
    }
    send_back(&told);
}

/* ---- Running a batch ---- */

static bool load_record(const body *record, buffer *into)
{
    if (!buffer_resize(into, (size_t)record->size))
        return false;
    while (into->size < into->room) {
        span piece =
            body_read(record, into->size, into->room - into->size, into->data + into->size);
        if (piece.size == 0)
            return false;
        into->size += piece.size;
    }
    return true;
}

/* If a spooled record cannot be read back, the key is done all the same. */
static again_keys_item item_for(const store_operation *one, buffer *loaded)
{
    again_keys_item item = one->item;
    if (item.action != AGAIN_KEYS_COMPLETE)
        return item;
    if (!one->record->is_on_disk)
        item.result = (again_bytes){one->record->memory.data, one->record->memory.size};
    else if (load_record(one->record, loaded))
        item.result = (again_bytes){loaded->data, loaded->size};
    else
        item.action = AGAIN_KEYS_COMPLETE_WITHOUT_RESULT;
    return item;
}

/* Whether a claim may have been refused only because of a lost one, which is undone next. */
static bool needs_second_try(key_store *self, const store_operation *one)
{
    int outcome = one->item.outcome;
    bool is_held = outcome == AGAIN_KEY_BUSY || outcome == AGAIN_KEY_IN_DOUBT ||
                   outcome == AGAIN_KEY_MISMATCH || outcome == AGAIN_KEY_USED;
    return is_held && !one->is_second_try && store_link_may_free(self->link, &one->item.key);
}

static void try_again(key_store *self, store_operation *one)
{
    again_claim_free(one->item.claim);
    one->item.claim = NULL;
    one->is_second_try = true;
    uv_mutex_lock(&self->lock);
    TAILQ_INSERT_HEAD(&self->lookups, one, link);
    one->is_queued_lookup = true;
    uv_mutex_unlock(&self->lock);
}

static void run_batch(key_store *self, batch *work)
{
    size_t i = 0;
    for (store_operation *one = TAILQ_FIRST(&work->operations); one;
         one = TAILQ_NEXT(one, link), i++)
        self->items[i] = item_for(one, &self->loaded[i]);
    store_link_commit(self->link, self->items, work->count);

    i = 0;
    for (store_operation *one = TAILQ_FIRST(&work->operations), *next; one; one = next, i++) {
        next = TAILQ_NEXT(one, link);
        buffer_clear(&self->loaded[i]);
        take_outcome(self, one, &self->items[i]);
        if (needs_second_try(self, one)) {
            TAILQ_REMOVE(&work->operations, one, link);
            try_again(self, one);
        }
    }
    send_back(&work->operations);
}

/* ---- Filling a batch ---- */

static uint64_t room_for_batch(const key_store *self)
{
    return (uint64_t)self->memory->limit / MEMORY_SHARE;
}

/* Nobody knows beforehand whether a lookup will find a result, so it counts as the largest. */
static uint64_t most_bytes_for(const key_store *self, const store_operation *one)
{
    if (item_looks_up(&one->item))
        return self->settings.max_result_size;
    return one->item.action == AGAIN_KEYS_COMPLETE ? one->record->size : 0;
}

static void fill_batch(const key_store *self, batch *work, operation_queue *from)
{
    for (store_operation *one; work->count < LARGEST_BATCH && (one = TAILQ_FIRST(from));) {
        uint64_t bytes = work->bytes + most_bytes_for(self, one);
        if (work->count > 0 && bytes > room_for_batch(self))
            return;
        TAILQ_REMOVE(from, one, link);
        one->is_queued_lookup = false;
        TAILQ_INSERT_TAIL(&work->operations, one, link);
        work->count++;
        work->bytes = bytes;
    }
}

static void expire_lookups(key_store *self, operation_queue *expired)
{
    again_ns oldest = again_now() - LONGEST_QUEUEING;
    for (store_operation *one; (one = TAILQ_FIRST(&self->lookups)) && one->sent < oldest;) {
        TAILQ_REMOVE(&self->lookups, one, link);
        one->is_queued_lookup = false;
        one->item.outcome = -EAGAIN;
        TAILQ_INSERT_TAIL(expired, one, link);
    }
}

/* ---- Background jobs ---- */

static size_t most_peeks(const key_store *self)
{
    uint64_t fitting = room_for_batch(self) / self->settings.max_result_size;
    return fitting < 1 ? 1 : fitting < LARGEST_BATCH ? (size_t)fitting : LARGEST_BATCH;
}

static again_ns next_background_job_due(const key_store *self)
{
    return earlier(watches_due(self->watches), store_link_chore_due(self->link));
}

/* Runs the job that has been due the longest, if any is due. */
static void run_background_job(key_store *self)
{
    again_ns due = next_background_job_due(self);
    if (due > again_now())
        return;
    if (due == store_link_chore_due(self->link))
        store_link_do_chore(self->link, most_peeks(self));
    else
        watches_poll(self->watches, most_peeks(self));
}

/* ---- The thread ---- */

/* Waits for operations, and fills the batch. It stays empty if a background job falls due first.
 * False once it is time to stop. */
static bool await_batch(key_store *self, batch *work)
{
    operation_queue expired = TAILQ_HEAD_INITIALIZER(expired);
    uv_mutex_lock(&self->lock);
    again_ns wait = next_background_job_due(self) - again_now();
    if (TAILQ_EMPTY(&self->lookups) && TAILQ_EMPTY(&self->others) && !self->is_stopping && wait > 0)
        uv_cond_timedwait(&self->has_work, &self->lock, (uint64_t)wait);
    expire_lookups(self, &expired);
    fill_batch(self, work, &self->others);
    fill_batch(self, work, &self->lookups);
    bool goes_on = !self->is_stopping;
    uv_mutex_unlock(&self->lock);
    send_back(&expired);
    return goes_on;
}

static void run_thread(void *arg)
{
    key_store *self = arg;
    for (;;) {
        batch work = {.operations = TAILQ_HEAD_INITIALIZER(work.operations)};
        if (!await_batch(self, &work))
            break;
        if (work.count > 0)
            run_batch(self, &work);
        /* If the store is unresponsive, a job would double the wait of the queued operations. */
        if (work.count == 0 || !store_link_is_unresponsive(self->link))
            run_background_job(self);
    }
}

key_store *key_store_start(const char *location, const again_keys_settings *settings,
                           memory_total *memory)
{
    assert(settings->lease > 0 && settings->max_result_size > 0);
    key_store *self = allocated(calloc(1, sizeof *self));
    self->memory = memory;
    self->settings = *settings;
    self->link = store_link_open(location, settings);
    self->watches = watches_new(self->link, on_woken, self);
    TAILQ_INIT(&self->lookups);
    TAILQ_INIT(&self->others);
    must(uv_mutex_init(&self->lock));
    must(uv_cond_init(&self->has_work));
    must(uv_thread_create(&self->thread, run_thread, self));
    return self;
}

void key_store_send(key_store *self, store_operation *operation)
{
    bool is_lookup = item_looks_up(&operation->item);
    operation->sent = again_now();
    operation->is_second_try = false;
    operation->item.flags = 0;
    if (is_lookup && store_link_is_stuck(self->link, operation->sent)) {
        send_one_back(operation, -EAGAIN);
        return;
    }
    operation_queue *queue = is_lookup ? &self->lookups : &self->others;
    uv_mutex_lock(&self->lock);
    bool is_first = TAILQ_EMPTY(queue);
    TAILQ_INSERT_TAIL(queue, operation, link);
    operation->is_queued_lookup = is_lookup;
    uv_mutex_unlock(&self->lock);
    if (is_first)
        uv_cond_signal(&self->has_work);
}

void key_store_withdraw(key_store *self, store_operation *operation)
{
    uv_mutex_lock(&self->lock);
    bool is_queued = operation->is_queued_lookup;
    if (is_queued)
        TAILQ_REMOVE(&self->lookups, operation, link);
    operation->is_queued_lookup = false;
    uv_mutex_unlock(&self->lock);
    if (is_queued)
        send_one_back(operation, -EAGAIN);
}

void key_store_watch(key_store *self, store_operation *operation)
{
    operation->waiter = (waiter){.key = &operation->item.key, .cookie_key = operation->cookie_key};
    int joined = watches_join(self->watches, &operation->waiter);
    if (joined < 0)
        send_one_back(operation, joined);
    if (joined <= 0)
        return;
    /* With the lock, the signal cannot fall between the thread's look at the time and its wait. */
    uv_mutex_lock(&self->lock);
    uv_cond_signal(&self->has_work);
    uv_mutex_unlock(&self->lock);
}

void key_store_stop_watching(key_store *self, store_operation *operation)
{
    if (watches_leave(self->watches, &operation->waiter))
        send_one_back(operation, AGAIN_KEY_BUSY);
}

const hash_secret *key_store_secret(const key_store *self)
{
    return store_link_secret(self->link);
}

again_ns key_store_lease(const key_store *self)
{
    return self->settings.lease;
}

bool key_store_is_up(const key_store *self)
{
    return store_link_is_up(self->link);
}

bool key_store_was_down_recently(const key_store *self, again_ns now)
{
    return store_link_was_down_recently(self->link, now);
}

int64_t key_store_keys_in_doubt(const key_store *self)
{
    return store_link_keys_in_doubt(self->link);
}

void key_store_stop(key_store *self)
{
    uv_mutex_lock(&self->lock);
    assert(TAILQ_EMPTY(&self->lookups) && TAILQ_EMPTY(&self->others));
    self->is_stopping = true;
    uv_mutex_unlock(&self->lock);
    uv_cond_signal(&self->has_work);
    uv_thread_join(&self->thread);
    watches_free(self->watches);
    store_link_close(self->link, most_peeks(self));
    uv_cond_destroy(&self->has_work);
    uv_mutex_destroy(&self->lock);
    free(self);
}
