/* Each claim had a token of its own. A peek with that token says ACQUIRED exactly if the store has
 * the claim and nobody has taken the key over since. A claim is then released. A take-over is
 * abandoned, because the holder before it may have run.
 *
 * That a peek finds nothing proves nothing, since a frozen server may run the lost claim after it
 * has answered a newer connection. So we look again, ever more rarely, until the claim is found,
 * the key is done, or the time is up. */
#include "keys/unsent.h"

#include "keys/key_copy.h"
#include "net/loop.h"

#include <stdlib.h>

#define TRACKING_LIMIT AGAIN_SECONDS(600)
#define SHORTEST_PAUSE AGAIN_MS(50)
#define LONGEST_PAUSE AGAIN_SECONDS(5)
#define TIME_LIMIT_AT_EXIT AGAIN_SECONDS(1)
enum { MOST_CLAIMS = 16 * LARGEST_BATCH };

typedef struct unsent_claim {
    again_key *key;
    again_keys_action undoing;
    again_ns since;
    TAILQ_ENTRY(unsent_claim) link;
} unsent_claim;

void unsent_init(unsent *self, store_link *link)
{
    *self = (unsent){.link = link, .due = AGAIN_UNLIMITED};
    TAILQ_INIT(&self->claims);
}

static void forget(unsent *self, unsent_claim *one)
{
    TAILQ_REMOVE(&self->claims, one, link);
    self->count--;
    free(one->key);
    free(one);
}

static void forget_older_than(unsent *self, again_ns before)
{
    for (unsent_claim *one = TAILQ_FIRST(&self->claims), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        if (one->since < before)
            forget(self, one);
    }
}

void unsent_add(unsent *self, const again_keys_item *item)
{
    unsent_claim *one = self->count < MOST_CLAIMS ? malloc(sizeof *one) : NULL;
    again_key *key = one ? key_copy(&item->key, item->key.details->token) : NULL;
    if (!key) {
        free(one);
        if (warning_is_due(&self->overflow))
            say("there is no room to track more claims that got no reply, so keys that never ran "
                "may be left in doubt");
        return;
    }
    self->last_failure_at = again_now();
    *one = (unsent_claim){.key = key,
                          .undoing = item->action == AGAIN_KEYS_CLAIM ? AGAIN_KEYS_RELEASE
                                                                      : AGAIN_KEYS_ABANDON,
                          .since = self->last_failure_at};
    TAILQ_INSERT_HEAD(&self->claims, one, link);
    self->left_in_round = ++self->count;
    self->due = earlier(self->due, self->last_failure_at);
}

bool unsent_prioritize(unsent *self, const again_key *key)
{
    bool has_any = false;
    for (unsent_claim *one = TAILQ_FIRST(&self->claims), *next; one; one = next) {
        next = TAILQ_NEXT(one, link);
        if (strcmp(one->key->key, key->key) != 0 || strcmp(one->key->scope, key->scope) != 0)
            continue;
        TAILQ_REMOVE(&self->claims, one, link);
        TAILQ_INSERT_HEAD(&self->claims, one, link);
        self->left_in_round += self->left_in_round < self->count;
        self->due = 0;
        has_any = true;
    }
    return has_any;
}

/* Looks for the first `count` claims. Each is then forgotten, or moves to the end of the list.
 * False if the store failed. */
static bool undo_first(unsent *self, again_keys_item *items, size_t count)
{
    unsent_claim *asked[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++)
        asked[i] = i == 0 ? TAILQ_FIRST(&self->claims) : TAILQ_NEXT(asked[i - 1], link);
    for (size_t i = 0; i < count; i++) {
        TAILQ_REMOVE(&self->claims, asked[i], link);
        TAILQ_INSERT_TAIL(&self->claims, asked[i], link);
        items[i] = (again_keys_item){.action = AGAIN_KEYS_PEEK, .key = *asked[i]->key};
    }
    bool works = store_link_run(self->link, items, count);

    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        again_keys_item peek = items[i];
        if (peek.outcome == AGAIN_KEY_ACQUIRED) {
            items[found] = (again_keys_item){.action = asked[i]->undoing, .claim = peek.claim};
            asked[found++] = asked[i];
            continue;
        }
        again_claim_free(peek.claim);
        if (peek.outcome == AGAIN_KEY_REPLAY || peek.outcome == AGAIN_KEY_WITHHELD)
            forget(self, asked[i]);
    }
    if (found > 0 && !store_link_run(self->link, items, found))
        works = false;
    for (size_t i = 0; i < found; i++) {
        again_claim_free(items[i].claim);
        if (items[i].outcome == 0 || items[i].outcome == -ESTALE)
            forget(self, asked[i]);
    }
    return works;
}

/* The pause is well within a lease, so that a claim which arrives late is undone before anyone sees
 * its key in doubt. */
static again_ns pause_between_rounds(const unsent *self, again_ns now)
{
    again_ns longest = earlier(LONGEST_PAUSE, self->link->settings.lease / 3);
    return SHORTEST_PAUSE + earlier((now - self->last_failure_at) / 8, longest);
}

void unsent_undo(unsent *self, size_t most)
{
    again_keys_item items[LARGEST_BATCH];
    size_t count = self->count < most ? self->count : most;
    bool works = count == 0 || undo_first(self, items, count);
    again_ns now = again_now();
    if (!works)
        self->last_failure_at = now;
    if (works && self->left_in_round > count) {
        self->left_in_round -= count;
        self->due = now;
        return;
    }
    forget_older_than(self, now - TRACKING_LIMIT);
    self->left_in_round = self->count;
    self->due = self->count ? now + pause_between_rounds(self, now) : AGAIN_UNLIMITED;
}

void unsent_close(unsent *self, size_t most)
{
    again_keys_item items[LARGEST_BATCH];
    again_ns deadline = again_now() + TIME_LIMIT_AT_EXIT;
    size_t left = self->count;
    while (left > 0 && !store_link_is_unresponsive(self->link) && again_now() < deadline) {
        size_t count = left < most ? left : most;
        if (!undo_first(self, items, count))
            break;
        left -= count;
    }
    if (left > 0)
        say("%zu claims got no reply from the key store; their requests were never sent, but their "
            "keys may be left in doubt",
            left);
    forget_older_than(self, AGAIN_UNLIMITED);
}
