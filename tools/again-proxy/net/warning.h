/* Limits a warning to once in ten seconds, so that a fault which every request meets does not flood
 * stderr. */
#ifndef PROXY_WARNING_H
#define PROXY_WARNING_H

#include "say.h"

#include <again/again.h>
#include <stdatomic.h>

/* The time when the warning may next be printed. Zeroed, it is due. */
typedef _Atomic again_ns warning;

static inline bool warning_is_due(warning *next)
{
    again_ns now = again_now(), due = *next;
    return now >= due && atomic_compare_exchange_strong(next, &due, now + AGAIN_SECONDS(10));
}

#endif
