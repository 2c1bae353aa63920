/* Which failures are worth a retry. These tables are part of the interface. */
#include "arithmetic.h"

#include <errno.h>
#include <string.h>

static const struct errno_rule {
    int error;
    int16_t verdict;
    uint16_t flags;
} errno_rules[] = {
    {0, AGAIN_OK, 0},
    {ECONNREFUSED, AGAIN_TRANSIENT, 0},
    {EADDRNOTAVAIL, AGAIN_TRANSIENT, 0},
    {EAGAIN, AGAIN_TRANSIENT, 0},
    {EWOULDBLOCK, AGAIN_TRANSIENT, 0},
    {EBUSY, AGAIN_TRANSIENT, 0},
    {ETIMEDOUT, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {ECONNRESET, AGAIN_UNSURE, 0},
    {ECONNABORTED, AGAIN_UNSURE, 0},
    {EPIPE, AGAIN_UNSURE, 0},
    {EINTR, AGAIN_UNSURE, 0},
    {ENETDOWN, AGAIN_UNSURE, 0},
    {ENETUNREACH, AGAIN_UNSURE, 0},
    {EHOSTDOWN, AGAIN_UNSURE, 0},
    {EHOSTUNREACH, AGAIN_UNSURE, 0},
};

/* The first range that holds the status counts. No status proves that nothing ran. */
static const struct http_rule {
    int first, last;
    int16_t verdict;
    uint16_t flags;
} http_rules[] = {
    {200, 399, AGAIN_OK, 0},
    {408, 408, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {429, 429, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {501, 501, AGAIN_PERMANENT, 0},
    {504, 504, AGAIN_UNSURE, AGAIN_OVERLOAD},
    {505, 505, AGAIN_PERMANENT, 0},
    {511, 511, AGAIN_PERMANENT, 0},
    {500, 599, AGAIN_UNSURE, 0},
};

again_outcome again_from_errno(int error)
{
    for (size_t i = 0; i < COUNT_OF(errno_rules); i++) {
        const struct errno_rule *rule = &errno_rules[i];
        if (error == rule->error || error == -rule->error)
            return (again_outcome){rule->verdict, rule->flags, error, 0};
    }
    return (again_outcome){AGAIN_PERMANENT, 0, error, 0};
}

again_outcome again_from_http(int status, again_ns retry_after)
{
    again_outcome outcome = {AGAIN_PERMANENT, 0, status, max64(retry_after, 0)};
    for (size_t i = 0; i < COUNT_OF(http_rules); i++) {
        if (status >= http_rules[i].first && status <= http_rules[i].last) {
            outcome.verdict = http_rules[i].verdict;
            outcome.flags = http_rules[i].flags;
            break;
        }
    }
    if (outcome.verdict == AGAIN_UNSURE && retry_after > 0)
        outcome.flags |= AGAIN_OVERLOAD;
    return outcome;
}

bool again_http_is_idempotent(const char *method)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
    for (size_t i = 0; method && i < COUNT_OF(methods); i++)
        if (strcmp(method, methods[i]) == 0)
            return true;
    return false;
}
