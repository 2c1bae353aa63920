/* An outage begins with a run of failed calls that chance does not explain, or when nearly all
 * callers hang up unanswered. Any good answer ends it.
 *
 * Meanwhile one request at a time goes as a probe. A read costs nothing if it fails, so reads probe
 * often. A write that fails is lost, so writes probe at growing gaps, and seldom if reads do it.
 *
 * The trouble may be with one path or one caller. So a request whose kind or whose caller has not
 * failed yet is tried almost at once. Kinds and callers each have a gap of their own, which grows
 * quickly as more of them fail. */
#include "outage.h"

#include "../arithmetic.h"

#include <string.h>

enum { LEAST_RUN = 5, RUN_PARTS = 256, LEAST_HANG_UPS = 10, MOST_DOUBLINGS = 16 };

#define READ_GAP AGAIN_MS(100)
#define FIRST_WRITE_GAP AGAIN_MS(125) /* longer than READ_GAP, so that a read comes first */
#define LONGEST_WRITE_GAP AGAIN_SECONDS(1)
/* Writes may have recovered while reads still fail. */
#define WRITE_GAP_BESIDE_READS AGAIN_SECONDS(6)
#define FIRST_NEW_GAP AGAIN_MS(10)
#define LONGEST_NEW_READ_GAP AGAIN_MS(500)
#define LONGEST_NEW_WRITE_GAP AGAIN_SECONDS(4)
#define PROBE_PATIENCE AGAIN_SECONDS(1)
#define LEAST_SILENCE AGAIN_MS(500)
#define IDLE_LAPSE AGAIN_SECONDS(3)

static void set_add(failed_set *set, uint64_t name)
{
    size_t place = place_of(name, FAILED_SET_BITS);
    set->words[place / 64] |= UINT64_C(1) << place % 64;
}

static bool set_has(const failed_set *set, uint64_t name)
{
    size_t place = place_of(name, FAILED_SET_BITS);
    return set->words[place / 64] >> place % 64 & 1;
}

/* ---- Its beginning and its end ---- */

void again_outage_forget(again_outage *self, uint64_t newest)
{
    self->answered_at = newest;
    self->ended = 0;
    if (self->run.is_outage)
        self->suspects = self->run.kinds;
    if (self->run.exists)
        memset(&self->run, 0, sizeof self->run);
}

bool again_outage_suspects(const again_outage *self, uint64_t kind)
{
    return set_has(self->run.is_outage ? &self->run.kinds : &self->suspects, kind);
}

void again_outage_note_answer(again_outage *self, uint64_t newest)
{
    self->usual_run += (self->run.length * RUN_PARTS - self->usual_run - 15) / 16;
    again_outage_forget(self, newest);
}

/* Where calls fail at random, runs of failures are normal. If a run is m long on average, chance
 * makes one of 5 + 12m less than once in 100,000 calls. */
static bool is_beyond_chance(const again_outage *self, int64_t run, int64_t least)
{
    return run >= least + 12 * max64(self->usual_run, 0) / RUN_PARTS;
}

static void note_trouble(again_outage *self, const ticket_state *ticket, bool is_enough,
                         again_ns now)
{
    self->run.exists = true;
    self->run.last_failure = now;
    self->run.slowest_failure = max64(self->run.slowest_failure, time_between(ticket->began, now));
    set_add(&self->run.kinds, ticket->work.kind);
    set_add(&self->run.callers, ticket->work.caller);
    if (!is_enough || self->run.is_outage)
        return;
    self->run.is_outage = true;
    self->run.began = now;
    for (int kind = 0; kind < PROBE_KINDS; kind++)
        self->run.probes[kind].last = now;
}

/* Where errors are quick and answers become slow, only errors come for a while. So most of the
 * requests that began since the last answer must have ended, as far as this one. */
void again_outage_note_failure(again_outage *self, const ticket_state *ticket, again_ns now)
{
    self->run.failures += !ticket->work.has_failed;
    self->run.length += !self->run.is_outage && !ticket->work.has_failed;
    int64_t begun = (int64_t)(ticket->number - self->answered_at);
    bool is_enough = is_beyond_chance(self, self->run.failures, LEAST_RUN) &&
                     2 * (self->ended + self->run.hang_ups + 1) > begun;
    note_trouble(self, ticket, is_enough, now);
}

/* Some callers cancel on a healthy service too. So three in four of the requests that began since
 * the last answer must have been abandoned, as far as the newest that was. */
void again_outage_note_hang_up(again_outage *self, const ticket_state *ticket, again_ns now)
{
    if (ticket->number <= self->answered_at)
        return;
    if (ticket->number > self->run.newest_hung_up)
        self->run.newest_hung_up = ticket->number;
    int64_t begun = (int64_t)(self->run.newest_hung_up - self->answered_at);
    int64_t hang_ups = ++self->run.hang_ups;
    self->run.length += !self->run.is_outage;
    if (hang_ups == 1)
        self->run.silent_since = ticket->began;
    bool is_enough = is_beyond_chance(self, hang_ups, LEAST_HANG_UPS) &&
                     4 * hang_ups >= 3 * begun &&
                     time_between(self->run.silent_since, now) >= LEAST_SILENCE;
    note_trouble(self, ticket, is_enough, now);
}

/* A service that takes long to answer should not stay shut for all that time. So a probe that
 * lasts far longer than any failure did shows that the failures have stopped. And failures from
 * before an idle time say nothing about the present. */
again_ns again_outage_lapse_time(const again_outage *self, bool is_anyone_waiting)
{
    if (self->run.probe) {
        again_ns far_longer = saturating_multiply(self->run.slowest_failure, 2);
        return saturating_add(self->run.probe->began, max64(far_longer, PROBE_PATIENCE));
    }
    if (!self->run.exists || (self->run.is_outage && is_anyone_waiting))
        return AGAIN_UNLIMITED;
    return saturating_add(self->run.last_failure, max64(self->run.slowest_failure, IDLE_LAPSE));
}

/* ---- Probes ---- */

static again_ns grown(again_ns first, int doublings, again_ns longest)
{
    return min64(first << min64(doublings, MOST_DOUBLINGS), longest);
}

static again_ns usual_probe_time(const again_outage *self, bool is_read)
{
    again_ns last_write = self->run.probes[PROBE_WRITE].last;
    again_ns last = max64(self->run.probes[PROBE_READ].last, last_write);
    again_ns write_gap =
        grown(FIRST_WRITE_GAP, self->run.probes[PROBE_WRITE].count, LONGEST_WRITE_GAP);
    again_ns due = is_read ? saturating_add(last, READ_GAP)
                           : min64(saturating_add(last, write_gap),
                                   saturating_add(last_write, WRITE_GAP_BESIDE_READS));
    return self->run.probe ? max64(due, saturating_add(self->run.probe->began, PROBE_PATIENCE))
                           : due;
}

again_ns again_outage_probe_time(const again_outage *self, const again_work *work, probe_kind *as)
{
    const bool is_new[PROBE_KINDS] = {[PROBE_NEW_KIND] = !set_has(&self->run.kinds, work->kind),
                                      [PROBE_NEW_CALLER] =
                                          !set_has(&self->run.callers, work->caller)};
    again_ns longest = work->is_read ? LONGEST_NEW_READ_GAP : LONGEST_NEW_WRITE_GAP;
    again_ns due = usual_probe_time(self, work->is_read);
    *as = work->is_read ? PROBE_READ : PROBE_WRITE;
    for (probe_kind kind = PROBE_NEW_KIND; kind < PROBE_KINDS; kind++) {
        again_ns gap = grown(FIRST_NEW_GAP, 2 * self->run.probes[kind].count, longest);
        again_ns own = saturating_add(self->run.probes[kind].last, gap);
        if (is_new[kind] && own < due) {
            due = own;
            *as = kind;
        }
    }
    return due;
}

void again_outage_send_probe(again_outage *self, ticket_state *ticket, probe_kind as, again_ns now)
{
    ticket->probe = (uint8_t)as;
    self->run.probe = ticket;
    self->run.probes[as].count += self->run.probes[as].count < MOST_DOUBLINGS;
    self->run.previous_probe = self->run.probes[as].last;
    self->run.probes[as].last = now;
}

void again_outage_end_work(again_outage *self, const ticket_state *ticket, bool was_sent)
{
    if (self->run.probe != ticket)
        return;
    self->run.probe = NULL;
    if (was_sent)
        return;
    self->run.probes[ticket->probe].count--;
    self->run.probes[ticket->probe].last = self->run.previous_probe;
}
