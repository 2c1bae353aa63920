/* What an again_call holds. */
#ifndef AGAIN_CALL_H
#define AGAIN_CALL_H

#include "guards.h"
#include "policy.h"

typedef enum again_phase { PHASE_ENDED, PHASE_WAITING, PHASE_ATTEMPTING } again_phase;

/* may_alias, because it lives in the caller's array of bytes. */
typedef struct __attribute__((may_alias)) again_call_state {
    again_status status;
    again_context context;
    again_policy policy; /* as given: only a call that fails needs the defaults filled in */
    again_ns began;
    again_ns now;        /* the latest time seen, so that time never runs backwards */
    again_ns ends;       /* the deadline, as an instant */
    again_ns wake;       /* the instant at which the wait is over */
    again_ns backoff;    /* the latest one drawn */
    int64_t uncounted;   /* the attempts before the latest one that made progress */
    int64_t times_held;  /* by the budget, in place of an attempt */
    again_ns held_until; /* the end of a held call's backoffs, once it is known */
    again_guard_notes guards;
    again_phase phase;
    bool is_hedge_decided; /* for the attempt in flight */
    bool was_hedged;       /* its hedge was sent, though one of the two may have ended */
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

/* again_init and the first again_step in one, which is quicker than the two. True for AGAIN_GO. */
bool again_call_start(again_call *call, const again_policy *policy, const again_context *context,
                      again_ns now);
/* again_report for a success that has nothing but a code, which is quicker. */
void again_call_succeed(again_call *call, int32_t code, again_ns now);
/* As again_report_quota, for quotas of tokens. */
void again_call_report_tokens(const again_call *call, const again_token_report *report,
                              again_ns now);

#endif
