/* The rules for one keyed request, as a state machine. It has no clock, thread or socket: each
 * function takes an event and the time, and returns what to do. */
#ifndef PROXY_LIFE_CYCLE_H
#define PROXY_LIFE_CYCLE_H

#include "http/problem.h"

#include <again/keys.h>

/* What became of a request that had its key. */
typedef enum key_result {
    KEY_NOT_RUN,         /* it was never sent, or its status says that no work was done */
    KEY_MAYBE_RUN,       /* it was sent, and got no answer or one that proves nothing */
    KEY_ANSWERED,        /* the whole reply is there */
    KEY_ANSWER_NOT_KEPT, /* it was answered, but the reply is too long or was cut */
    KEY_TIMED_OUT        /* it was sent, and its answer is late but may still come */
} key_result;

/* How a keyed request ended. */
typedef enum key_state {
    KEY_STATE_NONE,
    KEY_STATE_COMPLETED,
    KEY_STATE_RELEASED,
    KEY_STATE_LEFT_IN_DOUBT,
    KEY_STATE_REPLAYED,
    KEY_STATE_BUSY,
    KEY_STATE_MISMATCH,
    KEY_STATE_USED, /* by another caller, for the same request */
    KEY_STATE_IN_DOUBT,
    KEY_STATE_STORE_DOWN,
    KEY_STATE_REFUSED, /* it got no permit, and claimed nothing */
    KEY_STATES
} key_state;

/* A store operation is under way in each phase whose name ends in ING, and in no other. */
typedef enum key_phase {
    PHASE_PEEKING, /* the request has no permit yet, and a replay needs none */
    PHASE_QUEUED,  /* it waits for a permit, to claim its key */
    PHASE_CLAIMING,
    PHASE_WATCHING, /* another request has the key */
    PHASE_TAKING_OVER,
    PHASE_HELD, /* the request runs */
    PHASE_RENEWING,
    PHASE_ENDED_WHILE_RENEWING, /* the settlement waits for the renewal to come back */
    PHASE_SETTLING,
    PHASE_UNSETTLED, /* the settlement has failed, and we will soon try again */
    PHASE_OVERDUE,   /* the request has timed out, and its late result is awaited */
    PHASE_DONE
} key_phase;

typedef struct key_rules {
    again_ns lease;
    again_ns wait;     /* how long a duplicate waits for the first request */
    again_ns deadline; /* of the request, or AGAIN_UNLIMITED */
    bool takes_over;
    bool needs_permit; /* a concurrency limit must let the request in before it claims */
    bool has_permit;
    bool peeks_first; /* even with a permit */
} key_rules;

typedef struct life_cycle {
    key_rules rules;
    key_phase phase;
    again_ns due;       /* when to call life_cycle_wake, or AGAIN_UNLIMITED */
    again_ns since;     /* the start of claiming, or of settling */
    again_ns answer_by; /* when the client stops waiting for the store, or AGAIN_UNLIMITED */
    int64_t tries;      /* failed store operations in a row */
    again_keys_action settlement;
    again_keys_action late_settlement; /* for the late result of a request that has timed out */
    bool is_overdue;                   /* from KEY_TIMED_OUT until the late settlement begins */
    problem abort_reason;
    bool was_taken_over, has_answered;
} life_cycle;

typedef enum key_answer {
    ANSWER_NOT_NOW,
    ANSWER_WITH_OWN_REPLY,
    ANSWER_WITH_REPLAY,
    ANSWER_WITH_PROBLEM
} key_answer;

/* To be carried out in this order. Zeroed, there is nothing to do. */
typedef struct key_actions {
    again_keys_action operation; /* for the store, or 0 */
    bool watch;         /* until the key is no longer busy; the outcome is that of a peek */
    bool stop_watching; /* the watch then comes back at once */
    bool withdraw; /* the operation, which comes back at once unless the store has it already */
    bool queue;    /* for a permit; life_cycle_admit or life_cycle_abort follows */
    bool run;
    key_answer answer;
    problem problem;
    key_state end;
} key_actions;

key_actions life_cycle_begin(life_cycle *self, key_rules rules, again_ns now);
/* `outcome` is that of the last operation, as <again/keys.h> gives it. */
key_actions life_cycle_store_replied(life_cycle *self, int outcome, bool store_was_down_recently,
                                     again_ns now);
key_actions life_cycle_admit(life_cycle *self, again_ns now);
/* Gives the actions to carry out instead of `watch`, if there is no room for the request to wait.
 */
key_actions life_cycle_cannot_wait(life_cycle *self);
key_actions life_cycle_wake(life_cycle *self, again_ns now);
/* Once after `run`, and once more after KEY_TIMED_OUT. The only action that it may return is an
 * operation. */
key_actions life_cycle_settle(life_cycle *self, key_result result, again_ns now);
/* It may be called at any time, and may change `due`. */
void life_cycle_abort(life_cycle *self, problem reason, again_ns now);

#endif
