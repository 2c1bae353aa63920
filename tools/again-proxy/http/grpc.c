#include "http/grpc.h"

#include <again/again.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define STATUS "grpc-status"
#define PUSHBACK "grpc-retry-pushback-ms"
/* The upstream is told the time that is left rounded down, so its timer may fire this early. */
#define DEADLINE_SLACK AGAIN_MS(5)

/* ---- Reading ---- */

static const fields *ending_of(const reply *answer)
{
    return answer->trailers.records.size > 0 ? &answer->trailers : &answer->fields;
}

int grpc_status_of(const reply *answer)
{
    const char *text = fields_find(ending_of(answer), STATUS, 0);
    if (!text)
        return NO_GRPC_STATUS;
    char *end;
    long status = strtol(text, &end, 10);
    return end > text && !*end && status >= 0 && status < GRPC_STATUSES ? (int)status
                                                                        : GRPC_UNKNOWN;
}

again_outcome grpc_outcome_of(const reply *answer)
{
    int status = grpc_status_of(answer);
    if (status == GRPC_OK)
        return again_from_grpc(status, NULL);
    again_outcome outcome = again_from_grpc(status, fields_find(ending_of(answer), PUSHBACK, 0));
    if (fields_find(&answer->fields, "Idempotent-Replayed", 0))
        outcome.flags |= AGAIN_NO_RETRY;
    return outcome;
}

bool grpc_invites_retry(const reply *answer)
{
    return grpc_status_of(answer) > GRPC_OK && fields_find(ending_of(answer), PUSHBACK, 0) &&
           !(grpc_outcome_of(answer).flags & AGAIN_NO_RETRY);
}

/* ---- Writing ---- */

static bool is_timeout(const field *one, const void *unused)
{
    (void)unused;
    return one->id == FIELD_GRPC_TIMEOUT;
}

void grpc_drop_timeout(request *asked)
{
    if (asked->fields.present & FIELD_GRPC_TIMEOUT)
        fields_remove_if(&asked->fields, is_timeout, NULL);
}

/* As gRPC's own clients read a plain HTTP status. */
static int status_for_http(int status)
{
    switch (status) {
    case STATUS_BAD_REQUEST:
        return GRPC_INTERNAL;
    case STATUS_UNAUTHORIZED:
        return GRPC_UNAUTHENTICATED;
    case STATUS_FORBIDDEN:
        return GRPC_PERMISSION_DENIED;
    case STATUS_NOT_FOUND:
        return GRPC_UNIMPLEMENTED;
    case STATUS_TOO_MANY_REQUESTS:
    case STATUS_BAD_GATEWAY:
    case STATUS_UNAVAILABLE:
    case STATUS_GATEWAY_TIMEOUT:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_UNKNOWN;
    }
}

/* The problems that are not listed go by their HTTP status. */
static const int statuses_of_problems[PROBLEM_KINDS] = {
    [OUTSIDE_BASE_PATH] = GRPC_INVALID_ARGUMENT,
    [UNKNOWN_HOST] = GRPC_UNIMPLEMENTED,
    [HEAD_TOO_LARGE] = GRPC_RESOURCE_EXHAUSTED,
    [TARGET_TOO_LONG] = GRPC_RESOURCE_EXHAUSTED,
    [BODY_TOO_LARGE] = GRPC_RESOURCE_EXHAUSTED,
    [REPLY_HEAD_TOO_LARGE] = GRPC_RESOURCE_EXHAUSTED,
    [RATE_LIMITED] = GRPC_RESOURCE_EXHAUSTED,
    [CLIENT_TOO_SLOW] = GRPC_DEADLINE_EXCEEDED,
    [UPSTREAM_TIMEOUT] = GRPC_DEADLINE_EXCEEDED,
    [DEADLINE_PASSED] = GRPC_DEADLINE_EXCEEDED,
    [CLIENT_LEFT] = GRPC_CANCELLED,
    [KEY_MISSING] = GRPC_INVALID_ARGUMENT,
    [KEY_INVALID] = GRPC_INVALID_ARGUMENT,
    [KEY_MISMATCH] = GRPC_INVALID_ARGUMENT,
    [KEY_BUSY] = GRPC_UNAVAILABLE,
    [KEY_USED] = GRPC_FAILED_PRECONDITION,
    [KEY_IN_DOUBT] = GRPC_FAILED_PRECONDITION,
    [KEY_TAKEN_OVER] = GRPC_FAILED_PRECONDITION,
    [ALREADY_DONE] = GRPC_ALREADY_EXISTS,
    [REPLY_NOT_KEPT] = GRPC_ALREADY_EXISTS,
    [REPLY_UNREADABLE] = GRPC_DATA_LOSS,
};

static void add_status(fields *to, int status, const char *message)
{
    char number[sizeof "-2147483648"];
    (void)snprintf(number, sizeof number, "%d", status);
    fields_add(to, STATUS, number);
    fields_add(to, "grpc-message", message);
}

static bool is_about_body(const field *one, const void *unused)
{
    (void)unused;
    return strncasecmp(one->name, "Content-", strlen("Content-")) == 0;
}

/* Servers reset a stream when its deadline passes, and the client must not take that for a fault.
 */
int grpc_status_of_cut(again_ns deadline)
{
    return deadline && again_now() >= deadline - DEADLINE_SLACK ? GRPC_DEADLINE_EXCEEDED
                                                                : GRPC_UNAVAILABLE;
}

static int status_for_problem(problem kind, again_ns deadline)
{
    if (kind == UPSTREAM_FAILED)
        return grpc_status_of_cut(deadline);
    return statuses_of_problems[kind] ? statuses_of_problems[kind]
                                      : status_for_http(problem_status(kind));
}

/* The detail is printable ASCII, in which only a percent sign would need gRPC's encoding. */
static void describe_problem(const reply *answer, char *message, size_t size)
{
    json_t *told = json_loadb(answer->body.memory.data, answer->body.memory.size, 0, NULL);
    const char *detail = json_string_value(json_object_get(told, "detail"));
    (void)snprintf(message, size, "again-proxy: %s: %s", problem_name(answer->problem),
                   detail ? detail : "");
    json_decref(told);
    for (char *sign = message; (sign = strchr(sign, '%'));)
        *sign = '?';
}

static void make_trailers_only(reply *answer, again_ns deadline)
{
    char message[512];
    int status = status_for_http(answer->status);
    if (answer->problem) {
        status = status_for_problem(answer->problem, deadline);
        describe_problem(answer, message, sizeof message);
    } else if (answer->is_settled_by_hand) {
        status = GRPC_ALREADY_EXISTS;
        (void)snprintf(message, sizeof message, "again-proxy: an operator has settled this key");
    } else {
        (void)snprintf(message, sizeof message, "again-proxy: the upstream answered with HTTP %d",
                       answer->status);
    }
    body_clear(&answer->body);
    fields_clear(&answer->trailers);
    fields_remove_if(&answer->fields, is_about_body, NULL);
    fields_add(&answer->fields, "Content-Type", "application/grpc");
    add_status(&answer->fields, status, message);
    answer->status = STATUS_OK;
    answer->length = 0;
}

static void advise_on_retry(reply *answer)
{
    const char *advice = fields_find(&answer->fields, "X-Should-Retry", 0);
    const char *wait = fields_find(&answer->fields, "Retry-After", 0);
    bool may_have_run = proxy_status_read(&answer->fields) == PROXY_MAY_HAVE_SENT;
    fields *ending = (fields *)ending_of(answer);
    char milliseconds[sizeof "-9223372036854775808"];
    if (advice ? strcasecmp(advice, "false") == 0 : may_have_run) {
        fields_set(ending, PUSHBACK, "-1");
    } else if (wait && strlen(wait) <= 6 && !wait[strspn(wait, "0123456789")] &&
               !fields_find(ending, PUSHBACK, 0)) {
        (void)snprintf(milliseconds, sizeof milliseconds, "%ld", strtol(wait, NULL, 10) * 1000);
        fields_add(ending, PUSHBACK, milliseconds);
    }
}

void grpc_translate(reply *answer, again_ns deadline)
{
    int status = grpc_status_of(answer);
    if (status == NO_GRPC_STATUS && !has_grpc_type(&answer->fields))
        make_trailers_only(answer, deadline);
    if (status != GRPC_OK)
        advise_on_retry(answer);
}

/* A reset would reach the application as INTERNAL, on which clients do not open a stream anew. */
fields grpc_trailers_for_cut(int status)
{
    fields made = {0};
    add_status(&made, status, "again-proxy: the reply was cut short");
    fields_add(&made, PUSHBACK, "-1");
    return made;
}
