/* Chooses an endpoint for each attempt, and takes endpoints out of service and back into it.
 * All workers share one balancer, so these functions may be called from any thread. */
#ifndef PROXY_BALANCER_H
#define PROXY_BALANCER_H

#include "config/address.h"

#include <again/core.h>

enum { MOST_ENDPOINTS = 256, REMEMBERED_ENDPOINTS = 8 };

typedef struct balancer balancer;
/* What all workers know of one endpoint. Each worker's `endpoint` points to one. */
typedef struct endpoint_health endpoint_health;

/* NULL if memory runs out. */
balancer *balancer_new(uint64_t seed);
/* It accepts NULL. Its memory stays until everyone who joined has left. */
void balancer_free(balancer *self);

/* All who join with the same origin and address get the same one. NULL if memory runs out. */
endpoint_health *balancer_join(balancer *self, const origin *name, const address *at);
void health_leave(endpoint_health *self);
/* Its address as text, which lasts until the caller leaves. */
const char *health_name(const endpoint_health *self);

/* The endpoints that a call has tried, the latest first. Zeroed, it has tried none. */
typedef struct tried_endpoints {
    uint64_t ids[REMEMBERED_ENDPOINTS];
} tried_endpoints;

/* One attempt's search for an endpoint. Fill in the first two, and zero the rest. */
typedef struct endpoint_search {
    tried_endpoints *tried;
    bool is_write;
    bool has_begun;
    uint64_t refusals_before; /* how many connections had failed when it began */
    again_ns chosen_at;
} endpoint_search;

/* Returns an index into `candidates`. That one counts a request in flight until health_report.
 * After REPORT_UNREACHABLE, ask again. It returns `count` once every candidate has proved
 * unreachable. */
size_t balancer_choose(balancer *self, endpoint_health *const *candidates, size_t count,
                       endpoint_search *search, again_ns now);

typedef enum endpoint_report {
    REPORT_ANSWERED,
    REPORT_REJECTED, /* an answer such as 404 or 429, which blames the request or its caller */
    REPORT_FAILED,
    REPORT_TIMED_OUT,
    REPORT_CONNECT_TIMED_OUT, /* the attempt's own time ran out, however short that was */
    REPORT_UNREACHABLE,
    REPORT_ABANDONED /* for a reason that is not the endpoint's fault */
} endpoint_report;

/* `cause` is for people, and is used after a failure. */
void health_report(endpoint_health *self, const endpoint_search *search, endpoint_report report,
                   const char *cause, again_ns now);
void health_note_probe(endpoint_health *self, bool is_healthy, const char *cause, again_ns now);

/* Open tunnels count as load when an endpoint is chosen. */
void health_count_tunnels(endpoint_health *self, int change);
/* It has asked to be left alone for `wait`, so other endpoints are preferred until then. */
void health_pause(endpoint_health *self, again_ns wait, again_ns now);
/* Whether it is in service and not paused. */
bool health_is_available(endpoint_health *self, again_ns now);
/* Whether it is available, and its latest attempt did not fail. */
bool health_is_good(endpoint_health *self, again_ns now);
/* Whether it would normally have answered this attempt by now. */
bool health_is_overdue(endpoint_health *self, const endpoint_search *search, again_ns now);

typedef struct endpoint_status {
    const char *upstream, *name;
    bool is_in_service;
    int64_t in_flight, attempts, failures, ejections;
} endpoint_status;

endpoint_status health_read(endpoint_health *self, again_ns now);
/* Puts it back in service because a plain connection to it has worked. That is enough only while no
 * endpoint is in service. */
void health_restore(endpoint_health *self, again_ns now);

#endif
