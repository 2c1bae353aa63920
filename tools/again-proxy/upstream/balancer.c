/* Each worker has endpoints of its own, with their connections. Their health is kept here, once for
 * all workers, under one mutex.
 *
 * An endpoint that cannot be reached, or that keeps failing while others answer, is ejected: it is
 * taken out of service. Now and then it gets one real request, a trial, to see if it has recovered.
 *
 * A choice has three steps. An ejected endpoint that is due a trial gets the request. Otherwise the
 * candidates are ranked by whether they are in service, whether they have asked for a pause, and
 * whether this call has tried them. Of the best rank two are drawn at random, and the healthier one
 * wins. */
#include "upstream/balancer.h"

#include "net/loop.h"
#include "say.h"
#include "upstream/health.h"

#include <stdlib.h>

/* An endpoint that comes and goes must not flood stderr. */
#define ANNOUNCEMENT_INTERVAL AGAIN_SECONDS(10)

struct member {
    balancer *balancer;
    LIST_ENTRY(member) link;
    unsigned holders;
    uint64_t id;
    health health;
    uint64_t last_refusal; /* the balancer's count when a connection to it last failed */
    int64_t attempts, failures, ejections;
    bool is_out, was_announced_out;
    again_ns may_announce_at;
    address_text name;
    origin_text upstream;
};

struct balancer {
    uv_mutex_t lock;
    LIST_HEAD(, member) members;
    uint64_t last_id, refusals;
    unsigned short random[3];
};

balancer *balancer_new(uint64_t seed)
{
    balancer *self = allocated(calloc(1, sizeof *self));
    must(uv_mutex_init(&self->lock));
    memcpy(self->random, &seed, sizeof self->random);
    return self;
}

void balancer_free(balancer *self)
{
    uv_mutex_destroy(&self->lock);
    free(self);
}

/* ---- Members ---- */

member *balancer_join(balancer *self, const origin *name, const address *at)
{
    member wanted = {.balancer = self, .name = address_format(at), .upstream = origin_format(name)};
    uv_mutex_lock(&self->lock);
    member *one = LIST_FIRST(&self->members);
    while (one && (strcmp(one->name.text, wanted.name.text) != 0 ||
                   strcmp(one->upstream.text, wanted.upstream.text) != 0))
        one = LIST_NEXT(one, link);
    if (!one && (one = malloc(sizeof *one))) {
        *one = wanted;
        one->id = ++self->last_id;
        LIST_INSERT_HEAD(&self->members, one, link);
    }
    if (one)
        one->holders++;
    uv_mutex_unlock(&self->lock);
    return one;
}

void member_leave(member *self)
{
    balancer *all = self->balancer;
    uv_mutex_lock(&all->lock);
    if (--self->holders == 0) {
        LIST_REMOVE(self, link);
        free(self);
    }
    uv_mutex_unlock(&all->lock);
}

const char *member_name(const member *self)
{
    return self->name.text;
}

member_status member_read(member *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    member_status status = {.upstream = self->upstream.text,
                            .name = self->name.text,
                            .is_in_service = health_is_in_service(&self->health, now),
                            .in_flight = self->health.in_flight,
                            .attempts = self->attempts,
                            .failures = self->failures,
                            .ejections = self->ejections};
    uv_mutex_unlock(&self->balancer->lock);
    return status;
}

/* ---- Choosing ---- */

/* A lower rank is better. A pause adds RANK_PAUSED, and being out of service adds RANK_OUT. */
enum {
    RANK_UNTRIED,
    RANK_TRIED,
    RANK_TRIED_LAST,
    RANK_PAUSED,
    RANK_OUT = 2 * RANK_PAUSED,
    RANK_NONE = 2 * RANK_OUT
};

/* If most endpoints ask for a pause, the cause is the service or one kind of request. Sending all
 * new calls to the few that are left would overload those. */
static bool are_most_paused(member *const *candidates, size_t count, again_ns now)
{
    size_t paused = 0;
    for (size_t i = 0; i < count; i++)
        paused += health_is_paused(&candidates[i]->health, now);
    return 2 * paused > count;
}

static int rank_of(const member *one, const endpoint_search *search, bool heeds_pauses,
                   again_ns now)
{
    if (one->last_refusal > search->refusals_before)
        return RANK_NONE;
    int rank = health_is_in_service(&one->health, now) ? 0 : RANK_OUT;
    if (heeds_pauses && health_is_paused(&one->health, now))
        rank += RANK_PAUSED;
    const uint64_t *ids = search->tried->ids;
    for (size_t i = 0; i < REMEMBERED_ENDPOINTS && ids[i]; i++)
        if (ids[i] == one->id)
            return rank + (i == 0 ? RANK_TRIED_LAST : RANK_TRIED);
    return rank + RANK_UNTRIED;
}

static size_t draw(balancer *self, size_t count)
{
    return (size_t)(erand48(self->random) * (double)count);
}

static size_t choose(balancer *self, member *const *candidates, size_t count,
                     const endpoint_search *search, again_ns now)
{
    size_t best[MOST_ENDPOINTS], best_count = 0, due_trial = count;
    int best_rank = RANK_NONE - 1;
    bool heeds_pauses = search->tried->ids[0] || !are_most_paused(candidates, count, now);
    for (size_t i = 0; i < count; i++) {
        int rank = rank_of(candidates[i], search, heeds_pauses, now);
        if (rank < best_rank) {
            best_rank = rank;
            best_count = 0;
        }
        if (rank == best_rank)
            best[best_count++] = i;
        if (health_is_due_trial(&candidates[i]->health, search->is_write, now))
            due_trial = i;
    }
    /* A retry or a hedge is never the trial. And if all are out, all are used anyway. */
    if (due_trial < count && !search->tried->ids[0] && best_rank < RANK_OUT) {
        health_begin_trial(&candidates[due_trial]->health, erand48(self->random), now);
        return due_trial;
    }
    if (best_count < 2)
        return best_count ? best[0] : count;
    size_t first = draw(self, best_count);
    size_t one = best[first], other = best[(first + 1 + draw(self, best_count - 1)) % best_count];
    return health_is_better(&candidates[other]->health, &candidates[one]->health, now) ? other
                                                                                       : one;
}

size_t balancer_choose(balancer *self, member *const *candidates, size_t count,
                       endpoint_search *search, again_ns now)
{
    uv_mutex_lock(&self->lock);
    if (!search->has_begun)
        search->refusals_before = self->refusals;
    search->has_begun = true;
    search->chosen_at = now;
    size_t index = choose(self, candidates, count, search, now);
    if (index < count) {
        member *chosen = candidates[index];
        uint64_t *ids = search->tried->ids;
        memmove(ids + 1, ids, (REMEMBERED_ENDPOINTS - 1) * sizeof *ids);
        ids[0] = chosen->id;
        chosen->health.in_flight++;
        chosen->attempts++;
    }
    uv_mutex_unlock(&self->lock);
    return index;
}

/* ---- Reports ---- */

/* Unlocks, and prints a line if the endpoint has left service or come back. A lone endpoint is used
 * either way, so nothing is printed for it. */
static void unlock_and_announce(member *self, const char *cause, again_ns now)
{
    bool is_out = !health_is_in_service(&self->health, now);
    bool has_others = LIST_NEXT(LIST_FIRST(&self->balancer->members), link) != NULL;
    bool has_left = is_out && !self->is_out;
    bool says_out = has_left && has_others && now >= self->may_announce_at;
    bool says_back = !is_out && self->was_announced_out;
    self->is_out = is_out;
    self->ejections += has_left;
    if (says_out || says_back)
        self->was_announced_out = says_out;
    if (says_out)
        self->may_announce_at = now + ANNOUNCEMENT_INTERVAL;
    uv_mutex_unlock(&self->balancer->lock);
    if (says_out)
        say("endpoint %s is out of service: %s", self->name.text, cause);
    else if (says_back)
        say("endpoint %s is back in service", self->name.text);
}

static bool fails_alone(const member *self)
{
    for (const member *other = LIST_FIRST(&self->balancer->members); other;
         other = LIST_NEXT(other, link))
        if (health_fails_alone(&self->health, &other->health))
            return true;
    return false;
}

static bool is_answer(endpoint_report report)
{
    return report == REPORT_ANSWERED || report == REPORT_REJECTED;
}

/* Ejects the endpoint or puts it back. One that fails no more than the others is put back, even
 * after a failed trial. An attempt that began before the ejection says nothing about recovery, and
 * is ignored. */
static void update_ejection(member *self, endpoint_report report, again_ns began, again_ns now)
{
    health *known = &self->health;
    if (known->is_ejected && began < known->ejected_at)
        return;
    known->is_unreachable = report == REPORT_UNREACHABLE;
    bool is_bad = known->is_unreachable || (!is_answer(report) && fails_alone(self));
    if (is_bad && !known->is_ejected)
        health_eject(known, erand48(self->balancer->random), now);
    known->is_ejected = is_bad;
}

void member_report(member *self, const endpoint_search *search, endpoint_report report,
                   const char *cause, again_ns now)
{
    health *known = &self->health;
    again_ns began = search->chosen_at;
    uv_mutex_lock(&self->balancer->lock);
    known->in_flight--;
    if (report == REPORT_CONNECT_TIMED_OUT)
        report =
            health_note_connect_timeout(known, began, now) ? REPORT_UNREACHABLE : REPORT_ABANDONED;
    if (report == REPORT_TIMED_OUT || report == REPORT_ABANDONED)
        health_note_latency(known, now - began, true, now);
    if (report == REPORT_ABANDONED)
        health_note_give_up(known, began, now);
    if (report == REPORT_UNREACHABLE)
        self->last_refusal = ++self->balancer->refusals;
    if (!is_answer(report) && report != REPORT_ABANDONED) {
        health_note_failure(known, now);
        self->failures++;
    }
    if (report != REPORT_ABANDONED)
        update_ejection(self, report, began, now);
    if (is_answer(report))
        health_note_answer(known, report == REPORT_REJECTED, began, now);
    unlock_and_announce(self, cause, now);
}

void member_pause(member *self, again_ns wait, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    health_pause(&self->health, wait, now);
    uv_mutex_unlock(&self->balancer->lock);
}

bool member_is_available(member *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    bool is_available =
        health_is_in_service(&self->health, now) && !health_is_paused(&self->health, now);
    uv_mutex_unlock(&self->balancer->lock);
    return is_available;
}

bool member_is_overdue(member *self, const endpoint_search *search, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    bool is_overdue = health_is_overdue(&self->health, now - search->chosen_at);
    uv_mutex_unlock(&self->balancer->lock);
    return is_overdue;
}

/* The health page can work while real requests fail. So a good probe ends an ejection only if that
 * was for a failure to connect. */
void member_note_probe(member *self, bool is_healthy, const char *cause, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    health_note_probe(&self->health, is_healthy, now);
    if (is_healthy && self->health.is_unreachable)
        health_restore(&self->health);
    unlock_and_announce(self, cause, now);
}

void member_restore(member *self, again_ns now)
{
    uv_mutex_lock(&self->balancer->lock);
    health_restore(&self->health);
    unlock_and_announce(self, "", now);
}
