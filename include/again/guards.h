/* Guards against load that the retry budget cannot see. Everything here is since 0.2. Like the rest
 * of the core they have no clock, and do not allocate, lock or log. */
#ifndef AGAIN_GUARDS_H
#define AGAIN_GUARDS_H

#include <again/core.h>

#ifdef __cplusplus
extern "C" {
#endif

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
    uint64_t reserved[6];
} again_rate_settings;

/** Gives `rate` its `settings`. They are copied, and NULL selects the defaults. Call it before
 * any call uses the guard.
 * @return 0, or -EINVAL for invalid settings.
 * @since 0.2 */
int again_rate_init(again_rate *rate, const again_rate_settings *settings);

/** Replaces `*settings` with those in `text`. The text is like "20/s", "600/m,burst=10" or
 * "auto".
 * @return 0, or -EINVAL with a message in `why`.
 * @since 0.2 */
int again_rate_parse(again_rate_settings *settings, const char *text, char *why, size_t why_size);

/** Writes `settings` as text that again_rate_parse() reads back.
 * @return The length of the whole text, as from snprintf.
 * @since 0.2 */
size_t again_rate_format(const again_rate_settings *settings, char *text, size_t size);

typedef struct again_rate_status {
    again_rate_settings settings;
    double per_second; /**< the rate now, or 0 while there is none. In a fleet, this host's part */
    again_ns pause;    /**< what is left of the wait that the server asked for */
    int64_t queued;    /**< calls in the queue; some that have left may still count */
    int64_t attempts;  /**< let through so far */
    int64_t throttles; /**< so far */
    int64_t refused;   /**< calls that it has stopped so far */
    uint64_t reserved[10];
} again_rate_status;

/** Fills `*out` with the state of `rate` at the instant `now`.
 * @since 0.2 */
void again_rate_read(const again_rate *rate, again_ns now, again_rate_status *out);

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
    uint64_t reserved[7];
} again_hedge_settings;

/** Gives `hedge` its `settings`. They are copied, and NULL selects the defaults. Call it before
 * any call uses the guard.
 * @return 0, or -EINVAL for invalid settings.
 * @since 0.2 */
int again_hedge_init(again_hedge *hedge, const again_hedge_settings *settings);

typedef struct again_hedge_status {
    again_ns delay; /**< AGAIN_UNLIMITED while there are too few answers to tell */
    int64_t hedges; /**< sent so far */
    int64_t wins;   /**< those that gave the call its answer */
    uint64_t reserved[13];
} again_hedge_status;

/** Fills `*out` with the state of `hedge`.
 * @since 0.2 */
void again_hedge_read(const again_hedge *hedge, again_hedge_status *out);

/** Tells when to call again_hedge_begin() for the attempt that `call` has in flight.
 * @return The instant, or AGAIN_UNLIMITED if it gets no hedge, as when the call lacks
 *     AGAIN_IDEMPOTENT or a spare attempt, or again_hedge_begin() has decided already.
 * @since 0.2 */
again_ns again_hedge_time(const again_call *call);

/** Decides whether `call` may send a hedge now. It decides once for each attempt, and not before
 * again_hedge_time(). Each answer earns a twentieth of a hedge, and ten can be saved. It
 * refuses while the budget is spent or holding retries, the breaker is open, or the rate would
 * make it wait.
 * @return The number of the attempt to send, or 0 for none.
 * @since 0.2 */
int64_t again_hedge_begin(again_call *call, again_ns now);

/** Reports the `outcome` of attempt number `attempt`, in place of again_report(). An answer ends
 * the call even if it is a refusal, and the other attempt does not count as a failure. After a
 * failure the call waits for the other attempt. An attempt that is not in flight is ignored.
 * With two in flight, again_report() would end the call as AGAIN_STOP_INVALID.
 * @since 0.2 */
void again_report_attempt(again_call *call, int64_t attempt, again_outcome outcome, again_ns now);

/** Gives up attempt number `attempt`, as when the other's answer has begun to arrive. It counts
 * as perhaps applied, and not as a failure. Nothing happens unless two are in flight.
 * @since 0.2 */
void again_drop_attempt(again_call *call, int64_t attempt);

/** @} */

/** @defgroup again-concurrency Protects a server from more work than it can finish in time
 *
 * Each request takes a ticket before its work begins. At most `limit` are at work, and the
 * others wait in order of arrival. The guard links the tickets, so keep it and them in place,
 * and hold a mutex of your own around these functions if several threads share it. It needs no
 * cleanup.
 *
 * Include `<again/guards.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

typedef struct again_concurrency {
    AGAIN_ALIGNED unsigned char opaque[4096];
} again_concurrency;

typedef struct again_concurrency_settings {
    int64_t limit; /**< by default there is none until callers give up, and then it adapts */
    again_ns queue_timeout; /**< the longest wait. Default 30 s; AGAIN_ZERO for no queue */
    uint64_t reserved[6];
} again_concurrency_settings;

/** One request. Zeroed, or after again_concurrency_leave, it is free for use. */
typedef struct again_ticket {
    AGAIN_ALIGNED unsigned char opaque[96];
} again_ticket;

/** Gives `guard` its `settings`, which are copied. NULL selects the defaults, which zeroed
 * memory also has. Call it before any ticket enters.
 * @return 0, or -EINVAL for invalid settings.
 * @since 0.2 */
int again_concurrency_init(again_concurrency *guard, const again_concurrency_settings *settings);

/** Changes the `settings` of a `guard` that is in use. Tickets keep their places and their order.
 * Under a lower limit, no work begins until enough of it has ended.
 * @return 0, or -EINVAL for invalid settings.
 * @since 0.3 */
int again_concurrency_configure(again_concurrency *guard,
                                const again_concurrency_settings *settings);

/** Asks for a place for a request that has arrived. You own `ticket`, but the guard may point to
 * it until it is free again.
 * @retval AGAIN_GO Begin its work.
 * @retval AGAIN_WAIT It is in the queue, and again_concurrency_next() will decide.
 * @retval AGAIN_STOP Refuse it. The ticket is free.
 * @since 0.2 */
again_action again_concurrency_enter(again_concurrency *guard, again_ticket *ticket, again_ns now);

/** Gives the next ticket that needs your attention. Call it after any other function of the
 * guard and at `*until`, and repeat it until it returns AGAIN_WAIT.
 * @retval AGAIN_GO `*ticket` has left the queue, so begin its work.
 * @retval AGAIN_STOP `*ticket` is free again. Either it waited too long, so refuse it; or its
 *     caller gave up and later work has been answered, so stop waiting for its end.
 * @retval AGAIN_WAIT There is no ticket, and nothing is due before `*until`, which may be
 *     AGAIN_UNLIMITED.
 * @since 0.2 */
again_action again_concurrency_next(again_concurrency *guard, again_ns now, again_ticket **ticket,
                                    again_ns *until);

/** Reports that the caller of `ticket` has hung up or run out of time. This is how the guard
 * learns of overload. A ticket in the queue is free again. One at work keeps its place until it
 * leaves, since the work goes on.
 * @since 0.2 */
void again_concurrency_give_up(again_concurrency *guard, again_ticket *ticket, again_ns now);

/** Frees `ticket` when its work has ended, or when you take it out of the queue. `was_answered`
 * is false if the time that it took says nothing about the server. A free ticket is left as it
 * is.
 * @since 0.2 */
void again_concurrency_leave(again_concurrency *guard, again_ticket *ticket, bool was_answered,
                             again_ns now);

typedef struct again_concurrency_status {
    int64_t limit;     /**< AGAIN_UNLIMITED while there is none */
    int64_t in_flight; /**< tickets at work */
    int64_t queued;
    int64_t refused;   /**< so far */
    again_ns patience; /**< the median time after which callers gave up lately, or 0 */
    uint64_t reserved[7];
} again_concurrency_status;

/** Fills `*out` with the state of `guard`.
 * @since 0.2 */
void again_concurrency_read(const again_concurrency *guard, again_concurrency_status *out);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
