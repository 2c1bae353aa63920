/* Which system errors are worth a retry. This table is part of the interface. */
#include "arithmetic.h"

#include <errno.h>

static const struct errno_rule {
    int error;
    again_verdict verdict;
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

again_outcome again_from_errno(int error)
{
    for (size_t i = 0; i < COUNT_OF(errno_rules); i++) {
        const struct errno_rule *rule = &errno_rules[i];
        if (error == rule->error || error == -rule->error)
            return (again_outcome){rule->verdict, rule->flags, error, 0};
    }
    return (again_outcome){AGAIN_PERMANENT, 0, error, 0};
}
