#include "route/work.h"

#include <again/http.h>

/* ---- A quick hash. It tells honest callers apart, and is no defence against made-up ones. ---- */

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

static uint64_t mix_text(uint64_t hash, span text)
{
    uint64_t word;
    for (hash = mix(hash, text.size + 1); text.size >= sizeof word; hash = mix(hash, word))
        memcpy(&word, span_take(&text, sizeof word).data, sizeof word);
    for (word = 0; text.size > 0;)
        word = word << 8 | (unsigned char)text.data[--text.size];
    return mix(hash, word);
}

/* ---- The kind ---- */

/* Names such as v1 and oauth2 have one digit. Numbers, UUIDs, hashes and tokens have more, or are
 * long. An id that looks like a name only makes one more kind. */
static bool is_id(span segment)
{
    enum { LONGEST_NAME = 40 };
    size_t digits = 0;
    for (size_t i = 0; i < segment.size; i++)
        digits += segment.data[i] >= '0' && segment.data[i] <= '9';
    return digits > 1 || digits == segment.size || segment.size > LONGEST_NAME;
}

static uint64_t kind_of(const request *asked)
{
    uint64_t kind = mix_text(0, span_of(asked->method));
    for (const char *at = asked->target; *at == '/';) {
        span segment = {++at, 0};
        while (*at && *at != '/' && *at != '?')
            at++;
        segment.size = (size_t)(at - segment.data);
        if (segment.size > 0)
            kind = mix_text(kind, is_id(segment) ? (span){0} : segment);
    }
    return kind;
}

/* ---- The headers ---- */

/* Each hash is a sum, so the order of the headers does not matter. It is 0 if there are none. */
typedef struct findings {
    uint64_t named, scope, credentials;
    int urgency; /* from Priority, or 0 */
} findings;

const char *const credential_headers[CREDENTIAL_HEADERS] = {
    "authorization",  "x-api-key",    "api-key",      "apikey",
    "x-goog-api-key", "x-auth-token", "private-token"};

/* Every header comes here. With the loop unrolled, the size of each name is a constant. */
static bool is_credential(span name)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < CREDENTIAL_HEADERS; i++)
        if (span_is(name, credential_headers[i]))
            return true;
    return false;
}

/* Priority is a dictionary, such as "u=5, i", and its last `u` counts. RFC 9218 says to ignore a
 * value that is out of range or no integer. */
static int read_urgency(const char *text, int so_far)
{
    for (; *(text += strspn(text, ", \t")); text += strcspn(text, ","))
        if ((text[0] == 'u' || text[0] == 'U') && text[1] == '=')
            so_far =
                text[2] >= '0' && text[2] <= '0' + AGAIN_LEAST_URGENT && strchr(",; \t", text[3])
                    ? text[2] - '0'
                    : 0;
    return so_far;
}

static uint64_t hash_scope_sources(const field *one, const route *rules)
{
    uint64_t sum = 0;
    for (size_t i = 0; rules->scope_headers[i]; i++)
        if (field_is(one, rules->scope_headers[i]))
            sum += mix_text(i, (span){one->value, one->value_size});
    if (!rules->scope_cookie || !span_is((span){one->name, one->name_size}, "cookie"))
        return sum;
    const char *rest = one->value;
    for (cookie next; cookie_next(&rest, &next);)
        if (next.value.size > 0 && next.name.size == strlen(rules->scope_cookie) &&
            memcmp(next.name.data, rules->scope_cookie, next.name.size) == 0)
            sum += mix_text(MOST_SCOPE_HEADERS, next.value);
    return sum;
}

static findings read_headers(const fields *all, const route *rules)
{
    findings found = {0};
    for (field one = {0}; fields_next(all, &one);) {
        span name = {one.name, one.name_size}, value = {one.value, one.value_size};
        if (value.size == 0)
            continue;
        if (rules->caller_header && field_is(&one, rules->caller_header))
            found.named += mix_text(0, value);
        found.scope += hash_scope_sources(&one, rules);
        if (is_credential(name))
            found.credentials += mix_text(0, value);
        else if (span_is(name, "priority"))
            found.urgency = read_urgency(one.value, found.urgency);
    }
    return found;
}

static uint64_t caller_of(const findings *found, work_source from)
{
    if (found->named)
        return found->named;
    if (from.claimed_scope.size > 0)
        return mix_text(0, from.claimed_scope);
    if (found->scope)
        return found->scope;
    return found->credentials ? found->credentials : mix_text(0, span_of(from.address));
}

again_work work_describe(const request *asked, const route *rules, work_source from)
{
    findings found = read_headers(&asked->fields, rules);
    int64_t priority = (int)rules->priority > found.urgency ? (int)rules->priority : found.urgency;
    return (again_work){.caller = caller_of(&found, from),
                        .kind = kind_of(asked),
                        .priority = priority ? priority : AGAIN_ZERO,
                        .hold = rules->hold ? rules->hold : AGAIN_ZERO,
                        .is_read = rules->is_idempotent || again_http_is_safe(asked->method)};
}
