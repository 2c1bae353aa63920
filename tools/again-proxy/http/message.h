/* Requests and replies, whatever the version of HTTP that carries them. */
#ifndef PROXY_MESSAGE_H
#define PROXY_MESSAGE_H

#include "http/body.h"
#include "http/problem.h"

/* The one in which a message was received. */
typedef enum http_version { VERSION_1_1, VERSION_1_0, VERSION_2 } http_version;

/* ---- A client's request, which may outlive its connection ---- */

enum { UNKNOWN_LENGTH = -1 };

/* Zeroed, it is empty. */
typedef struct request {
    char *method; /* NULL if the first line could not be read */
    /* These share the method's allocation. A target that was a whole URL is cut into both. */
    const char *target, *authority;
    size_t line_size; /* of that allocation */
    http_version version;
    bool is_grpc;    /* see request_settle_grpc */
    bool has_body;   /* perhaps an empty one */
    bool is_upgrade; /* it offers to switch to the protocols in its Upgrade field */
    bool accepts_trailers;
    bool is_arriving;   /* more of the body is to come */
    bool has_lost_body; /* its start was dropped once it had been sent, so it cannot be resent */
    int64_t length;     /* as announced: 0 without a body, and UNKNOWN_LENGTH for chunks */
    fields fields, trailers;
    body body;
} request;

#define HTTP2_FIRST_LINE "PRI * HTTP/2.0"

/* Both return 0, -EINVAL or -ENOMEM. The line has the method, the target and HTTP/1's version. */
int request_set_line(request *self, span method, span target);
int request_read_line(request *self, span line);
/* After the head: lets the host in the target override Host. False if either is not valid. */
bool request_settle_host(request *self);
/* Sets `is_grpc`. A head with a problem needs it too, since its refusal must be in gRPC's terms. */
void request_settle_grpc(request *self);
void request_clear(request *self);
/* Whether it should be sent with a Content-Length, if that is known. */
bool request_needs_length(const request *self);
/* Whether the field has credentials of a kind that logs in a whole connection, such as NTLM. */
bool is_connection_login(span name, span value);
/* gRPC-Web does not count, since it needs neither HTTP/2 nor trailers. */
bool has_grpc_type(const fields *all);

/* Makes *charged, which is what one head counts against --max-memory, follow its size. False, with
 * nothing charged, if the total is used up. A head of a usual size always fits, and is part of its
 * connection's cost. */
bool head_charge(memory_total *total, size_t *charged, size_t size);

static inline bool request_is(const request *self, const char *method)
{
    return self->method && *self->method == *method && strcmp(self->method, method) == 0;
}

/* ---- Statuses ---- */

enum {
    STATUS_CONTINUE = 100,
    STATUS_SWITCHING_PROTOCOLS = 101,
    STATUS_OK = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_NOT_MODIFIED = 304,
    FIRST_ERROR_STATUS = 400,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_REQUEST_TIMEOUT = 408,
    STATUS_UPGRADE_REQUIRED = 426,
    STATUS_TOO_MANY_REQUESTS = 429,
    FIRST_SERVER_ERROR_STATUS = 500,
    STATUS_INTERNAL_ERROR = 500,
    STATUS_NOT_IMPLEMENTED = 501,
    STATUS_BAD_GATEWAY = 502,
    STATUS_UNAVAILABLE = 503,
    STATUS_GATEWAY_TIMEOUT = 504,
    STATUS_LIMIT = 1000, /* every status is below this */
};

/* The standard reason phrase. */
const char *status_phrase(int status);

static inline bool status_is_interim(int status)
{
    return status < STATUS_OK && status != STATUS_SWITCHING_PROTOCOLS;
}

static inline bool status_allows_body(int status)
{
    return status >= STATUS_OK && status != STATUS_NO_CONTENT && status != STATUS_NOT_MODIFIED;
}

/* ---- A reply, from the upstream, the store or the proxy itself ---- */

/* Zeroed, there is no reply. One whose fields ran out of memory is never sent. */
typedef struct reply {
    int status;
    problem problem;
    http_version version;
    bool is_settled_by_hand; /* a replay of what an operator gave to again-keys */
    int64_t length;          /* of the whole body, even one that is not here, or UNKNOWN_LENGTH */
    fields fields, trailers;
    body body;
} reply;

/* `cause`, if not NULL, is added to the problem's detail. */
reply reply_from_problem(problem kind, const char *cause);
/* Takes over the text. */
reply reply_from_text(int status, const char *type, buffer *text);
/* Frees what *to held, and leaves *from empty. */
void reply_move(reply *to, reply *from);
void reply_clear(reply *self);

#endif
