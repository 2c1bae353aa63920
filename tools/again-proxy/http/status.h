/* HTTP status codes. */
#ifndef PROXY_STATUS_H
#define PROXY_STATUS_H

#include <stdbool.h>

enum {
    STATUS_CONTINUE = 100,
    STATUS_SWITCHING_PROTOCOLS = 101,
    STATUS_OK = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_NOT_MODIFIED = 304,
    FIRST_ERROR_STATUS = 400,
    STATUS_FORBIDDEN = 403,
    STATUS_REQUEST_TIMEOUT = 408,
    STATUS_UPGRADE_REQUIRED = 426,
    STATUS_TOO_MANY_REQUESTS = 429,
    FIRST_SERVER_ERROR_STATUS = 500,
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

#endif
