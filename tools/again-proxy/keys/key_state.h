#ifndef PROXY_KEY_STATE_H
#define PROXY_KEY_STATE_H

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
    KEY_STATE_REFUSED, /* it got no place, and claimed nothing */
    KEY_STATES
} key_state;

#endif
