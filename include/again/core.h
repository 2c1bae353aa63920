/* Deciding whether and when to retry. The caller supplies the time, and no function here
 * sleeps, allocates, locks or logs. Most programs want <again/again.h>, which adds the clock. */
#ifndef AGAIN_CORE_H
#define AGAIN_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define AGAIN_ALIGNED alignas(8)
extern "C" {
#else
#define AGAIN_ALIGNED _Alignas(8)
#endif

/** @defgroup libagain Safe retries for C programs
 *
 * A call is one operation with all its attempts. Its policy says how many attempts it gets and
 * how far apart they are. Its guards are objects that many calls share, and that limit the load
 * on one dependency. Most programs start with again_run() or again_curl_perform().
 *
 * These rules hold in all the headers, unless a function says otherwise:
 * - An int result is 0 or a negative errno. On failure, outputs are unchanged.
 * - A zero field in a settings struct selects its default. So start from a zeroed struct.
 * - You own what you pass in, and a function keeps no pointer to it.
 * - `now` is the current instant, on the same monotonic clock for all users of a call or guard.
 * - `why` is NULL or a buffer of `why_size` bytes for a sentence that says what is wrong.
 * - A function that formats writes at most `size` bytes to `text`, as snprintf does.
 *
 * @see again-run(3), again-policy(3), again-outcome(3), again-call(3), again-time(3),
 *     again-budget(3), again-rate(3), again-callers(3), again-hedge(3), again-concurrency(3),
 *     again-http(3), again-curl(3), again-keys(3), again-fleet(3)
 * @{ */

/** Names the release of the library that is loaded.
 * @return A static string, such as "0.3.0". */
const char *again_version(void);

/** @} */

/** @defgroup again-time Durations and instants
 *
 * Include `<again/core.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** Nanoseconds: a duration, or an instant on a monotonic clock. Sums saturate. */
typedef int64_t again_ns;
#define AGAIN_MS(n) ((again_ns)((n)*INT64_C(1000000)))
#define AGAIN_SECONDS(n) ((again_ns)((n)*INT64_C(1000000000)))
#define AGAIN_UNLIMITED INT64_MAX /**< lifts the limit on a count or a duration */
#define AGAIN_ZERO INT64_MIN      /**< zero, in a setting where 0 selects the default */

/** Reads a duration into `*out`. `text` is like "250ms", "1h30m", "2.5" (seconds) or
 * "unlimited". "0" gives 0, not AGAIN_ZERO.
 * @return 0 or -EINVAL. */
int again_duration_parse(const char *text, again_ns *out);

/** Writes `duration`, rounded for people to read. For example, "417ms", "9.31s" or "2m5s".
 * @return The length of the whole text, as from snprintf. */
size_t again_duration_format(again_ns duration, char *text, size_t size);

/** Gives the time from `now` to the instant `until` as a timeout for poll(2) or a timer. It rounds
 * up, since a timer of 0 ms for the last part of a millisecond would be a busy loop.
 * @return Milliseconds, at most INT_MAX. 0 if `until` has passed, and -1 for AGAIN_UNLIMITED. */
int again_ms_until(again_ns until, again_ns now);

/** A clock for tests, which stands in for the system's in the functions that block. Put it in a
 * context: a wait then takes no time and moves `now` on, and every run draws the same jitter. Start
 * from a zeroed struct, use it from one thread, and give it to all the calls that share a guard. */
typedef struct again_fake_clock {
    again_ns now; /**< add to it for the time that an attempt takes, or that passes between calls */
    uint64_t seed; /**< counts up, and seeds the jitter of each call that has no seed */
} again_fake_clock;

/** @} */

/** @defgroup again-policy How many attempts a call gets, and how far apart
 *
 * The backoff is the wait before a retry. The policy gives each retry a window, and jitter
 * draws the backoff at random on the basis of that window.
 *
 * Include `<again/core.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

typedef enum again_backoff {
    AGAIN_BACKOFF_EXPONENTIAL = 1,
    AGAIN_BACKOFF_FIXED,
    AGAIN_BACKOFF_LINEAR
} again_backoff;
typedef enum again_jitter {
    AGAIN_JITTER_FULL = 1,
    AGAIN_JITTER_EQUAL,
    AGAIN_JITTER_DECORRELATED,
    AGAIN_JITTER_NONE
} again_jitter;

typedef struct again_policy {
    int64_t attempts;         /**< the first one included. Default 5 */
    again_backoff backoff;    /**< default exponential */
    again_jitter jitter;      /**< default full, or none if the backoff is fixed */
    again_ns delay;           /**< the first window. Default 1 s */
    again_ns max_delay;       /**< caps every window. Default 30 s, or a longer `delay` */
    double factor;            /**< growth of an exponential window. Default 2 */
    again_ns timeout;         /**< for one attempt, enforced by the operation. Default none */
    again_ns deadline;        /**< for all attempts and waits together. Default none */
    again_ns max_retry_after; /**< a longer Retry-After ends the call. Default 60 s */
} again_policy;

/** Checks that `policy` is valid. NULL is the default policy.
 * @return 0, or -EINVAL with a message in `why`. */
int again_policy_check(const again_policy *policy, char *why, size_t why_size);

/** Changes the fields of `*policy` that `text` names, and checks the result. The text is like
 * "attempts=3,delay=200ms".
 * @return 0, or -EINVAL with a message in `why`. */
int again_policy_parse(again_policy *policy, const char *text, char *why, size_t why_size);

/** Sets the field `name` from the text `value`, as for a command-line flag. It does not compare
 * the field with the others, so call again_policy_check() after the last one.
 * @return 0, or -EINVAL with a message in `why`. */
int again_policy_set(again_policy *policy, const char *name, const char *value, char *why,
                     size_t why_size);

/** Fills in a policy's defaults. NULL is the default policy.
 * @return A copy of `policy` in which no field is 0. */
again_policy again_policy_resolve(const again_policy *policy);

/** Writes `policy` with its defaults, as text that again_policy_parse() reads back exactly.
 * @return The length of the whole text, as from snprintf. */
size_t again_policy_format(const again_policy *policy, char *text, size_t size);

/** Gives the longest backoff of a valid `policy` before retry number `retry`.
 * @return The duration. Retries count from 1, and a lower number gives 0. */
again_ns again_policy_window(const again_policy *policy, int64_t retry);

/** Gives the shortest backoff of a valid `policy` before retry number `retry`.
 * @return The duration. Retries count from 1, and a lower number gives 0. */
again_ns again_policy_least_wait(const again_policy *policy, int64_t retry);

/** @} */

/** @defgroup again-outcome How one attempt went
 *
 * An outcome has a verdict, which says whether a retry is safe and useful, and flags that add
 * to it. Fill one in yourself, or get it from an errno, an HTTP status or a SQLSTATE.
 *
 * Include `<again/core.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** Whether a retry is safe and useful. */
typedef enum again_verdict {
    AGAIN_OK = 1,    /**< it worked. This is not 0, so that an empty outcome is no success */
    AGAIN_TRANSIENT, /**< it failed without effect, so a retry is always safe */
    AGAIN_UNSURE,    /**< it failed, perhaps after taking effect: retried only if idempotent */
    AGAIN_PERMANENT  /**< a retry would fail in the same way */
} again_verdict;

/** The `flags` of an outcome. */
enum again_outcome_flag {
    AGAIN_OVERLOAD = 1 << 0, /**< timed out or throttled, so the other side has too much work */
    AGAIN_NO_RETRY = 1 << 1, /**< the other side asked for no retry: AGAIN_STOP_NESTED */

    AGAIN_EFFECT_UNKNOWN = 1 << 2, /**< it may have taken effect, whatever the verdict */
    AGAIN_NOT_REPEATABLE = 1 << 3, /**< if it may have, stop as unsafe even with AGAIN_IDEMPOTENT */

    /** The other side works, as after a conflict between two transactions. This flag and the next
     * two are for the guards. Without one, OK and PERMANENT are healthy and the rest are not. With
     * more than one, the health is unknown. */
    AGAIN_HEALTHY = 1 << 4,
    AGAIN_UNHEALTHY = 1 << 5, /**< the other side is broken, as when it speaks the wrong protocol */
    AGAIN_HEALTH_UNKNOWN = 1 << 6, /**< the guards ignore it, as for a fault on this side */

    AGAIN_RECONNECT = 1 << 7, /**< for the caller: open a new connection before the next attempt */
    AGAIN_SQLSTATE = 1 << 8,  /**< `code` is a SQLSTATE, read as a number in base 36 */

    /** A rate limit refused it, and a rate guard learns from that. An unhealthy outcome with a
     * retry_after counts as throttled even without this flag. */
    AGAIN_THROTTLED = 1 << 9,
    AGAIN_GRPC = 1 << 10, /**< `code` is a status of gRPC */

    /** It failed, but came further than any attempt before it, and the next goes on from there. So
     * it counts as the policy's first attempt, and the backoff starts over. The budget does not
     * charge for its retry, and it is healthy unless a flag says otherwise. The deadline stands. */
    AGAIN_PROGRESS = 1 << 11
};

/** It is 16 bytes, so that it is passed and returned in registers. */
typedef struct again_outcome {
    again_verdict verdict : 16;
    uint16_t flags;
    int32_t code;         /**< yours, such as an errno or a status; only passed along */
    again_ns retry_after; /**< added to the backoff, so that no retry comes earlier */
} again_outcome;

/** Classifies the result of a system call. `error` is 0, an errno or a negated errno.
 * @return The outcome, with `error` as its code. An unknown error is AGAIN_PERMANENT. */
again_outcome again_from_errno(int error);

/** Classifies an HTTP response by its `status` alone. `retry_after` is the wait that the server
 * asked for, or 0. again_http_judge() also reads the headers and handles failed connections.
 * @return The outcome, with `status` as its code. A 429 has AGAIN_THROTTLED. */
again_outcome again_from_http(int status, again_ns retry_after);

/** Classifies a gRPC call by its `status`. `pushback` is the value of its trailer
 * `grpc-retry-pushback-ms`, or NULL. UNAVAILABLE is retried, and so is RESOURCE_EXHAUSTED with a
 * pushback, which is a throttle. Neither proves that nothing ran, so both need AGAIN_IDEMPOTENT. A
 * pushback that is negative or no number asks for no retry.
 * @return The outcome, with `status` as its code. */
again_outcome again_from_grpc(int status, const char *pushback);

/** Names a gRPC `status`.
 * @return A static text such as "UNAVAILABLE", or NULL if gRPC has no such status. */
const char *again_grpc_status_name(int status);

/** Classifies a whole transaction by the `sqlstate` of the statement that ended it. Pass "00000"
 * for success, and NULL or "" for a connection that broke without a state. `committing` says
 * that COMMIT had been sent, or that the statement ran in autocommit.
 * @return The outcome. With the flag AGAIN_RECONNECT, open a new connection before you retry. */
again_outcome again_from_sqlstate(const char *sqlstate, bool committing);

/** @} */

/** @defgroup again-call One operation and all its attempts
 *
 * These functions never block, so they suit an event loop. Begin with again_init(), do what
 * again_step() says, and pass the outcome of each attempt to again_report(). again_run() is
 * that loop for a program that may sleep.
 *
 * Include `<again/core.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** Why a call ended. Later releases may add reasons, all of them failures. */
typedef enum again_reason {
    AGAIN_RUNNING = -1,
    AGAIN_SUCCEEDED = 0,
    AGAIN_STOP_PERMANENT,
    AGAIN_STOP_UNSAFE, /**< an AGAIN_UNSURE outcome without AGAIN_IDEMPOTENT */
    AGAIN_STOP_ATTEMPTS,
    AGAIN_STOP_NESTED,      /**< retrying is left to another layer */
    AGAIN_STOP_RETRY_AFTER, /**< over max_retry_after; the value is in status.last */
    AGAIN_STOP_DEADLINE,
    AGAIN_STOP_BREAKER,
    AGAIN_STOP_BUDGET,
    AGAIN_STOP_DOWN, /**< the budget held its retries back, and saw no recovery */
    AGAIN_STOP_CANCELLED,
    AGAIN_STOP_LOCAL,      /**< a fault on this side, such as memory, disk or a callback */
    AGAIN_STOP_INVALID,    /**< bad settings, a bad outcome, or calls in the wrong order */
    AGAIN_STOP_TOO_LARGE,  /**< the answer is over a size limit */
    AGAIN_STOP_CHANGED,    /**< the rest of a partly delivered answer is not to be had */
    AGAIN_STOP_OVERLOADED, /**< a concurrency limit had no place for it */
    AGAIN_STOP_RATE        /**< the rate would delay it too long, by status.wait */
} again_reason;

/** Names `reason` in one word that never changes, for metrics and scripts.
 * @return A static string, such as "attempts", or "unknown". */
const char *again_reason_name(again_reason reason);

/** Describes `reason` in a phrase for people, which a later release may change.
 * @return A static string, such as "out of attempts". */
const char *again_reason_text(again_reason reason);

/** A status has the flag AGAIN_MAYBE_APPLIED once any attempt was unsure or never reported, unless
 * the call is AGAIN_READ_ONLY. */
enum again_status_flag { AGAIN_MAYBE_APPLIED = 1 << 0 };

typedef struct again_status {
    again_reason reason;
    uint32_t flags;
    int64_t attempts; /**< started so far */
    again_outcome last;
    again_ns elapsed;
    again_ns wait;      /**< the latest wait */
    again_ns finish_by; /**< the instant by which the attempt must end, or AGAIN_UNLIMITED */
    int64_t in_flight;  /**< attempts that have started and are not yet reported */
} again_status;

/** Writes `status` as one line for a log. For example, "attempt 2 failed (code 503); retrying in
 * 1.2s" or "gave up after 5 attempts in 9.3s: out of attempts (last code 503)".
 * @return The length of the whole text, as from snprintf. */
size_t again_status_format(const again_status *status, char *text, size_t size);

/** Events for a hook. */
typedef enum again_event {
    AGAIN_EVENT_ATTEMPT = 1, /**< an attempt begins */
    AGAIN_EVENT_RETRY,       /**< an attempt failed, and a wait begins */
    AGAIN_EVENT_HOLD,        /**< the budget held a retry back, and another wait begins */
    AGAIN_EVENT_DONE,        /**< the call has ended */
    AGAIN_EVENT_QUEUE        /**< the rate delays it, for about status.wait */
} again_event;

/** Runs on the call's thread: before each attempt, as each wait is set, and once at the end.
 * `event` is an again_event. The hook must not drive the call, and must ignore events that it does
 * not know. */
typedef void again_hook(int event, const again_status *status, void *user);

/** Replaces the backoff: the window before retry `retry`, from 1. It is capped and jittered. */
typedef again_ns again_schedule(int64_t retry, const again_outcome *last, void *user);

/** The `flags` of a context. */
enum again_context_flag {
    AGAIN_IDEMPOTENT = 1 << 0, /**< the operation is safe to repeat */
    AGAIN_IN_RETRY = 1 << 1,   /**< this call is part of an outer retry, so it gets one attempt */
    /** The operation changes nothing, so it is idempotent and never AGAIN_MAYBE_APPLIED. */
    AGAIN_READ_ONLY = 1 << 2
};
typedef struct again_cancel again_cancel;   /**< see again_cancel_new() */
typedef struct again_budget again_budget;   /**< see again_budget_init() */
typedef struct again_breaker again_breaker; /**< see again_breaker_init() */
typedef struct again_rate again_rate;       /**< see again_rate_init() */
typedef struct again_hedge again_hedge;     /**< see again_hedge_init() */
typedef struct again_callers again_callers; /**< see again_callers_read() */

/** What is particular to one call. It is copied, and its pointers must outlive the call. */
typedef struct again_context {
    uint64_t flags;
    again_ns not_after; /**< a deadline given as an instant, or 0 */
    uint64_t seed;      /**< makes jitter repeatable, for tests; 0 draws from the system */
    again_budget *budget;
    again_breaker *breaker;
    again_cancel *cancel; /**< watched by the functions that block */
    again_schedule *schedule;
    again_hook *hook;
    void *user; /**< passed to `schedule` and `hook` */
    again_rate *rate;
    again_ns queue_timeout; /**< the longest wait in the queue of `rate`. Default none */
    bool waits_out_pauses;  /**< a pause that the server asks for is not part of queue_timeout */
    again_hedge *hedge;     /**< only for a caller who drives again_hedge_begin */
    again_callers *callers; /**< gives each `caller` a rate of its own. It needs `rate` too */
    uint64_t caller;        /**< any number or hash but 0 that tells whose call it is */
    uint64_t kind; /**< likewise for operations, such as a method and a path without its ids */
    again_fake_clock *clock; /**< for tests of code that blocks; NULL is the system's clock */
} again_context;

/** The state of a call. It needs no cleanup, and may be copied to a new place. Use it from one
 * thread at a time. The storage is bytes so that copying it is safe under strict aliasing. */
typedef struct again_call {
    AGAIN_ALIGNED unsigned char opaque[576];
} again_call;

typedef enum again_action { AGAIN_STOP = 0, AGAIN_GO, AGAIN_WAIT } again_action;

/** Begins a call at the instant `now`. It copies `policy` and `context`, and NULL selects the
 * default for either. If one is invalid, the call ends as AGAIN_STOP_INVALID. */
void again_init(again_call *call, const again_policy *policy, const again_context *context,
                again_ns now);

/** Says what to do next for `call`. `until` may be NULL.
 * @retval AGAIN_GO Make an attempt, finish it by `*until`, and call again_report().
 * @retval AGAIN_WAIT Call this function again at `*until`. An earlier call, as from a timer that
 *     fires early, changes nothing and gives the same answer.
 * @retval AGAIN_STOP The call has ended, and again_status_of() has the reason. */
again_action again_step(again_call *call, again_ns now, again_ns *until);

/** Reports the `outcome` of the attempt in flight, which ends the call or plans its next wait.
 * Go on with again_step(). If no attempt is in flight or the outcome is invalid, a call that is
 * still running ends as AGAIN_STOP_INVALID. */
void again_report(again_call *call, again_outcome outcome, again_ns now);

/** Tells the call's `callers`, if it has them, which of the server's limits an answer named.
 * `bucket` is any number or hash that tells those apart, or 0 if it named none. Call it before
 * again_report_quota() and again_report(). */
void again_report_bucket(again_call *call, uint64_t bucket, again_ns now);

/** Tells the call's rate guard, if it has one, what an answer said about the server's quota. The
 * server will take `remaining` more requests until the quota is renewed in `reset_after`. If
 * either is negative, nothing is learnt. Call it before again_report(). */
void again_report_quota(const again_call *call, int64_t remaining, again_ns reset_after,
                        again_ns now);

/** Stops `call` for a `reason` of your own, which is an AGAIN_STOP_ constant. A call that has
 * ended is left as it is. An attempt in flight counts as perhaps applied. With
 * AGAIN_STOP_CANCELLED or AGAIN_STOP_DEADLINE you got no answer in time, so the guards also
 * count that attempt as a failure. With a breaker, a cancel counts only once the attempt has taken
 * twice as long as a slow answer of late, or 1 s if there has been none. */
void again_abandon(again_call *call, again_reason reason, again_ns now);

/** Stops `call` like again_abandon(), when you know the `outcome` of its attempt. The status and
 * the guards get the outcome, and no retry follows. If the call has ended already, as when a
 * stream breaks after it was reported, only the status is corrected. */
void again_finish(again_call *call, again_outcome outcome, again_reason reason, again_ns now);

/** Gives the current status of `call`.
 * @return A pointer into `*call`, which is valid for as long as the call is. */
const again_status *again_status_of(const again_call *call);

/** Makes the context for a call inside the current attempt of `call`. It has the attempt's time
 * limit, cancel and clock, and no guards. If the attempt is a retry it also has AGAIN_IN_RETRY, so
 * that the retries of nested layers add up and do not multiply.
 * @return The context, to which you may add flags and guards. */
again_context again_child(const again_call *call);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
