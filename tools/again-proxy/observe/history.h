/* What happened to one request: its attempts, and its waits with their reasons. The access log and
 * the spans are both written from it. */
#ifndef PROXY_HISTORY_H
#define PROXY_HISTORY_H

#include "observe/metrics.h"
#include "upstream/attempt.h"

enum { MOST_RECORDED_ATTEMPTS = 32, MOST_RECORDED_WAITS = 64 };

/* It goes on from wait_cause, whose values are reasons too. */
typedef enum wait_reason {
    WAIT_FOR_BACKOFF = WAIT_CAUSES,
    WAIT_FOR_RETRY_AFTER,
    WAIT_FOR_BUDGET,
    WAIT_FOR_RATE,
    WAIT_FOR_KEY, /* a duplicate waits for the first request's reply */
    WAIT_REASONS
} wait_reason;

typedef struct past_wait {
    wait_reason reason;
    again_ns began, ended;
} past_wait;

typedef struct past_attempt {
    const attempt *running; /* NULL once it has its result */
    again_ns began, ended;
    uint64_t span_id;   /* 0 unless the request is sampled */
    endpoint *endpoint; /* or NULL */
    int status;         /* of its reply, or 0 */
    int grpc_status;    /* or NO_GRPC_STATUS */
    int failure;        /* a status or a failure_cause, or 0 */
    bool is_hedge, has_lost_race, is_streamed;
    bool was_cut; /* its stream broke */
} past_attempt;

/* Zeroed, it keeps only `last_failure`, which is all that is needed without a log or a trace. If
 * memory runs out it lacks entries. */
typedef struct history {
    bool is_kept, has_spans; /* the owner sets these first */
    int last_failure;        /* a status or a failure_cause, or 0 */
    buffer attempts, waits;
    wait_reason next_reason; /* of the wait that libagain has set */
    past_wait wait;          /* the present one, unless `began` is 0 */
    again_ns waited[WAIT_REASONS];
} history;

void history_clear(history *self);

/* An again_hook, whose `user` is the history. It sets `next_reason`. */
void history_hook(int event, const again_status *status, void *user);
/* A wait for the same reason just goes on. `reason` is a wait_reason or a wait_cause. */
void history_begin_wait(history *self, int reason);
void history_end_wait(history *self);

/* Before attempt_start. It gives the attempt its span's id. */
void history_begin_attempt(history *self, attempt *one, bool is_hedge, again_ns now);
/* Each attempt gets one of these three, while it still has its reply. `failure` may be 0. */
void history_end_attempt(history *self, const attempt *one, int failure);
void history_begin_stream(history *self, const attempt *one, int failure);
void history_lose_race(history *self, const attempt *one);
/* Ends a wait or a stream that lasted as long as the request. Call it before reading. */
void history_finish(history *self, const request_record *ended);

/* Both return NULL after the last. */
const past_attempt *history_attempt(const history *self, size_t index);
const past_wait *history_wait(const history *self, size_t index);
const char *wait_reason_name(wait_reason reason);
/* A failure's label, a status of HTTP or gRPC, or "lost". */
label_text past_attempt_result(const past_attempt *self);

#endif
