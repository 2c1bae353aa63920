/* Keeping a fault that every request meets from flooding stderr. */
#ifndef PROXY_COMPLAIN_H
#define PROXY_COMPLAIN_H

#include "say.h"

#include <again/again.h>
#include <stdatomic.h>

/* When it may next be made. Zeroed, it is due. */
typedef _Atomic again_ns complaint;

static inline bool is_due(complaint *next)
{
    again_ns now = again_now(), due = *next;
    return now >= due && atomic_compare_exchange_strong(next, &due, now + AGAIN_SECONDS(10));
}

#endif
