/* HTTP requests with safe retries, on libcurl. */
#ifndef AGAIN_CURL_H
#define AGAIN_CURL_H

#include <again/again.h>
#include <curl/curl.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-curl HTTP requests with safe retries, on libcurl
 *
 * again_curl_perform() blocks, and again_curl_start() does the same work in a multi loop.
 *
 * You own the easy handle and set its transport options: TLS, proxy, authentication, cookies.
 * Describe the request itself in an again_curl_request, since libcurl cannot tell what an
 * option was set to. A call overwrites these options, and leaves them at their defaults: URL
 * and CURLU; those for the method, the body, the headers and writing; PREREQ*, XFERINFO*,
 * NOPROGRESS, TIMEOUT, FAILONERROR, FOLLOWLOCATION, MAXREDIRS (30) and PROTOCOLS. It never
 * touches PRIVATE. With `save_to` it also overwrites HTTP_CONTENT_DECODING.
 *
 * If the policy sets no `timeout`, an attempt times out after 60 s in which no byte moved. In a
 * multi loop, that also overwrites LOW_SPEED_LIMIT. A `timeout` of AGAIN_UNLIMITED waits for ever.
 *
 * Include `<again/curl.h>`, and link with `pkg-config --libs again-curl`.
 * @see libagain(3)
 * @{ */

struct again_curl_response;

/** Reads the request's body at `offset`, like pread: the count, 0 at the end, or -1. */
typedef int64_t again_curl_source(void *buffer, size_t size, uint64_t offset, void *user);

/** Takes the body of a 2xx response, in order and no byte twice. Return false to end the call as
 * AGAIN_STOP_LOCAL. With a sink, a redirect that is not followed is a permanent failure. */
typedef bool again_curl_sink(const void *data, size_t size, void *user);

/** Reports the bytes sent of the request's body or, if it has none, the bytes received of a 2xx
 * response. `total` is 0 if it is unknown. */
typedef void again_curl_progress(uint64_t done, uint64_t total, void *user);

/** Sees each complete response, and returns `proposed` or an outcome of its own. */
typedef again_outcome again_curl_judge(const struct again_curl_response *response,
                                       again_outcome proposed, void *user);

/** Lets a relay on a multi loop choose when to start passing a response on. A response of any
 * status is buffered, so that it can still be retried, and this callback sees it when its
 * headers are complete and as its body grows.
 *
 * Return true to commit the call to it. Its whole body then goes to the sink, which may use
 * curl_easy_pause, and no attempt follows. The hook and the guards see the call end at that
 * moment, and again_curl_finish() says whether the stream broke later.
 *
 * A stream may outlast the time limit, so you enforce that limit: at `*until`, remove the
 * handle and call again_curl_done() with CURLE_OPERATION_TIMEDOUT. */
typedef bool again_curl_commit(const struct again_curl_response *so_far, void *user);

/** Flags of a request. */
typedef enum again_curl_flag {
    /** Follow redirects; for GET and HEAD only. Of `headers`, another origin gets only Accept,
     * Accept-Encoding, Accept-Language, User-Agent, Range and the If- conditions. */
    AGAIN_CURL_FOLLOW = 1 << 0,
    AGAIN_CURL_HTTPS_ONLY = 1 << 1, /**< refuse plain http, in a redirect too */
    /** The server is your own, so tell it each attempt's deadline and whether it is a retry, in W3C
     * baggage. The call also obeys such signals in `headers`, and writes them anew. See
     * again_http_chain_read(). A redirect to another origin gets none of them. */
    AGAIN_CURL_CHAIN = 1 << 2
} again_curl_flag;

/** What to send. It is copied, and its pointers must outlive the call. */
typedef struct again_curl_request {
    const char *method; /**< default "GET" */
    const char *url;
    const struct curl_slist *headers;
    const char *idempotency_key; /**< only for a server that honours it; here or in `headers` */
    const void *body;            /**< this or `source` */
    again_curl_source *source;
    uint64_t body_size;    /**< exact. If a source ends sooner: AGAIN_STOP_LOCAL */
    again_curl_sink *sink; /**< without one, the body is kept in the response */
    again_curl_progress *progress;
    again_curl_judge *judge;
    void *user;                 /**< passed to every callback */
    uint64_t max_response_size; /**< for a body that is kept. Default 16 MiB */
    uint64_t flags;             /**< any of again_curl_flag */
    /** Needs a sink. It cannot be used with AGAIN_CURL_FOLLOW or again_curl_perform(). */
    again_curl_commit *commit;
    bool no_resume;     /**< do not ask for the rest of a cut body with Range */
    bool key_untrusted; /**< the server may ignore an Idempotency-Key in `headers` */
    /** Downloads to the file with this path, in place of a sink. The request must be a GET, and its
     * redirects are followed. The file appears only when it is whole, which HTTP/1 cannot show of a
     * response with neither a length nor chunks. Until then its bytes are in
     * PATH.again-part, from where a later call for the same URL continues. Unless the policy says
     * otherwise, a link that breaks gets 20 attempts in a row, at most 10 s apart. */
    const char *save_to;
} again_curl_request;

/** Checks that `request` is valid.
 * @return 0, or -EINVAL with a message in `why`. */
int again_curl_request_check(const again_curl_request *request, char *why, size_t why_size);

/** Room for the `error` of a response, with its NUL. */
typedef enum again_curl_size { AGAIN_CURL_ERROR_SIZE = 256 } again_curl_size;

/** The last complete response of a call, even if later attempts got none. For a body that goes
 * to the sink, it is the response that began the body, and not a 206 that continued it, unless a
 * later attempt got an error. So check the reason, not the status, to know that such a body is
 * whole. A file that was saved has the status 200, even if an earlier call began it. */
typedef struct again_curl_response {
    again_status retry; /**< its last code is an HTTP status or, below 100, a CURLcode */
    CURLcode result;    /**< of the last attempt */
    int status;         /**< the HTTP status, or 0 */
    char *body;         /**< never NULL, and followed by a NUL */
    size_t body_size;
    struct curl_slist *headers; /**< "Name: value" in the order received; do not free it yourself */
    /** What went wrong, where the reason and the status do not say: the fault in a request, a
     * policy, a file or a download, or libcurl's text for `result`. Otherwise it is empty. */
    char error[AGAIN_CURL_ERROR_SIZE];
} again_curl_response;

/** Sends `request` on `easy` with retries, and blocks until the call ends. NULL selects the
 * default `policy` or `context`. Unless `response` is NULL it is filled, even on failure, and
 * you must free its contents with again_curl_response_clear().
 * @return AGAIN_SUCCEEDED, which is 0, or the AGAIN_STOP_ reason why it gave up. */
again_reason again_curl_perform(CURL *easy, const again_curl_request *request,
                                const again_policy *policy, const again_context *context,
                                again_curl_response *response);

/** Finds the first header of `response` that is called `name`, in any letter case.
 * @return Its value, which the response owns, or NULL. */
const char *again_curl_header(const again_curl_response *response, const char *name);

/** Frees the body and the headers of `response`, and leaves it empty. NULL is allowed. */
void again_curl_response_clear(again_curl_response *response);

/** A request in a multi loop, from again_curl_start() to again_curl_finish(). */
typedef struct again_curl_transfer again_curl_transfer;

/** Begins a transfer of `request` on `easy` for a multi loop, and sends nothing yet. NULL
 * selects the default `policy` or `context`. You own the transfer in `*out`: drive it with
 * again_curl_step(), and free it with again_curl_finish(). The handle must outlive it.
 * If the file for `save_to` cannot be opened, the call ends at its first step.
 * @return 0, -EINVAL for a request that again_curl_request_check() refuses, or -ENOMEM. */
int again_curl_start(CURL *easy, const again_curl_request *request, const again_policy *policy,
                     const again_context *context, again_ns now, again_curl_transfer **out);

/** Says what to do next for `transfer`. Call it after again_curl_start(), after
 * again_curl_done(), and when a wait is over.
 * @retval AGAIN_GO Add the handle to the multi. At CURLMSG_DONE, remove it and call
 *     again_curl_done().
 * @retval AGAIN_WAIT Set a timer for `*until`.
 * @retval AGAIN_STOP Call again_curl_finish(). */
again_action again_curl_step(again_curl_transfer *transfer, again_ns now, again_ns *until);

/** Reports libcurl's `result` for the attempt of `transfer`. Remove the handle from the multi
 * first, and go on with again_curl_step(). */
void again_curl_done(again_curl_transfer *transfer, CURLcode result, again_ns now);

/** Frees `transfer`, and cancels its call if that is still running. Remove the handle from the
 * multi first. Unless `response` is NULL it is filled, and you must free its contents with
 * again_curl_response_clear().
 * @return AGAIN_SUCCEEDED, which is 0, or the AGAIN_STOP_ reason why the call ended. */
again_reason again_curl_finish(again_curl_transfer *transfer, again_ns now,
                               again_curl_response *response);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
