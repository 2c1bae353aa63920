/* The headers that count, and each cookie that counts, are put in the order of their names. Those
 * of one name keep their order, since a server may go by the first or the last. Each name's values
 * get an HMAC, and the result is an HMAC of those.
 *
 * A hint has, for each name in that order, the name, a NUL and the first two bytes of its HMAC.
 * That is enough to tell which header differs, and too little to tell its value. */
#include "keys/credentials.h"

#include "http/fields.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum { TAG_SIZE = 2, LONGEST_HINTED_NAME = 60, LARGEST_ENTRY = LONGEST_HINTED_NAME + 1 + TAG_SIZE };

/* A name that ends with a star stands for all that begin that way. Leaving a name out of these
 * lists costs a 409. Listing one that identifies a caller gives a reply away, so they are narrow:
 * X-Forwarded-User and X-Forwarded-Host count, for example. */
/* clang-format off */
static const char *const changing_headers[] = {
    /* Framing, and what follows from the body. */
    "content-digest", "content-md5", "digest", "early-data", "expect", "repr-digest", "trailer",
    "x-amz-content-sha256",
    /* The client's program and circumstances. */
    "cache-control", "date", "pragma", "priority", "referer", "sec-ch-*", "sec-fetch-*",
    "user-agent", "x-amz-date", "x-amz-user-agent", "x-ms-date",
    /* The way that it came. */
    "cdn-loop", "cf-connecting-ip", "cf-ipcountry", "cf-ray", "cf-visitor", "connect-time",
    "fastly-client-ip", "fly-client-ip", "fly-region", "max-forwards", "total-route-time",
    "true-client-ip", "via", "x-amz-cf-id", "x-azure-clientip", "x-azure-ref", "x-azure-socketip",
    "x-client-ip", "x-envoy-external-address", "x-envoy-internal", "x-forwarded-for",
    "x-forwarded-port", "x-forwarded-proto", "x-forwarded-scheme", "x-forwarded-server",
    "x-original-forwarded-for", "x-queue-start", "x-real-ip", "x-request-start", "x-varnish",
    "cloudfront-viewer-address", "x-appgw-trace-id", "x-arr-log-id", "x-timer",
    /* Traces. */
    "b3", "baggage", "elastic-apm-traceparent", "grpc-trace-bin", "newrelic", "ot-tracer-*",
    "request-context", "sentry-trace", "sw8", "sw8-*", "traceparent", "tracestate", "uber-trace-id",
    "x-amzn-trace-id", "x-b3-*", "x-cloud-trace-context", "x-datadog-origin",
    "x-datadog-parent-id", "x-datadog-sampling-priority", "x-datadog-tags", "x-datadog-trace-id",
    "x-dynatrace", "x-instana-l", "x-instana-s", "x-instana-t",
    "x-newrelic-transaction", "x-ot-span-context", "x-trace-id",
    /* Request ids. */
    "amz-sdk-invocation-id", "client-request-id", "correlation-id", "fly-request-id", "request-id",
    "x-client-request-id", "x-correlation-id", "x-kong-request-id", "x-ms-client-request-id",
    "x-request-id", "x-vercel-id",
    /* The retry counters, timeouts and telemetry of SDKs. */
    "amz-sdk-request", "amz-sdk-retry", "connect-timeout-ms", "grpc-previous-rpc-attempts",
    "grpc-timeout", "retry-attempt", "x-envoy-attempt-count", "x-envoy-expected-rq-timeout-ms",
    "x-envoy-is-timeout-retry", "x-goog-api-client", "x-retry-count", "x-stainless-*",
    "x-stripe-client-telemetry", "x-stripe-client-user-agent",
    NULL};

static const char *const changing_cookies[] = {
    /* Analytics. */
    "__hssc", "__hssrc", "__hstc", "__utma", "__utmb", "__utmc", "__utmt", "__utmz", "_clck",
    "_clsk", "_dd_s", "_fbc", "_fbp", "_ga", "_ga_*", "_gat", "_gat_*", "_gcl_au", "_gcl_aw",
    "_gid", "_hjsession_*", "_hjsessionuser_*", "_pk_id.*", "_pk_ref.*", "_pk_ses.*", "_uetsid",
    "_uetvid", "ph_phc_*",
    /* Load balancers. */
    "__cf_bm", "__cflb", "_cfuvid", "applicationgatewayaffinity*", "arraffinity*", "awsalb",
    "awsalbapp-*", "awsalbcors", "awsalbtg", "awsalbtgcors", "awselb", "awselbcors", "bigipserver*",
    "gcilb", "gclb", "ingresscookie", "routeid", "serverid",
    NULL};
/* clang-format on */

/* ---- What counts ---- */

/* The patterns are in lower case. */
static bool is_listed(span name, const char *const *patterns)
{
    for (; *patterns; patterns++) {
        const char *listed = *patterns;
        size_t same = 0;
        while (same < name.size && listed[same] == tolower((unsigned char)name.data[same]))
            same++;
        if (strcmp(listed + same, same == name.size && !listed[same] ? "" : "*") == 0)
            return true;
    }
    return false;
}

static bool header_counts(const field *one, credential_context context)
{
    span name = {one->name, one->name_size};
    if (one->id == FIELD_HOST && context.host_is_own_address)
        return false;
    if (context.has_jwt_scope && field_is(one, "authorization"))
        return false;
    return !field_is(one, context.rules->key_header) && !is_listed(name, changing_headers) &&
           !is_listed(name, context.rules->ignore_headers);
}

/* A multipart body's boundary is new each time. Of Forwarded, only the host may name a tenant. */
static span value_that_counts(const field *one)
{
    if (one->id == FIELD_CONTENT_TYPE &&
        strncasecmp(one->value, "multipart/", strlen("multipart/")) == 0)
        return (span){one->value, strcspn(one->value, "; \t")};
    if (!field_is(one, "forwarded"))
        return (span){one->value, one->value_size};
    const char *host = strcasestr(one->value, "host=");
    return host ? (span){host, strcspn(host, ";,")} : (span){0};
}

/* ---- Hashing ---- */

typedef struct credential {
    const char *header;
    span cookie_name, value;
    size_t position;
} credential;

static void add_credential(buffer *list, credential one)
{
    one.position = list->size;
    buffer_add(list, &one, sizeof one);
}

static void list_credentials(const fields *all, credential_context context, buffer *list)
{
    for (field one = {0}; fields_next(all, &one);) {
        span value = header_counts(&one, context) ? value_that_counts(&one) : (span){0};
        if (value.data && !field_is(&one, "cookie"))
            add_credential(list, (credential){.header = one.name, .value = value});
        else if (value.data)
            for (cookie next; cookie_next(&value.data, &next);)
                if (!is_listed(next.name, changing_cookies))
                    add_credential(list, (credential){one.name, next.name, next.value, 0});
    }
}

static int by_name(const void *one, const void *other)
{
    const credential *a = one, *b = other;
    int order = strcasecmp(a->header, b->header);
    if (order == 0 && a->cookie_name.size != b->cookie_name.size)
        order = a->cookie_name.size < b->cookie_name.size ? -1 : 1;
    if (order == 0 && a->cookie_name.size > 0)
        order = memcmp(a->cookie_name.data, b->cookie_name.data, a->cookie_name.size);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* No header has a NUL in it, so one keeps the parts apart. */
static void add_part(buffer *text, span part)
{
    buffer_add(text, part.data, part.size);
    buffer_add(text, "", 1);
}

/* Writes the name of the first credential, and the values of all that share it. Returns how many.
 */
static size_t write_header(const credential *first, size_t most, buffer *text)
{
    add_part(text, span_of(first->header));
    for (size_t i = 0; i < text->size; i++)
        text->data[i] = (char)tolower((unsigned char)text->data[i]);
    size_t count = 0;
    for (; count < most && strcasecmp(first[count].header, first->header) == 0; count++) {
        add_part(text, first[count].cookie_name);
        add_part(text, first[count].value);
    }
    return count;
}

static bool is_full(span hint)
{
    return hint.size > AGAIN_KEY_HINT_MAX - LARGEST_ENTRY;
}

digest credentials_hash(const fields *all, credential_context context, hmac *work, buffer *hint)
{
    buffer list = {0}, text = {0}, hashes = {0};
    if (context.login.size > 0) /* no end-to-end header has this name */
        add_credential(&list, (credential){.header = "connection", .value = context.login});
    list_credentials(all, context, &list);
    list_credentials(context.trailers, context, &list);
    credential *sorted = (credential *)(void *)list.data;
    size_t count = list.size / sizeof *sorted;
    if (count > 1)
        qsort(sorted, count, sizeof *sorted, by_name);
    for (size_t at = 0; at < count && !text.has_failed;) {
        text.size = 0;
        at += write_header(&sorted[at], count - at, &text);
        digest of_header = hmac_of(work, "header", buffer_span(&text));
        buffer_add(&hashes, of_header.bytes, sizeof of_header.bytes);
        if (text.has_failed || is_full(buffer_span(hint)))
            continue;
        add_part(hint, (span){text.data, strnlen(text.data, LONGEST_HINTED_NAME)});
        buffer_add(hint, of_header.bytes, TAG_SIZE);
    }
    digest result = hmac_of(work, "credentials", buffer_span(&hashes));
    hint->has_failed |=
        all->records.has_failed || list.has_failed || text.has_failed || hashes.has_failed;
    buffer_clear(&list);
    buffer_clear(&text);
    buffer_clear(&hashes);
    return result;
}

/* ---- Comparing ---- */

/* The size of a hint's first entry. It is 0 at the end, and for damage. */
static size_t entry_size(span hint)
{
    span name = {hint.data, hint.size ? strnlen(hint.data, hint.size) : 0};
    size_t size = name.size + 1 + TAG_SIZE;
    return size <= hint.size && is_token(name) ? size : 0;
}

/* Nothing is known of the headers past the end of a hint that is full. */
void credentials_compare(span one_hint, span other_hint, buffer *names)
{
    span one = one_hint, other = other_hint;
    for (;;) {
        size_t one_size = entry_size(one), other_size = entry_size(other);
        if ((!one_size && (!other_size || is_full(one_hint))) ||
            (!other_size && is_full(other_hint)))
            return;
        int order = !one_size ? 1 : !other_size ? -1 : strcmp(one.data, other.data);
        const char *name = order <= 0 ? one.data : other.data;
        if (order != 0 || memcmp(one.data, other.data, one_size) != 0)
            add_part(names, span_of(name));
        span_take(&one, order <= 0 ? one_size : 0);
        span_take(&other, order >= 0 ? other_size : 0);
    }
}
