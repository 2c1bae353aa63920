/* A scenario is a server, its traffic and its fault. docs/performance.md describes each one. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include <again/guards.h>

typedef enum server_kind {
    SERVER_DOWN,       /* fails attempts during the fault */
    SERVER_DEAD,       /* fails every attempt */
    SERVER_FLAKY,      /* fails attempts at random */
    SERVER_QUEUE,      /* one queue, which slows down during the fault */
    SERVER_THROTTLING, /* a token bucket: during the fault, or always if there is none */
    SERVER_WINDOWED,   /* admits so many attempts in each fixed window */
    SERVER_VERSIONED,  /* optimistic concurrency on one record */
    SERVER_SERVICE     /* workers behind the concurrency guard: see service.h */
} server_kind;

/* How the time for a request varies about its mean. */
typedef enum time_spread {
    SPREAD_NONE = 1,
    SPREAD_NARROW,
    SPREAD_UNIFORM,
    SPREAD_EXPONENTIAL,
    SPREAD_LOGNORMAL,
    SPREAD_MIXED
} time_spread;
#define SPREAD_NAMES "none|narrow|uniform|exponential|lognormal|mixed"

/* How the time for a request goes from `time` to `fault_time`. */
typedef enum fault_shape {
    SHAPE_STEP = 1,
    SHAPE_RISING,  /* steadily, so that it arrives at the fault's end */
    SHAPE_FALLING, /* at once, and steadily back, as after a cold start */
    SHAPE_PAUSE    /* it does not, but all work stands still */
} fault_shape;
#define SHAPE_NAMES "step|rising|falling|pause"

/* One more source of calls during the fault. They are not among the counted calls. */
typedef struct neighbour {
    int64_t rate;        /* calls a second, or 0 */
    int64_t workers;     /* or so many callers in a loop, who never hang up */
    int64_t priority;    /* as in again_work */
    bool is_same_caller; /* as the first client */
    bool has_own_path;   /* the errors are on that path only */
} neighbour;

typedef struct scenario {
    const char *name;
    const char *summary;
    server_kind server;
    bool teaches;   /* it is in the short list */
    bool is_custom; /* a plain service for users to describe, with no guard unless they ask */
    int64_t clients;
    int64_t rate;     /* calls a second; 0 if all clients start together */
    int64_t calls;    /* the size of a batch, in which each client makes one call at a time; or 0 */
    int64_t capacity; /* attempts a second; 0 if there is no such limit */
    double burst;     /* a token bucket's size */
    double burst_seconds; /* without `burst`, the bucket holds this many seconds of capacity */
    double errors;        /* the share of attempts that fail: in the fault, if there is one */
    again_ns patience;    /* the callers' timeout; 0 for the usual one */
    again_ns fault;       /* its length; 0 if there is none */
    again_ns aftermath;   /* how long calls keep arriving after the fault */
    int64_t runs;
    int64_t layers; /* of callers in a chain, of which the clients are the first; 0 for one */

    /* Only for a rate limit. */
    again_ns retry_after; /* the wait that a token bucket's throttle asks for, or 0 */
    again_ns window;      /* the length of each window of SERVER_WINDOWED */
    double change;        /* the capacity is multiplied by this at LIMIT_CHANGES; 0 if it stays */
    bool tells_quota;     /* each answer says what remains of the window, and when it ends */

    /* Only for SERVER_SERVICE. */
    bool shares_workers; /* all requests run at once, and the workers are processors */
    time_spread spread;
    int64_t workers;           /* AGAIN_UNLIMITED if nothing ever waits for one */
    again_ns time, fault_time; /* a request's mean time, normally and in the fault */
    double lost;               /* the share of requests in the fault that are never answered */
    double tail;               /* the share of requests in the fault that take `tail_time` */
    again_ns tail_time;
    int64_t fault_rate; /* calls a second in the fault; 0 for `rate` */
    int64_t clump;      /* calls arrive so many at a time; 0 for one */
    double cancels; /* the share of callers who leave after `cancel_time`, and are not counted */
    again_ns cancel_time;
    neighbour neighbour;
    int64_t attempts;  /* of the callers; 0 for three */
    fault_shape shape; /* 0 is a step too */
    bool is_about_hedges;
    bool is_proxied; /* the callers are again-proxy with its defaults, and the guard is its own */
    bool has_writes; /* no call is safe to repeat */
} scenario;

enum { SERVED = 200, THROTTLED = 429, UNAVAILABLE = 503 };
enum { MOST_LAYERS = 8 };
#define CUSTOM_SCENARIO "custom"
#define FAULT_BEGINS AGAIN_SECONDS(5)
#define LIMIT_CHANGES AGAIN_SECONDS(30)
#define BATCH_ROUND_TRIP AGAIN_MS(50) /* the mean time for an attempt in a batch */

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

static inline bool is_service(const scenario *scene)
{
    return scene->server == SERVER_SERVICE;
}

static inline bool is_chain(const scenario *scene)
{
    return scene->layers > 1;
}

/* Layers count from 0, and the last one calls the server. */
static inline int64_t last_layer(const scenario *scene)
{
    return is_chain(scene) ? scene->layers - 1 : 0;
}

static inline bool has_workers(const scenario *scene)
{
    return is_service(scene) && scene->workers != AGAIN_UNLIMITED;
}

static inline bool has_neighbour(const scenario *scene)
{
    return scene->neighbour.rate > 0 || scene->neighbour.workers > 0;
}

static inline bool is_batch(const scenario *scene)
{
    return scene->calls > 0;
}

static inline bool has_rate_limit(const scenario *scene)
{
    return scene->server == SERVER_THROTTLING || scene->server == SERVER_WINDOWED;
}

period fault_period(const scenario *scene);
again_ns arrivals_end(const scenario *scene);
/* The last seconds of the traffic. A server that still suffers then has not recovered. */
period closing_period(const scenario *scene);
/* Only the calls that begin in this period count towards the figures. */
period counted_period(const scenario *scene);
/* The mean time for a request that is not in the slow tail. */
again_ns request_time_at(const scenario *scene, again_ns time);
/* Attempts a second that the server can take at that time, or 0 if it has no limit. */
double capacity_at(const scenario *scene, again_ns time);
double highest_capacity(const scenario *scene);
/* The most attempts that a rate limit admits at once. */
double burst_of(const scenario *scene);
/* The least time for a batch that its limit and its number of clients allow. */
double least_seconds(const scenario *scene);

#endif
