/* The proxy's own errors, as RFC 9457 problem details. */
#ifndef PROXY_PROBLEM_H
#define PROXY_PROBLEM_H

#include "buffer.h"

typedef enum problem {
    NO_PROBLEM,
    BAD_FRAMING,
    BAD_REQUEST,
    HEAD_TOO_LARGE,
    BODY_TOO_LARGE,
    CLIENT_TOO_SLOW,
    CLIENT_LEFT,
    NO_TUNNELS,
    TOO_MANY_CONNECTIONS,
    SPOOL_FAILED,
    SHUTTING_DOWN,
    UPSTREAM_UNREACHABLE,
    UPSTREAM_FAILED,
    UPSTREAM_TIMEOUT,
    REPLY_HEAD_TOO_LARGE,
    BREAKER_OPEN,
    KEY_MISSING,
    KEY_INVALID,
    KEY_MISMATCH,
    KEY_BUSY,
    KEY_IN_DOUBT,
    KEY_TAKEN_OVER,
    REPLY_NOT_KEPT,
    REPLY_NOT_RECORDED,
    REPLY_UNREADABLE,
    STORE_DOWN,
    NO_SUCH_PAGE,
    PROBLEM_KINDS
} problem;

int problem_status(problem kind);
const char *problem_name(problem kind);
/* `cause`, if not NULL, is added to the detail. */
void problem_describe(problem kind, const char *cause, buffer *fields, buffer *body);
/* Writes a whole response to a socket that is about to close, without waiting. For when
 * libmicrohttpd cannot: it has no way to answer in the middle of a request. */
void problem_send(problem kind, int socket);

#endif
