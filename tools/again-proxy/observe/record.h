/* What the metrics and the access log learn of a request that has ended. */
#ifndef PROXY_RECORD_H
#define PROXY_RECORD_H

#include "http/problem.h"
#include "keys/life_cycle.h"

#include <again/core.h>

/* Why an attempt failed: the status of its reply, or one of these, which are below any status. */
typedef enum failure_cause {
    CAUSE_DNS = 1,
    CAUSE_CONNECT,
    CAUSE_TLS,
    CAUSE_TIMEOUT,
    CAUSE_RESET,     /* the connection ended before the whole reply was there */
    CAUSE_BAD_REPLY, /* not valid HTTP, or its head was too large */
    CAUSE_CANCELLED,
    CAUSE_LOCAL,
    CAUSES
} failure_cause;

enum { MOST_RECORDED_FAILURES = 32 };

/* A text may be NULL or empty, and is valid only during the call. */
typedef struct request_record {
    const char *client, *method, *target;
    int status;
    problem problem;
    again_ns began, answered;
    const again_status *call; /* NULL if the request did not get as far as a call */
    const char *scope, *key;
    key_state key_state;
    bool lacks_named_scope;
    span differing_headers; /* for key-used: their names, each with a NUL */
    const char *route;
    const char *endpoint; /* the one that replied, or else the last that the request was sent to */
    const char *request_id, *traceparent; /* the headers' values, as the client sent them */
    const int16_t *failures;              /* of the first attempts that failed, in order */
    size_t failure_count;
} request_record;

/* NULL for KEY_STATE_NONE. */
static inline const char *key_state_name(key_state state)
{
    static const char *const names[KEY_STATES] = {
        [KEY_STATE_COMPLETED] = "completed",
        [KEY_STATE_RELEASED] = "released",
        [KEY_STATE_LEFT_IN_DOUBT] = "left-in-doubt",
        [KEY_STATE_REPLAYED] = "replayed",
        [KEY_STATE_BUSY] = "busy",
        [KEY_STATE_MISMATCH] = "mismatch",
        [KEY_STATE_USED] = "used",
        [KEY_STATE_IN_DOUBT] = "in-doubt",
        [KEY_STATE_STORE_DOWN] = "store-down",
        [KEY_STATE_REFUSED] = "refused",
    };
    return names[state];
}

/* How the metrics and the access log spell a status, and the cause of a failed attempt. */
typedef struct label_text {
    char text[16];
} label_text;

label_text status_label(int status);
/* `cause` is a status or a failure_cause. */
label_text cause_label(int cause);

#endif
