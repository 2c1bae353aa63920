/* What an again_call holds. */
#ifndef AGAIN_CALL_H
#define AGAIN_CALL_H

#include "policy.h"

typedef enum again_phase { PHASE_ENDED, PHASE_WAITING, PHASE_ATTEMPTING } again_phase;

/* may_alias, because it lives in the caller's array of bytes. */
typedef struct __attribute__((may_alias)) again_call_state {
    again_status status;
    again_context context;
    again_plan plan;
    again_ns began;
    again_ns now; /* the latest time seen, so that time never runs backwards */
    again_ns ends;
    again_ns wake;
    again_ns backoff; /* the latest one drawn */
    int64_t turns;    /* of plan.attempts, used so far */
    uint64_t probe;   /* the breaker's ticket, if the attempt is its probe */
    again_phase phase;
    bool scout; /* its failure began a down period, so it is never held */
} again_call_state;

_Static_assert(sizeof(again_call_state) <= sizeof(again_call), "again_call is too small");
_Static_assert(_Alignof(again_call_state) <= _Alignof(again_call), "again_call is misaligned");

static inline again_call_state *state_of(again_call *call)
{
    return (again_call_state *)(void *)call;
}

static inline const again_call_state *const_state_of(const again_call *call)
{
    return (const again_call_state *)(const void *)call;
}

#endif
