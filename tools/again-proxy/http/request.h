/* A client's request. It may outlive the client's connection. */
#ifndef PROXY_REQUEST_H
#define PROXY_REQUEST_H

#include "http/body.h"
#include "http/fields.h"

enum { UNKNOWN_LENGTH = -1 };

/* Zeroed, it is empty. */
typedef struct request {
    char *method; /* NULL if the first line could not be read */
    /* These share the method's allocation. A target that was a whole URL is cut into both. */
    const char *target, *authority;
    bool is_http_1_0;
    bool has_body;   /* perhaps an empty one */
    bool is_upgrade; /* it offers to switch to the protocols in its Upgrade field */
    bool accepts_trailers;
    bool is_arriving; /* more of the body is to come */
    int64_t length;   /* as announced: 0 without a body, and UNKNOWN_LENGTH for chunks */
    fields fields, trailers;
    body body;
} request;

/* Reads the method, the target and the version. Returns 0, -EINVAL or -ENOMEM. */
int request_read_line(request *self, span line);
/* After the head: lets the host in the target override Host. False if either is not valid. */
bool request_settle_host(request *self);
void request_clear(request *self);

/* Makes *charged, which is what one head counts against --max-memory, follow its size. False if the
 * total is used up. A head of a usual size always fits, and is part of its connection's cost. */
bool head_charge(memory_total *total, size_t *charged, size_t size);

static inline bool request_is(const request *self, const char *method)
{
    return self->method && strcmp(self->method, method) == 0;
}

#endif
