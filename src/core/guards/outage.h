/* Tells when a service is down, and which request may probe it when. Zeroed, the service is up. */
#ifndef AGAIN_OUTAGE_H
#define AGAIN_OUTAGE_H

#include "ticket.h"

typedef enum probe_kind {
    NO_PROBE,
    PROBE_READ,
    PROBE_WRITE,
    PROBE_NEW_KIND,
    PROBE_NEW_CALLER,
    PROBE_KINDS
} probe_kind;

enum { FAILED_SET_BITS = 10 };

/* A set of hashes that may wrongly contain one, but never wrongly lacks one. */
typedef struct failed_set {
    uint64_t words[(1 << FAILED_SET_BITS) / 64];
} failed_set;

typedef struct again_outage {
    int64_t usual_run;    /* the mean number of failures between two good answers, in 256ths */
    uint64_t answered_at; /* the number of the newest ticket at the last good answer */
    int64_t ended;        /* of the tickets after that one; the guard counts them */
    failed_set suspects;  /* the kinds that failed in the latest outage */

    /* All that has happened since then. */
    struct {
        bool exists, is_outage;
        int64_t failures, hang_ups;
        int64_t length;          /* both together, until an outage begins */
        uint64_t newest_hung_up; /* a ticket's number */
        again_ns silent_since, last_failure, slowest_failure;
        failed_set kinds, callers;

        again_ns began; /* of the outage */
        struct {
            int count;
            again_ns last;
        } probes[PROBE_KINDS];
        const ticket_state *probe; /* the latest one, while it is at work */
        again_ns previous_probe;   /* when the one of its kind before it went */
    } run;
} again_outage;

/* `newest` is the number of the ticket that began last. */
void again_outage_note_answer(again_outage *self, uint64_t newest);
void again_outage_note_failure(again_outage *self, const ticket_state *ticket, again_ns now);
void again_outage_note_hang_up(again_outage *self, const ticket_state *ticket, again_ns now);
/* For every ticket whose work ends. A probe that was not sent gives its turn back. */
void again_outage_end_work(again_outage *self, const ticket_state *ticket, bool was_sent);

/* During an outage: when this request may go as a probe, and as which kind. */
again_ns again_outage_probe_time(const again_outage *self, const again_work *work, probe_kind *as);
void again_outage_send_probe(again_outage *self, ticket_state *ticket, probe_kind as, again_ns now);
/* When the failures so far stop counting, if nothing else happens. */
again_ns again_outage_lapse_time(const again_outage *self, bool is_anyone_waiting);
void again_outage_forget(again_outage *self, uint64_t newest);
/* Whether this kind of request failed in the present outage, or else in the latest one. */
bool again_outage_suspects(const again_outage *self, uint64_t kind);

#endif
