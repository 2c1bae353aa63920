#include "clerk.h"

#include "complain.h"
#include "options.h"
#include "store.h"

#include <errno.h>

/* A claim that has queued for this long fails untried, so that a silent store builds no backlog. */
#define LONGEST_QUEUEING AGAIN_SECONDS(5)
/* Nor does it queue at all behind a call that has hung for this long on a store that is down. */
#define STUCK AGAIN_MS(500)
#define CATCHING_UP AGAIN_SECONDS(2)
#define PURGE_PAUSE AGAIN_SECONDS(1)
/* A purge takes more rows than a batch can add, so it keeps up. */
enum { LARGEST_BATCH = 256, PURGE_ROWS = 500 };

static struct {
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t has_work;
    letters waiting;
    bool is_stopping;
    atomic_bool is_up;
    _Atomic again_ns busy_since, caught_up_at;
    again_keys *keys; /* NULL until it could be opened */
} clerk;

static void note_outcome(int outcome)
{
    static complaint trouble;
    bool is_up = outcome >= 0 || outcome == -ESTALE;
    if (is_up && !clerk.is_up) {
        say("the key store is back");
        clerk.caught_up_at = again_now() + CATCHING_UP;
    }
    clerk.busy_since = AGAIN_UNLIMITED;
    if (!is_up && (is_due(&trouble) || clerk.is_up))
        say("the key store fails, so keyed requests get 503: %s", again_keys_error(clerk.keys));
    clerk.is_up = is_up;
}

static int begin_call(void)
{
    clerk.busy_since = again_now();
    return clerk.keys ? 0 : store_open(config->store, &config->keys, &clerk.keys);
}

static void send_back(errand *one, int outcome)
{
    one->item.outcome = outcome;
    mailbox_post(one->sender, &one->letter);
}

static void run_batch(letters *queue)
{
    static errand *errands[LARGEST_BATCH];
    static again_keys_item items[LARGEST_BATCH];
    size_t count = 0;
    for (again_ns now = again_now(); count < LARGEST_BATCH && !STAILQ_EMPTY(queue);) {
        errand *one = (errand *)STAILQ_FIRST(queue);
        STAILQ_REMOVE_HEAD(queue, next);
        if (one->item.action == AGAIN_KEYS_CLAIM && now - one->sent > LONGEST_QUEUEING) {
            send_back(one, -EAGAIN);
            continue;
        }
        errands[count] = one;
        items[count++] = one->item;
    }
    if (count == 0)
        return;
    int error = begin_call();
    note_outcome(error ? error : again_keys_batch(clerk.keys, items, count));
    for (size_t i = 0; i < count; i++) {
        errands[i]->item = items[i];
        send_back(errands[i], error ? error : items[i].outcome);
    }
}

/* Returns when to do so again. It also shows whether an idle store is up. */
static again_ns purge(void)
{
    int outcome = begin_call();
    if (!outcome)
        outcome = again_keys_purge(clerk.keys, PURGE_ROWS);
    note_outcome(outcome);
    return again_now() + (outcome == PURGE_ROWS ? 0 : PURGE_PAUSE);
}

/* False once it is time to stop. */
static bool await_errands(letters *queue, again_ns until)
{
    uv_mutex_lock(&clerk.lock);
    again_ns wait = until - again_now();
    if (STAILQ_EMPTY(queue) && STAILQ_EMPTY(&clerk.waiting) && !clerk.is_stopping && wait > 0)
        uv_cond_timedwait(&clerk.has_work, &clerk.lock, (uint64_t)wait);
    STAILQ_CONCAT(queue, &clerk.waiting);
    bool goes_on = !clerk.is_stopping;
    uv_mutex_unlock(&clerk.lock);
    return goes_on;
}

static void work(void *unused)
{
    (void)unused;
    letters queue = STAILQ_HEAD_INITIALIZER(queue);
    for (again_ns next_purge = 0; await_errands(&queue, next_purge);) {
        bool was_idle = STAILQ_EMPTY(&queue);
        run_batch(&queue);
        if ((was_idle || clerk.is_up) && again_now() >= next_purge)
            next_purge = purge();
    }
    again_keys_close(clerk.keys);
}

void clerk_start(void)
{
    int error = begin_call();
    if (error && error != -EAGAIN &&
        !(store_is_postgres(config->store) && (error == -EIO || error == -ECONNRESET)))
        die("%s", again_keys_error(NULL));
    clerk.is_up = true;
    note_outcome(error);
    STAILQ_INIT(&clerk.waiting);
    must(uv_mutex_init(&clerk.lock));
    must(uv_cond_init(&clerk.has_work));
    must(uv_thread_create(&clerk.thread, work, NULL));
}

void clerk_send(errand *one)
{
    one->sent = again_now();
    if (one->item.action == AGAIN_KEYS_CLAIM && !clerk.is_up &&
        one->sent - STUCK > clerk.busy_since) {
        send_back(one, -EAGAIN);
        return;
    }
    uv_mutex_lock(&clerk.lock);
    STAILQ_INSERT_TAIL(&clerk.waiting, &one->letter, next);
    uv_mutex_unlock(&clerk.lock);
    uv_cond_signal(&clerk.has_work);
}

bool clerk_finds_store_up(void)
{
    return clerk.is_up;
}

bool clerk_found_store_down_lately(void)
{
    return !clerk.is_up || again_now() < clerk.caught_up_at;
}

void clerk_stop(void)
{
    uv_mutex_lock(&clerk.lock);
    clerk.is_stopping = true;
    uv_mutex_unlock(&clerk.lock);
    uv_cond_signal(&clerk.has_work);
    uv_thread_join(&clerk.thread);
}
