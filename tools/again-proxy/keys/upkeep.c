/* A backlog of expired keys is purged at full speed while no requests come. Otherwise purging gets
 * a fifth of the thread's time. Under full load that is too little, because purging a key can cost
 * as much as adding one. So once the backlog has grown by MOST_KEYS_BEHIND, a key is purged for
 * each that is added, even though that slows requests down. */
#include "keys/upkeep.h"

#include "net/loop.h"

#include <inttypes.h>

#define PURGE_PAUSE AGAIN_SECONDS(1)
#define COUNT_PAUSE AGAIN_SECONDS(2)
#define IDLE_AFTER AGAIN_MS(100)
/* One purge removes more keys than a batch can add, so one between two batches keeps up. */
enum { PURGE_ROWS = 500 };
/* The backlog may grow by this much, so that a short peak of load is not slowed. */
enum { MOST_KEYS_BEHIND = 1000000 };
/* Purging may take a fifth of the thread's time, and counting a fiftieth. */
enum { PURGE_SHARE = 5, COUNT_SHARE = 50 };

void upkeep_init(upkeep *self, store_link *link)
{
    *self = (upkeep){.link = link, .keys_in_doubt = -1};
}

void upkeep_note_batch(upkeep *self, int64_t keys_added)
{
    self->last_batch = again_now();
    self->keys_added += keys_added;
    if (self->keys_added >= MOST_KEYS_BEHIND)
        self->purge_due = earlier(self->purge_due, self->last_batch);
}

static void purge(upkeep *self)
{
    again_ns began = again_now();
    bool has_backlog = store_link_purge(self->link, PURGE_ROWS) == PURGE_ROWS;
    again_ns now = again_now();
    self->keys_added =
        has_backlog && self->keys_added > PURGE_ROWS ? self->keys_added - PURGE_ROWS : 0;
    if (!has_backlog)
        self->purge_due = now + PURGE_PAUSE;
    else if (began - self->last_batch > IDLE_AFTER)
        self->purge_due = now;
    else
        self->purge_due = now + (now - began) * (PURGE_SHARE - 1);
}

/* A request announces its own doubt, but not if its proxy died or has just announced another. */
static void announce_doubt(upkeep *self, int64_t in_doubt)
{
    bool has_risen = in_doubt > self->announced_in_doubt;
    if (in_doubt < 0 || (has_risen && !warning_is_due(&self->doubt_warning)))
        return;
    if (has_risen)
        say("keys in doubt: %" PRId64 "; see them with again-keys list --in-doubt", in_doubt);
    self->announced_in_doubt = in_doubt;
}

static void count(upkeep *self)
{
    again_ns began = again_now();
    self->keys_in_doubt = store_link_count_in_doubt(self->link);
    announce_doubt(self, self->keys_in_doubt);
    again_ns now = again_now(), pause = (now - began) * (COUNT_SHARE - 1);
    /* A slow count more likely met a stall than a great many keys, so the pause has an upper
     * limit. */
    self->count_due = now + (pause < COUNT_PAUSE ? COUNT_PAUSE : earlier(pause, 5 * COUNT_PAUSE));
}

again_ns upkeep_due(const upkeep *self)
{
    return earlier(self->link->check_due, earlier(self->purge_due, self->count_due));
}

void upkeep_run(upkeep *self)
{
    again_ns due = upkeep_due(self);
    /* An unresponsive store gets only the check, because each call to it takes a whole timeout. */
    if (due == self->link->check_due || store_link_is_unresponsive(self->link))
        store_link_check(self->link);
    else if (due == self->count_due)
        count(self);
    else
        purge(self);
    if (store_link_is_unresponsive(self->link)) {
        self->keys_in_doubt = -1;
        self->count_due = self->purge_due = self->link->check_due;
    }
}
