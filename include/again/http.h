/* The rules for retrying HTTP, for use with any client. */
#ifndef AGAIN_HTTP_H
#define AGAIN_HTTP_H

#include <again/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-http The rules for retrying HTTP, for use with any client
 *
 * Before the call, again_http_can_repeat() says whether its context gets AGAIN_IDEMPOTENT.
 * After each attempt, again_http_judge() gives the outcome to report. These functions keep no
 * pointer, and do not allocate or read a clock.
 *
 * Include `<again/http.h>`, and link with `pkg-config --libs again`.
 * @see libagain(3)
 * @{ */

/** What decides whether a request may be repeated. */
typedef struct again_http_request {
    const char *method;  /**< case-sensitive, as on the wire */
    bool is_keyed;       /**< it has an idempotency key that the server honours */
    bool is_idempotent;  /**< you know that it is safe to repeat, whatever its method */
    bool is_conditional; /**< see again_http_is_conditional() */
} again_http_request;

/** Tells whether `method` only reads. Methods are case-sensitive.
 * @return True for the safe methods of IANA's registry: GET, HEAD, OPTIONS, TRACE, QUERY,
 *     PROPFIND, REPORT and SEARCH. */
bool again_http_is_safe(const char *method);

/** Tells whether HTTP defines `method` as safe to repeat. Methods are case-sensitive.
 * @return True for PUT, DELETE and the methods that again_http_is_safe() accepts. */
bool again_http_is_idempotent(const char *method);

/** Tells whether `request` may be sent again after an attempt that may have been applied.
 * @return True if its method is idempotent, or it has `is_keyed` or `is_idempotent`. */
bool again_http_can_repeat(const again_http_request *request);

/** The stage of a result: how far the attempt got. */
typedef enum again_http_stage {
    AGAIN_HTTP_UNSENT = 1, /**< it is certain that no byte of the request was written */
    AGAIN_HTTP_SENT,       /**< some of it may have been */
    AGAIN_HTTP_ANSWERED    /**< a final status and all its headers arrived */
} again_http_stage;

/** The failure of a result: why the attempt got no further. */
typedef enum again_http_failure {
    AGAIN_HTTP_NO_FAILURE,        /**< the whole answer arrived */
    AGAIN_HTTP_CONNECTION_FAILED, /**< no address, a refusal, a reset or a cut */
    AGAIN_HTTP_TIMED_OUT,
    AGAIN_HTTP_CANCELLED,  /**< you stopped waiting; give the outcome to again_finish */
    AGAIN_HTTP_BAD_PEER,   /**< the reply is not valid HTTP, or the certificate is not trusted */
    AGAIN_HTTP_LOCAL_ERROR /**< a bad URL, a limit of your own, no memory */
} again_http_failure;

/** Returns the value of the header `name`, which may come in any letter case, or NULL. `index`
 * counts the lines of that name from 0. The text must stay valid while the result is read. */
typedef const char *again_http_lookup(const void *headers, const char *name, size_t index);

/** Tells whether a request with these `headers` would fail its condition after a newer write.
 * @return True for If-Match with a tag, `If-None-Match: *` and If-Unmodified-Since. */
bool again_http_is_conditional(again_http_lookup *lookup, const void *headers);

/** What became of one attempt. */
typedef struct again_http_result {
    again_http_stage stage;
    again_http_failure failure;
    int32_t code;      /**< your client's number for the failure; only passed along */
    int32_t status;    /**< this and the rest need AGAIN_HTTP_ANSWERED */
    again_ns unix_now; /**< the wall clock, in nanoseconds; used if the answer has no Date */
    again_http_lookup *lookup; /**< NULL if there are no headers */
    const void *headers;       /**< passed to `lookup` */
    /** The decoded body or its start, or NULL. Only the first KiB of a 403 or 429 is read, since
     * some servers say nowhere else whether it is a throttle. */
    const char *body;
    size_t body_size;
} again_http_result;

/** Classifies the `result` of one attempt at `request`. `so_far` is the call's status, or NULL.
 * If it shows that an earlier attempt may have applied a write, that write could be the cause
 * of a 412, or of a 409 to a PUT. The outcome then has AGAIN_NOT_REPEATABLE and AGAIN_HEALTHY, and
 * ends the call as unsafe: do not take that status for the answer.
 *
 * A write that timed out or got 504 may still be running, and could land after its resend and
 * after a newer write. So its outcome has AGAIN_NOT_REPEATABLE, unless the request is keyed,
 * conditional or has `is_idempotent`.
 * @return The outcome to report, with the wait that the headers ask for. Its code is the status
 *     or, after a failure, the result's code. An invalid request or result gives an outcome
 *     that ends the call as AGAIN_STOP_INVALID. */
again_outcome again_http_judge(const again_http_request *request, const again_http_result *result,
                               const again_status *so_far);

/** Reads the value of a Retry-After header into `*out`, as a duration. The `size` bytes at
 * `text` are seconds, a date, or a Unix time within a year of `unix_now`. That is the response's
 * Date, or failing that the wall clock, in seconds. A past date gives 0, and a value too big to
 * hold gives AGAIN_UNLIMITED.
 * @return 0 or -EINVAL. */
int again_retry_after_parse(const char *text, size_t size, int64_t unix_now, again_ns *out);

/** What the rate-limit headers of an answer say. Each figure is -1 if they do not give it. */
typedef struct again_http_quota {
    int64_t remaining;    /**< requests that the server will still take */
    again_ns reset_after; /**< from the answer until the quota is renewed */
} again_http_quota;

/** Reads the rate-limit headers of `result` into `*out`, whatever its status. Of several quotas
 * it gives the spent one that resets last, or else the one with the fewest requests left. A 429
 * that comes while requests remain shows that a quota of tokens is spent.
 * @return False, with `*out` unchanged, if the headers name no quota or came from a cache. */
bool again_http_quota_read(const again_http_result *result, again_http_quota *out);

/** Tells the call's rate guard, if it has one, about every quota in the headers of `result`. That
 * includes quotas of a language model's tokens, for which the guard learns what a call costs. Call
 * it before again_report(), in place of again_report_bucket() and again_report_quota(). */
void again_http_report_quotas(again_call *call, const again_http_result *result, again_ns now);

/** Reads the signals of a chain of services from the `headers` of a request that you serve, and
 * narrows `*context` by them, for the calls that you make on its behalf. The caller's deadline
 * lowers `not_after`, and the mark of a retry sets AGAIN_IN_RETRY.
 *
 * A deadline is `again-deadline` in W3C baggage, grpc-timeout or x-envoy-expected-rq-timeout-ms,
 * and the earliest counts. A mark is `again-retry` in baggage, or a count past the first attempt in
 * grpc-previous-rpc-attempts, x-envoy-attempt-count, amz-sdk-request or x-stainless-retry-count.
 *
 * `now` is when the request arrived, on the clock of your calls. `unix_now` is the wall clock at
 * that moment, in nanoseconds.
 * @return How many signals it ignored: malformed ones, and deadlines that are over a minute in
 *     the past, which show that a clock is wrong. */
int again_http_chain_read(again_http_lookup *lookup, const void *headers, again_ns now,
                          again_ns unix_now, again_context *context);

/** Room for the value of a header, with its NUL. */
typedef enum again_http_size {
    AGAIN_HTTP_BAGGAGE_SIZE = 8193, /**< baggage that is within the W3C limits */
    AGAIN_HTTP_TIMEOUT_SIZE = 16    /**< whatever again_http_chain_timeout() writes */
} again_http_size;

/** Writes the baggage header for one attempt into the `size` bytes at `text`, as snprintf does.
 * It has the members of `baggage`, which may be NULL, byte for byte. Only `again-deadline` and
 * `again-retry` are replaced, by what `context` says: give it again_child() of the call. They are
 * left out where they would take the header past 64 members or 8192 bytes.
 *
 * For someone else's server, a NULL `context` only removes them. `unix_now` is the wall clock at
 * the instant `now`, in nanoseconds.
 * @return The length of the whole value. If it is 0, send no such header. */
size_t again_http_chain_baggage(const char *baggage, const again_context *context, again_ns now,
                                again_ns unix_now, char *text, size_t size);

/** Writes the time that `context` has left at `now` into the `size` bytes at `text`, as snprintf
 * does. It is the value for the header `name`: grpc-timeout or x-envoy-expected-rq-timeout-ms, in
 * any letter case.
 * @return Its length, or 0 for any other name or if there is no deadline. */
size_t again_http_chain_timeout(const char *name, const again_context *context, again_ns now,
                                char *text, size_t size);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
