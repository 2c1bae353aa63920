#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include <again/core.h>

typedef enum server_kind {
    SERVER_DOWN,       /* errors during the fault */
    SERVER_DEAD,       /* errors always */
    SERVER_FLAKY,      /* errors at random */
    SERVER_QUEUE,      /* one queue, which slows down during the fault */
    SERVER_THROTTLING, /* a token bucket: during the fault, or always if there is none */
    SERVER_VERSIONED   /* optimistic concurrency on one record */
} server_kind;

typedef struct scenario {
    const char *name;
    const char *summary;
    server_kind server;
    int64_t clients;
    int64_t rate;       /* calls a second; 0 if each client makes one call, at the start */
    int64_t capacity;   /* attempts a second; 0 if there is no such limit */
    double burst;       /* a token bucket's size, in seconds of capacity */
    again_ns fault;     /* its length; 0 if there is none */
    again_ns aftermath; /* how long calls keep arriving after the fault */
    int64_t runs;
} scenario;

#define FAULT_BEGINS AGAIN_SECONDS(5)

typedef struct period {
    again_ns from, to;
} period;

extern const scenario scenarios[]; /* ends with a NULL name */

static inline double in_seconds(again_ns time)
{
    return (double)time / 1e9;
}

static inline bool is_within(period span, again_ns time)
{
    return time >= span.from && time < span.to;
}

period fault_period(const scenario *scene);
again_ns arrivals_end(const scenario *scene);
/* The calls that begin in this period make the figures. */
period counted_period(const scenario *scene);
/* Attempts a second that the server can take at that time, or 0 if it has no limit. */
double capacity_at(const scenario *scene, again_ns time);

#endif
