/* The proxy's own errors, as RFC 9457 problem details. */
#ifndef PROXY_PROBLEM_H
#define PROXY_PROBLEM_H

#include "http/fields.h"

typedef enum problem {
    NO_PROBLEM,
    BAD_FRAMING,
    BAD_REQUEST,
    OUTSIDE_BASE_PATH,
    UNKNOWN_HOST,
    HEAD_TOO_LARGE,
    TARGET_TOO_LONG,
    BODY_TOO_LARGE,
    CLIENT_TOO_SLOW,
    CLIENT_LEFT,
    NO_TUNNELS,
    TOO_MANY_CONNECTIONS,
    OVERLOADED,
    UPSTREAM_DOWN,
    RATE_LIMITED,
    DEADLINE_PASSED,
    SPOOL_FAILED,
    OUT_OF_MEMORY,
    SHUTTING_DOWN,
    UPSTREAM_UNREACHABLE,
    UPSTREAM_FAILED,
    UPSTREAM_TIMEOUT,
    STALLED,
    REPLY_HEAD_TOO_LARGE,
    BREAKER_OPEN,
    KEY_MISSING,
    KEY_INVALID,
    KEY_MISMATCH,
    KEY_USED,
    KEY_BUSY,
    KEY_IN_DOUBT,
    KEY_TAKEN_OVER,
    ALREADY_DONE,
    REPLY_NOT_KEPT,
    REPLY_NOT_RECORDED,
    REPLY_UNREADABLE,
    STORE_DOWN,
    NO_ENDPOINT,
    NOT_READY,
    NO_SUCH_PAGE,
    PROBLEM_KINDS
} problem;

int problem_status(problem kind);
const char *problem_name(problem kind);
/* `cause`, if not NULL, is added to the detail. It is the proxy's own text, never a client's. */
void problem_write_json(problem kind, const char *cause, buffer *out);
/* Proxy-Status, and Retry-After or X-Should-Retry if the problem has one. */
void problem_add_fields(problem kind, fields *to);
/* Tells the client whether to retry, in each header that clients look for. */
void problem_advise_retry(fields *to, bool should_retry);
/* Changes the Proxy-Status of an UPSTREAM_TIMEOUT to say that the request was never sent. */
void problem_mark_timeout_unsent(fields *to);

/* ---- What other proxies say in Proxy-Status (RFC 9209) ---- */

typedef enum proxy_error { NO_PROXY_ERROR, PROXY_NEVER_SENT, PROXY_MAY_HAVE_SENT } proxy_error;

/* Of several errors, one that may have sent the request decides. */
proxy_error proxy_status_read(const fields *all);

#endif
