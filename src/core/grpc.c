/* Which of gRPC's statuses are worth a retry. This table is part of the interface. */
#include "arithmetic.h"
#include "text/span.h"

/* A status that is not retried may still come after the handler has done its work. Handlers also
 * report mistakes of the caller as UNKNOWN, so that says nothing about the server's health. */
static const struct grpc_rule {
    const char *name;
    again_verdict verdict;
    uint16_t flags;
} grpc_rules[] = {
    {"OK", AGAIN_OK, 0},
    {"CANCELLED", AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN | AGAIN_HEALTH_UNKNOWN},
    {"UNKNOWN", AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN | AGAIN_HEALTH_UNKNOWN},
    {"INVALID_ARGUMENT", AGAIN_PERMANENT, 0},
    {"DEADLINE_EXCEEDED", AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN | AGAIN_HEALTH_UNKNOWN},
    {"NOT_FOUND", AGAIN_PERMANENT, 0},
    {"ALREADY_EXISTS", AGAIN_PERMANENT, 0},
    {"PERMISSION_DENIED", AGAIN_PERMANENT, 0},
    {"RESOURCE_EXHAUSTED", AGAIN_PERMANENT, 0},
    {"FAILED_PRECONDITION", AGAIN_PERMANENT, 0},
    {"ABORTED", AGAIN_PERMANENT, 0},
    {"OUT_OF_RANGE", AGAIN_PERMANENT, 0},
    {"UNIMPLEMENTED", AGAIN_PERMANENT, 0},
    {"INTERNAL", AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN | AGAIN_UNHEALTHY},
    {"UNAVAILABLE", AGAIN_UNSURE, 0},
    {"DATA_LOSS", AGAIN_PERMANENT, AGAIN_EFFECT_UNKNOWN | AGAIN_UNHEALTHY},
    {"UNAUTHENTICATED", AGAIN_PERMANENT, 0},
};

enum { GRPC_STATUS_UNKNOWN = 2, GRPC_STATUS_RESOURCE_EXHAUSTED = 8 };

const char *again_grpc_status_name(int status)
{
    return (size_t)status < COUNT_OF(grpc_rules) ? grpc_rules[status].name : NULL;
}

/* gRFC A6 takes a pushback that cannot be read for a negative one. */
again_outcome again_from_grpc(int status, const char *pushback)
{
    const struct grpc_rule *rule =
        &grpc_rules[again_grpc_status_name(status) ? status : GRPC_STATUS_UNKNOWN];
    again_outcome outcome = {rule->verdict, (uint16_t)(rule->flags | AGAIN_GRPC), status, 0};
    if (!pushback || rule->verdict == AGAIN_OK)
        return outcome;
    again_span rest = again_span_trim(again_span_of(pushback));
    again_span digits = again_span_take_while(&rest, is_ascii_digit);
    if (span_is_empty(digits) || !span_is_empty(rest)) {
        outcome.flags |= AGAIN_NO_RETRY;
        return outcome;
    }
    outcome.retry_after = saturating_multiply(AGAIN_MS(1), again_span_number(digits));
    if (status == GRPC_STATUS_RESOURCE_EXHAUSTED) {
        outcome.verdict = AGAIN_UNSURE;
        outcome.flags |= AGAIN_OVERLOAD | AGAIN_THROTTLED;
    }
    if (outcome.verdict == AGAIN_UNSURE && outcome.retry_after > 0)
        outcome.flags |= AGAIN_OVERLOAD;
    return outcome;
}
