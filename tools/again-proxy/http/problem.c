#include "http/problem.h"

#include <stdio.h>

/* Retry-After says that nothing ran, so a problem that may have run has ASK_AGAIN instead. */
typedef enum advice { NO_ADVICE, RETRY_SOON, ASK_AGAIN, NEVER_RETRY } advice;

/* The error type in Proxy-Status (RFC 9209). It tells an outer proxy whether the request was sent.
 * A problem that is not listed is a refusal, which was not: "proxy_internal_response". */
static const char *const proxy_errors[PROBLEM_KINDS] = {
    [UPSTREAM_UNREACHABLE] = "destination_unavailable",
    [UPSTREAM_DOWN] = "destination_unavailable",
    [BREAKER_OPEN] = "destination_unavailable",
    /* These may have run. */
    [CLIENT_LEFT] = "proxy_internal_error",
    [UPSTREAM_FAILED] = "http_response_incomplete",
    [UPSTREAM_TIMEOUT] = "http_response_timeout",
    [STALLED] = "http_response_timeout",
    [REPLY_HEAD_TOO_LARGE] = "http_response_header_section_size",
    [KEY_TAKEN_OVER] = "proxy_internal_error",
    [REPLY_NOT_RECORDED] = "proxy_internal_error",
};

/* clang-format off */
static const struct {
    const char *name;
    int status;
    advice advice;
    const char *title, *detail;
} problems[PROBLEM_KINDS] = {
    [BAD_FRAMING] = {"bad-framing", 400, NO_ADVICE, "Ambiguous framing",
        "Send one Content-Length, or Transfer-Encoding: chunked in HTTP/1.1, and no body with HEAD"},
    [BAD_REQUEST] = {"bad-request", 400, NO_ADVICE, "Malformed request",
        "The method, the target or a header is not valid HTTP, or there is not exactly one valid Host"},
    [OUTSIDE_BASE_PATH] = {"outside-base-path", 400, NO_ADVICE, "Path outside the service",
        "The path has a dot segment that could lead out of the upstream's base path"},
    [UNKNOWN_HOST] = {"unknown-host", 421, NO_ADVICE, "No service has this host",
        "The request's Host is not the host of any of the proxy's services on this listener"},
    [HEAD_TOO_LARGE] = {"head-too-large", 431, NO_ADVICE, "Request head too large",
        "The target and headers are over the proxy's --max-headers"},
    [TARGET_TOO_LONG] = {"target-too-long", 414, NO_ADVICE, "Request target too long",
        "The request's first line is over the proxy's --max-headers"},
    [BODY_TOO_LARGE] = {"body-too-large", 413, NO_ADVICE, "Request body too large",
        "The body is over the proxy's --max-body"},
    [CLIENT_TOO_SLOW] = {"client-too-slow", 408, NO_ADVICE, "Request too slow",
        "The request did not arrive within the proxy's --client-timeout"},
    [CLIENT_LEFT] = {"client-left", 499, NO_ADVICE, "Client left",
        "The client closed its side of the connection before there was an answer"},
    [NO_TUNNELS] = {"no-tunnels", 501, NO_ADVICE, "CONNECT is not supported",
        "This proxy passes requests to its own upstream only"},
    [TOO_MANY_CONNECTIONS] = {"too-many-connections", 503, RETRY_SOON, "Too many connections",
        "The proxy is at its --max-connections, and did not pass the request on"},
    [OVERLOADED] = {"overloaded", 503, RETRY_SOON, "The service is overloaded",
        "The upstream has as many requests as it can take, and this one could not wait for its turn, so it was not passed on"},
    [UPSTREAM_DOWN] = {"upstream-down", 503, RETRY_SOON, "The service is down",
        "The upstream keeps failing, and the request could not wait for it to recover, so it was not passed on"},
    [RATE_LIMITED] = {"rate-limited", 429, RETRY_SOON, "The rate limit leaves no turn",
        "The request's turn under the proxy's --rate would come too late, and it was not passed on"},
    [DEADLINE_PASSED] = {"deadline-passed", 504, NO_ADVICE, "The caller's deadline has passed",
        "The deadline in the request's baggage or timeout header had passed, so it was not passed on"},
    [SPOOL_FAILED] = {"spool-failed", 503, RETRY_SOON, "No room for the body",
        "The proxy could not keep the request's body on its disk"},
    [OUT_OF_MEMORY] = {"out-of-memory", 503, RETRY_SOON, "Out of memory",
        "The proxy is short of memory, and did not pass the request on"},
    [SHUTTING_DOWN] = {"shutting-down", 503, RETRY_SOON, "Shutting down",
        "The proxy is stopping, and did not pass the request on"},
    [UPSTREAM_UNREACHABLE] = {"upstream-unreachable", 502, NO_ADVICE, "Upstream unreachable",
        "The request was never sent"},
    [UPSTREAM_FAILED] = {"upstream-failed", 502, NO_ADVICE, "No answer from the upstream",
        "The request was sent"},
    [UPSTREAM_TIMEOUT] = {"upstream-timeout", 504, NO_ADVICE, "Upstream too slow",
        "The upstream did not answer in time"},
    [STALLED] = {"stalled", 504, NO_ADVICE, "The stream fell silent",
        "Nothing passed for the proxy's --stall"},
    [REPLY_HEAD_TOO_LARGE] = {"reply-head-too-large", 502, NEVER_RETRY, "Reply head too large",
        "The upstream answered, but its headers are over the proxy's --max-headers"},
    [BREAKER_OPEN] = {"breaker-open", 502, NO_ADVICE, "Upstream is down",
        "The request was not sent, because the upstream keeps failing"},
    [KEY_MISSING] = {"key-missing", 400, NO_ADVICE, "Idempotency-Key is missing",
        "This request needs an Idempotency-Key, or the header that the proxy takes in its place"},
    [KEY_INVALID] = {"key-invalid", 400, NO_ADVICE, "Idempotency-Key is not valid",
        "Send one Idempotency-Key of 1 to 255 bytes, bare or as a quoted string"},
    [KEY_MISMATCH] = {"key-mismatch", 422, NO_ADVICE, "Idempotency-Key is already used",
        "This key was used with another method, target or body"},
    [KEY_USED] = {"key-used", 409, NEVER_RETRY, "Idempotency-Key was used with other credentials",
        "Nothing was run, because this key and request came before with other credentials. To repeat that request, send the same headers; for a new one, choose a new key"},
    [KEY_BUSY] = {"key-busy", 409, RETRY_SOON, "The first request is still running",
        "Ask again with the same key to get its reply"},
    [KEY_IN_DOUBT] = {"key-in-doubt", 409, NEVER_RETRY, "The outcome is unknown",
        "The first request with this key may have taken effect; an operator has to settle it"},
    [KEY_TAKEN_OVER] = {"key-taken-over", 502, NEVER_RETRY, "The key changed hands",
        "The request ran, but its lease lapsed and someone else has settled the key"},
    [ALREADY_DONE] = {"already-done", 409, NEVER_RETRY, "Done, for other credentials",
        "The request with this key has run, and its reply goes only to the credentials that first asked"},
    [REPLY_NOT_KEPT] = {"reply-not-kept", 409, NEVER_RETRY, "Done, but the reply was not kept",
        "The request with this key has run, and its reply cannot be given again"},
    [REPLY_NOT_RECORDED] = {"reply-not-recorded", 502, ASK_AGAIN, "The reply is not recorded yet",
        "The request ran, but the key store is down; ask again with the same key"},
    [REPLY_UNREADABLE] = {"reply-unreadable", 500, NEVER_RETRY, "The stored reply cannot be read",
        "The request has run, but its record is damaged or from a later release"},
    [STORE_DOWN] = {"store-down", 503, RETRY_SOON, "The key store is down",
        "The request was not passed on; ask again with the same key"},
    [NO_ENDPOINT] = {"no-endpoint", 503, NO_ADVICE, "Not ready",
        "No endpoint of the upstream is in service"},
    [NOT_READY] = {"not-ready", 503, NO_ADVICE, "Not ready",
        "The proxy cannot take another client"},
    [NO_SUCH_PAGE] = {"no-such-page", 404, NO_ADVICE, "No such page",
        "There are /healthz, /readyz and /metrics, for GET"},
};
/* clang-format on */

int problem_status(problem kind)
{
    return problems[kind].status;
}

const char *problem_name(problem kind)
{
    return problems[kind].name;
}

static void write_detail(problem kind, const char *cause, buffer *out)
{
    buffer_printf(out, "\"%s%s", problems[kind].detail, cause ? ": " : "");
    for (; cause && *cause; cause++) {
        bool needs_no_escape = *cause >= ' ' && *cause <= '~' && *cause != '"' && *cause != '\\';
        buffer_add(out, needs_no_escape ? cause : "?", 1);
    }
    buffer_add_text(out, ".\"");
}

/* The JSON also has an `error` member, because some clients take a reply without one for a
 * success. */
void problem_write_json(problem kind, const char *cause, buffer *out)
{
    buffer_printf(out,
                  "{\"type\":\"urn:again:problem:%s\",\"title\":\"%s\",\"status\":%d,\"detail\":",
                  problems[kind].name, problems[kind].title, problems[kind].status);
    write_detail(kind, cause, out);
    buffer_printf(out, ",\"error\":{\"type\":\"%s\",\"message\":", problems[kind].name);
    write_detail(kind, cause, out);
    buffer_add_text(out, "}}\n");
}

static void set_proxy_status(problem kind, const char *error, fields *to)
{
    char status[128];
    (void)snprintf(status, sizeof status, "again-proxy; error=%s; details=\"%s\"", error,
                   problems[kind].name);
    fields_set(to, "Proxy-Status", status);
}

void problem_mark_timeout_unsent(fields *to)
{
    set_proxy_status(UPSTREAM_TIMEOUT, "connection_timeout", to);
}

void problem_advise_retry(fields *to, bool should_retry)
{
    fields_set(to, "X-Should-Retry", should_retry ? "true" : "false");
    fields_set(to, "Stripe-Should-Retry", should_retry ? "true" : "false");
}

void problem_add_fields(problem kind, fields *to)
{
    set_proxy_status(kind, proxy_errors[kind] ? proxy_errors[kind] : "proxy_internal_response", to);
    if (problems[kind].advice == ASK_AGAIN)
        problem_advise_retry(to, true);
    if (problems[kind].advice == RETRY_SOON)
        fields_add(to, "Retry-After", "1");
    if (problems[kind].advice == NEVER_RETRY)
        problem_advise_retry(to, false);
}

/* ---- Reading another proxy's Proxy-Status ---- */

/* The registered errors that arise before a request is sent. Most errors of TLS may come later. */
static const char never_sent[] =
    "connection_limit_reached,connection_refused,connection_timeout,destination_ip_prohibited,"
    "destination_ip_unroutable,destination_not_found,destination_unavailable,dns_error,dns_timeout,"
    "http_request_denied,http_request_error,proxy_internal_response,proxy_loop_detected,"
    "tls_certificate_error";

/* What follows the next semicolon that is outside quotes, or NULL. */
static const char *next_parameter(const char *at)
{
    for (bool is_quoted = false; *at; at++) {
        if (is_quoted && at[0] == '\\' && at[1])
            at++;
        else if (*at == '"')
            is_quoted = !is_quoted;
        else if (*at == ';' && !is_quoted)
            return at + 1 + strspn(at + 1, " ");
    }
    return NULL;
}

proxy_error proxy_status_read(const fields *all)
{
    static const char name[] = "error=";
    proxy_error found = NO_PROXY_ERROR;
    for (field one = {0}; fields_next(all, &one);) {
        const char *at = field_is(&one, "Proxy-Status") ? one.value : "";
        while ((at = next_parameter(at))) {
            if (strncmp(at, name, strlen(name)) != 0)
                continue;
            const char *type = at + strlen(name);
            if (!list_has_word(never_sent, (span){type, strcspn(type, ";, \t")}))
                return PROXY_MAY_HAVE_SENT;
            found = PROXY_NEVER_SENT;
        }
    }
    return found;
}
