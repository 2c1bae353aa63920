/* The guards: state that many calls share, so that together they do no harm. Like the rest of the
 * core they have no clock, and do not allocate, lock or log.
 *
 * Each has the same parts: a struct of settings in which zero is the default, `_parse` and
 * `_format` for those as text, `_init`, and `_read` for its status. Zeroed memory is a guard with
 * the default settings, and none needs cleanup. */
#ifndef AGAIN_GUARDS_H
#define AGAIN_GUARDS_H

#include <again/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-budget The retry budget and the circuit breaker
 *
 * Keep one of each for each dependency, and put it in the context of every call to it. Neither
 * holds a lock or a pointer, so threads and processes can share them, and they need no cleanup.
 * Zeroed memory has the default settings.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** Keeps retries to a share of the traffic, and holds them back while the dependency is down.
 * It never refuses or delays a first attempt. */
struct again_budget {
    AGAIN_ALIGNED uint64_t opaque[16];
};

typedef struct again_budget_settings {
    double percent;  /**< the most that retries may be of all attempts. Default 100/3 */
    int64_t reserve; /**< retries that can be saved up, a million at most. Default 500 */
    again_ns refill; /**< time that earns one retry, or AGAIN_UNLIMITED. Default 20 s */
    bool no_hold;    /**< do not hold retries back while the dependency is down */
    /** In place of `reserve`: as many retries as there were answers in this time, and 500 at
     * least. */
    again_ns reserve_time;
} again_budget_settings;

/** Gives `budget` its `settings` and a full balance. They are copied, and NULL selects the
 * defaults. Call it before any call uses the guard.
 * @return 0, or -EINVAL for invalid settings. */
int again_budget_init(again_budget *budget, const again_budget_settings *settings);

/** Changes the fields of `*settings` that `text` names, and checks the result. The text is like
 * "percent=10,reserve=50,hold=off".
 * @return 0, or -EINVAL with a message in `why`. */
int again_budget_parse(again_budget_settings *settings, const char *text, char *why,
                       size_t why_size);

/** Writes `settings` with their defaults, as text that again_budget_parse() reads back.
 * @return The length of the whole text, as from snprintf. */
size_t again_budget_format(const again_budget_settings *settings, char *text, size_t size);

typedef struct again_budget_status {
    again_budget_settings settings;
    double available; /**< the retries that it could pay for, which may have a fraction */
    bool is_holding;  /**< the dependency seems down, so retries may be held back */
} again_budget_status;

/** Fills `*out` with the state of `budget` at the instant `now`. */
void again_budget_read(const again_budget *budget, again_ns now, again_budget_status *out);

/** Refuses all attempts, first ones too, after a run of failures. Throttled outcomes do not count.
 * It then lets one attempt, the probe, through after each cooldown, and closes when one is
 * answered. */
struct again_breaker {
    AGAIN_ALIGNED uint64_t opaque[16];
};

/** The `flags` of a breaker's settings. */
enum again_breaker_flag {
    /** Only a call's first failure counts, so that one call's retries cannot open the breaker. */
    AGAIN_BREAKER_ONCE_PER_CALL = 1 << 0
};

typedef struct again_breaker_settings {
    int64_t failures;  /**< unhealthy attempts in a row that open it. Default 5 */
    again_ns cooldown; /**< from one probe to the next. Default 10 s */
    uint64_t flags;    /**< not part of the text */
} again_breaker_settings;

/** Gives `breaker` its `settings`, and closes it. They are copied, and NULL selects the
 * defaults. Call it before any call uses the guard.
 * @return 0, or -EINVAL for invalid settings. */
int again_breaker_init(again_breaker *breaker, const again_breaker_settings *settings);

/** Changes the fields of `*settings` that `text` names, and checks the result. The text is like
 * "failures=5,cooldown=10s".
 * @return 0, or -EINVAL with a message in `why`. */
int again_breaker_parse(again_breaker_settings *settings, const char *text, char *why,
                        size_t why_size);

/** Writes `settings` with their defaults, as text that again_breaker_parse() reads back.
 * @return The length of the whole text, as from snprintf. */
size_t again_breaker_format(const again_breaker_settings *settings, char *text, size_t size);

typedef struct again_breaker_status {
    again_breaker_settings settings;
    bool is_open;     /**< from the failure that opens it until a probe is answered */
    int64_t failures; /**< in a row so far, or 0 while it is open */
} again_breaker_status;

/** Fills `*out` with the state of `breaker`. */
void again_breaker_read(const again_breaker *breaker, again_breaker_status *out);

/** @} */

/** @defgroup again-rate Keeps calls within somebody's rate limit
 *
 * Put the guard in the context of every call that counts against the limit. Their attempts,
 * first ones too, then queue and are spaced evenly. When the server throttles one and asks for
 * a wait, they all pause. A call stops at once as AGAIN_STOP_RATE if it would still be queued
 * at its deadline or its `queue_timeout`, or if the pause is longer than its `max_retry_after`.
 *
 * The guard holds no lock or pointer, so threads and processes can share it, and it needs no
 * cleanup. Zeroed memory is "auto": it learns the limit from throttles.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

struct again_rate {
    AGAIN_ALIGNED uint64_t opaque[64];
};

typedef struct again_rate_settings {
    double per_second; /**< by default there is no limit until a throttle, and then it is learnt */
    int64_t burst;     /**< attempts that may go at once after a rest. Default 1 */
} again_rate_settings;

/** Gives `rate` its `settings`. They are copied, and NULL selects the defaults. Call it before
 * any call uses the guard.
 * @return 0, or -EINVAL for invalid settings. */
int again_rate_init(again_rate *rate, const again_rate_settings *settings);

/** Replaces `*settings` with those in `text`. The text is like "20/s", "600/m,burst=10" or
 * "auto".
 * @return 0, or -EINVAL with a message in `why`. */
int again_rate_parse(again_rate_settings *settings, const char *text, char *why, size_t why_size);

/** Writes `settings` as text that again_rate_parse() reads back.
 * @return The length of the whole text, as from snprintf. */
size_t again_rate_format(const again_rate_settings *settings, char *text, size_t size);

typedef struct again_rate_status {
    again_rate_settings settings;
    double per_second; /**< the rate now, or 0 while there is none. In a fleet, this host's part */
    again_ns pause;    /**< what is left of the wait that the server asked for */
    int64_t queued;    /**< calls in the queue; some that have left may still count */
    int64_t attempts;  /**< let through so far */
    int64_t throttles; /**< so far */
    int64_t refused;   /**< calls that it has stopped so far */
} again_rate_status;

/** Fills `*out` with the state of `rate` at the instant `now`. */
void again_rate_read(const again_rate *rate, again_ns now, again_rate_status *out);

/** @} */

/** @defgroup again-callers A rate for each caller
 *
 * Use it when the server limits each user, API key or path separately. Put it in the context
 * beside `rate`, with the call's `caller` and `kind`. A throttle or a quota then holds back only
 * its own caller, in the bucket that again_report_bucket() names, and only the kinds of call that
 * it seems meant for. Every call also passes `rate`. That keeps a given limit for all of them, and
 * learns one when many callers are throttled together.
 *
 * It holds 4096 rates, and forgets the idlest. It has no settings and needs no cleanup, but it must
 * start zeroed. It is large, so make it static or take it from calloc.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

struct again_callers {
    AGAIN_ALIGNED unsigned char opaque[2752 * 1024];
};

/** Locks a mutex of yours, or unlocks it if `is_locking` is false. */
typedef void again_lock(void *arg, bool is_locking);

/** Makes every use of `callers` call `lock` with `arg`, before and after. Call it first of all, if
 * several threads or a fleet will share the guard. */
void again_callers_set_lock(again_callers *callers, again_lock *lock, void *arg);

typedef struct again_callers_status {
    int64_t limited;        /**< rates that slow or pause their caller now */
    int64_t paused;         /**< those of them that are in a pause */
    again_ns longest_pause; /**< what is left of it */
    int64_t queued;         /**< calls in the queues of those rates */
    int64_t throttles;      /**< so far */
    int64_t refused;        /**< calls that their own rate has stopped so far */
} again_callers_status;

/** Fills `*out` with the state of `callers` at the instant `now`. */
void again_callers_read(again_callers *callers, again_ns now, again_callers_status *out);

/** @} */

/** @defgroup again-hedge A second attempt for a call whose first is slow
 *
 * Put the guard in the context of calls that are safe to run twice at once and take about as
 * long as each other. It needs a caller who can run two attempts, such as an event loop:
 *
 * 1. After AGAIN_GO, also set a timer for again_hedge_time().
 * 2. When that fires, call again_hedge_begin(), and send the attempt if it agrees.
 * 3. Report each attempt with again_report_attempt(). When `in_flight` in the status is 0,
 *   cancel whatever still runs, and go on with again_step().
 *
 * Attempts are numbered from 1, so a new one's number is `attempts` in the status. A hedge is
 * one of the policy's attempts, and has the same `finish_by` as the attempt that it joins.
 *
 * The guard holds no lock or pointer, so threads can share it, and it needs no cleanup. Zeroed
 * memory has the default settings.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

struct again_hedge {
    AGAIN_ALIGNED uint64_t opaque[128];
};

typedef struct again_hedge_settings {
    again_ns delay; /**< by default the 95th percentile of about the last 30 s */
} again_hedge_settings;

/** Gives `hedge` its `settings`. They are copied, and NULL selects the defaults. Call it before
 * any call uses the guard.
 * @return 0, or -EINVAL for invalid settings. */
int again_hedge_init(again_hedge *hedge, const again_hedge_settings *settings);

/** Changes the fields of `*settings` that `text` names, and checks the result. The text is like
 * "delay=50ms" or "delay=auto".
 * @return 0, or -EINVAL with a message in `why`. */
int again_hedge_parse(again_hedge_settings *settings, const char *text, char *why, size_t why_size);

/** Writes `settings` with their defaults, as text that again_hedge_parse() reads back.
 * @return The length of the whole text, as from snprintf. */
size_t again_hedge_format(const again_hedge_settings *settings, char *text, size_t size);

typedef struct again_hedge_status {
    again_hedge_settings settings;
    again_ns delay; /**< AGAIN_UNLIMITED while there are too few answers to tell */
    int64_t hedges; /**< sent so far */
    int64_t wins;   /**< those that gave the call its answer */
} again_hedge_status;

/** Fills `*out` with the state of `hedge`. */
void again_hedge_read(const again_hedge *hedge, again_hedge_status *out);

/** Tells when to call again_hedge_begin() for the attempt that `call` has in flight.
 * @return The instant, or AGAIN_UNLIMITED if it gets no hedge, as when the call lacks
 *     AGAIN_IDEMPOTENT or a spare attempt, or again_hedge_begin() has decided already. */
again_ns again_hedge_time(const again_call *call);

/** Decides whether `call` may send a hedge now. It decides once for each attempt, and not before
 * again_hedge_time(). Each answer earns a twentieth of a hedge, and ten can be saved. It
 * refuses while the budget is spent or holding retries, the breaker is open, or the rate would
 * make it wait.
 * @return The number of the attempt to send, or 0 for none. */
int64_t again_hedge_begin(again_call *call, again_ns now);

/** Reports the `outcome` of attempt number `attempt`, in place of again_report(). An answer ends
 * the call even if it is a refusal, and the other attempt does not count as a failure. After a
 * failure the call waits for the other attempt. An attempt that is not in flight is ignored.
 * With two in flight, again_report() would end the call as AGAIN_STOP_INVALID. */
void again_report_attempt(again_call *call, int64_t attempt, again_outcome outcome, again_ns now);

/** Gives up attempt number `attempt`, as when the other's answer has begun to arrive. It counts
 * as perhaps applied, and not as a failure. Nothing happens unless two are in flight. */
void again_drop_attempt(again_call *call, int64_t attempt);

/** @} */

/** @defgroup again-concurrency One queue in front of a service, for outages and overload
 *
 * Each request takes a ticket before its work begins. While the service is well, none waits. In an
 * outage they wait while one at a time probes the service. Under overload at most `limit` are at
 * work. The next is then the most urgent, and among those from the caller with the fewest at work.
 *
 * The guard links the tickets, so keep it and them in place, and hold a mutex of your own around
 * these functions if several threads share it. It needs no cleanup.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

typedef struct again_concurrency {
    AGAIN_ALIGNED unsigned char opaque[20480];
} again_concurrency;

typedef struct again_concurrency_settings {
    int64_t limit;          /**< by default there is none until the service is overloaded */
    again_ns queue_timeout; /**< the longest wait. Default 30 s; AGAIN_ZERO for no queue */
    int64_t max_queued; /**< beyond it, the caller with the most waiting loses one. Default none */
} again_concurrency_settings;

/** Priorities go from 0, the most urgent, to 7, as in RFC 9218. */
enum again_priority { AGAIN_USUAL_PRIORITY = 3, AGAIN_LEAST_URGENT = 7 };

/** What the guard should know about a request. Every field may be left zero. */
typedef struct again_work {
    uint64_t caller;   /**< any number or hash that tells callers apart */
    uint64_t kind;     /**< likewise for operations, such as a method and a path without its ids */
    int64_t priority;  /**< default 3, so write AGAIN_ZERO for 0 */
    again_ns deadline; /**< the instant after which an answer is useless. Default none */
    /** The longest wait in an outage. Default 15 s. With AGAIN_ZERO it is sent regardless. */
    again_ns hold;
    bool is_read;    /**< it can be repeated, so it is a good probe */
    bool has_failed; /**< it is the retry of a call whose failure was reported already */
} again_work;

/** One request. Zeroed, or after again_concurrency_leave, it is free for use. */
typedef struct again_ticket {
    AGAIN_ALIGNED unsigned char opaque[160];
} again_ticket;

/** Gives `guard` its `settings`, which are copied. NULL selects the defaults, which zeroed
 * memory also has. Call it before any ticket enters.
 * @return 0, or -EINVAL for invalid settings. */
int again_concurrency_init(again_concurrency *guard, const again_concurrency_settings *settings);

/** Changes the fields of `*settings` that `text` names, and checks the result. The text is like
 * "limit=100,queue-timeout=5s" or "limit=auto".
 * @return 0, or -EINVAL with a message in `why`. */
int again_concurrency_parse(again_concurrency_settings *settings, const char *text, char *why,
                            size_t why_size);

/** Writes `settings` with their defaults, as text that again_concurrency_parse() reads back.
 * @return The length of the whole text, as from snprintf. */
size_t again_concurrency_format(const again_concurrency_settings *settings, char *text,
                                size_t size);

/** Changes the `settings` of a `guard` that is in use. Tickets keep their places and their order.
 * Under a lower limit, no work begins until enough of it has ended.
 * @return 0, or -EINVAL for invalid settings. */
int again_concurrency_configure(again_concurrency *guard,
                                const again_concurrency_settings *settings);

/** Asks for a place for a request that has arrived. You own `ticket`, but the guard may point to
 * it until it is free again.
 * @retval AGAIN_GO Begin its work.
 * @retval AGAIN_WAIT It is in the queue, and again_concurrency_next() will decide.
 * @retval AGAIN_STOP Refuse it. The ticket is free. */
again_action again_concurrency_enter(again_concurrency *guard, again_ticket *ticket, again_ns now);

/** Is again_concurrency_enter() for a request that `work` describes. That is copied, and NULL
 * selects the defaults.
 * @return AGAIN_GO, AGAIN_WAIT or AGAIN_STOP. */
again_action again_concurrency_request(again_concurrency *guard, again_ticket *ticket,
                                       const again_work *work, again_ns now);

/** Takes a place for `work` only if one is free, nobody waits and the service is up. It suits work
 * that you can do without, such as a hedge.
 * @return Whether `ticket` is at work. If not, it is free. */
bool again_concurrency_try(again_concurrency *guard, again_ticket *ticket, const again_work *work,
                           again_ns now);

/** Gives the next ticket that needs your attention. Call it after any other function of the
 * guard and at `*until`, and repeat it until it returns AGAIN_WAIT.
 * @retval AGAIN_GO `*ticket` has left the queue, so begin its work.
 * @retval AGAIN_STOP `*ticket` is free again. Either it can wait no longer, so refuse it; or its
 *     caller gave up and later work has been answered, so stop waiting for its end.
 * @retval AGAIN_WAIT There is no ticket, and nothing is due before `*until`, which may be
 *     AGAIN_UNLIMITED. */
again_action again_concurrency_next(again_concurrency *guard, again_ns now, again_ticket **ticket,
                                    again_ns *until);

/** Reports that the caller of `ticket` has hung up or run out of time. A
 * ticket in the queue is free again. One at work keeps its place until it
 * leaves, since the work goes on. */
void again_concurrency_give_up(again_concurrency *guard, again_ticket *ticket, again_ns now);

/** Frees `ticket` when its work has ended, or when you take it out of the queue. `was_answered`
 * is false if the time that it took says nothing about the server. A free ticket is left as it
 * is. */
void again_concurrency_leave(again_concurrency *guard, again_ticket *ticket, bool was_answered,
                             again_ns now);

/** Frees `ticket` like again_concurrency_leave(), when you know the `outcome` of its work. This is
 * how the guard learns of an outage. An outcome with AGAIN_THROTTLED counts for nothing. */
void again_concurrency_report(again_concurrency *guard, again_ticket *ticket, again_outcome outcome,
                              again_ns now);

typedef enum again_service_state {
    AGAIN_SERVICE_WELL,
    AGAIN_SERVICE_OVERLOADED, /**< the automatic limit applies */
    AGAIN_SERVICE_DOWN,       /**< requests wait while one probes */
    AGAIN_SERVICE_RECOVERING  /**< those that waited are let in gradually */
} again_service_state;

typedef struct again_concurrency_status {
    again_concurrency_settings settings;
    int64_t limit;     /**< AGAIN_UNLIMITED while there is none */
    int64_t in_flight; /**< tickets at work */
    int64_t queued;
    int64_t refused;   /**< so far */
    again_ns patience; /**< about the median time after which callers gave up lately, or 0 */
    again_service_state state;
} again_concurrency_status;

/** Fills `*out` with the state of `guard`. */
void again_concurrency_read(const again_concurrency *guard, again_concurrency_status *out);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
