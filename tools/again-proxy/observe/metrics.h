/* The metrics for the whole proxy. Any thread may count, and the admin port writes them for
 * Prometheus. */
#ifndef PROXY_METRICS_H
#define PROXY_METRICS_H

#include "http/grpc.h"
#include "keys/life_cycle.h"
#include "upstream/balancer.h"

#include <again/guards.h>

/* ---- What is counted. The access log writes the same records, in the same words. ---- */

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
    CAUSES,
    FIRST_GRPC_CAUSE = 50 /* to which a gRPC status is added */
} failure_cause;

/* Why a request had to wait for a permit. */
typedef enum wait_cause {
    WAIT_FOR_LIMIT,
    WAIT_FOR_OVERLOAD,
    WAIT_FOR_OUTAGE,
    WAIT_CAUSES
} wait_cause;

/* A request that has ended. A text may be NULL or empty, and is valid only during the call. */
typedef struct request_record {
    const char *client, *method, *target;
    int status;
    int grpc_status; /* NO_GRPC_STATUS unless it is a gRPC call */
    problem problem;
    again_ns began, answered, ended;
    const again_status *call; /* NULL if the request did not get as far as a call */
    again_ns waited;          /* for permits, or 0 */
    wait_cause waited_for;
    const char *scope, *key;
    key_state key_state;
    bool lacks_named_scope;
    span differing_headers; /* for key-used: their names, each with a NUL */
    const char *service, *route;
    const char *endpoint; /* the one that replied, or else the last that the request was sent to */
    const struct forwarded_request *forwarded;
    const struct history *history;
} request_record;

typedef struct label_text {
    char text[24];
} label_text;

/* `cause` is a status or a failure_cause. */
label_text cause_label(int cause);
const char *wait_cause_name(wait_cause cause);
/* NULL for KEY_STATE_NONE. */
const char *key_state_name(key_state state);

/* ---- Counting, and the page ---- */

typedef struct metrics metrics;

/* The whole process's values, which are read each time the page is asked for. A -1 leaves its
 * series out. */
typedef struct gauges {
    int connections;
    int64_t buffered_bytes;
    int64_t log_lines_lost, spans_dropped;
    int store_up;
    int64_t keys_in_doubt;
    int64_t reloads;
    bool last_reload_ok; /* true before the first reload */
    int64_t fleet_hosts; /* 0 without a fleet */
    bool is_fleet_up;
} gauges;

/* NULL if memory runs out. */
metrics *metrics_new(void);
void metrics_free(metrics *self);
void metrics_count_request(metrics *self, const request_record *ended);
/* For a problem that belongs to no request's record. */
void metrics_count_problem(metrics *self, problem kind);
/* Counts a key that was settled by a reply which came after its timeout. */
void metrics_count_late_reply(metrics *self);
/* Counts deadlines and marks of a retry that could not be used. */
void metrics_count_ignored_signals(metrics *self, int count);
/* One service's. The guards are its default route's, and may be NULL. */
void metrics_write(const metrics *self, const again_budget *budget, const again_breaker *breaker,
                   buffer *out);
/* Only the problems that have occurred, for those that belong to no service. */
void metrics_write_problems(const metrics *self, buffer *out);
/* What one of several services uses of its shares. */
void share_metrics_write(int requests, int64_t buffered_bytes, buffer *out);
void gauges_write(const gauges *now, buffer *out);

/* The counts that carry a route's name. */
typedef struct route_metrics route_metrics;

/* One route, as the page is asked for. A guard is NULL if the route has none. */
typedef struct route_report {
    const char *name;
    const route_metrics *counts;
    const again_budget *budget;
    const again_breaker *breaker;
    bool has_concurrency, has_rate, has_hedge;
    again_hedge_status hedge;
    again_rate_status rate;
    again_callers_status callers;
    again_concurrency_status concurrency;
} route_report;

/* NULL if memory runs out. Release it with free. */
route_metrics *route_metrics_new(void);
void route_metrics_count_request(route_metrics *self, const request_record *ended);
/* As a retry is sent. `cause` is the status or the failure_cause of the attempt before it. */
void route_metrics_count_retry(route_metrics *self, int cause);
void route_metrics_write(const route_report *routes, size_t count, buffer *out);

void endpoint_metrics_write(const endpoint_status *endpoints, size_t count, buffer *out);

#endif
