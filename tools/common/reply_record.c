#include "reply_record.h"

#include "say.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

enum { STATUS_OK = 200, LAST_STATUS = 999 };

enum { BY_PROXY = 'p', BY_HAND = 'h', SIZE_BYTES = 4 };

static const char version_1[] = "\0reply 1", version_2[] = "\0reply 2";

bool reply_record_is_status(int32_t code)
{
    return code >= STATUS_OK && code <= LAST_STATUS;
}

int reply_record_status(int32_t code)
{
    return reply_record_is_status(code) ? code : STATUS_OK;
}

const char *reply_record_guess_type(again_bytes body)
{
    if (body.size == 0)
        return NULL;
    char first = *(const char *)body.data;
    return first == '{' || first == '[' ? "application/json" : "text/plain; charset=utf-8";
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool is_credential(const char *name)
{
    static const char *const names[] = {"Set-Cookie", "Authorization", "X-API-Key"};
    return is_among(name, names, COUNT_OF(names));
}

static bool is_replay_mark(const char *name)
{
    return strcasecmp(name, "Idempotent-Replayed") == 0;
}

static bool is_framing(const char *name)
{
    static const char *const names[] = {
        "Connection", "Content-Length",    "Keep-Alive", "Proxy-Connection",
        "TE",         "Transfer-Encoding", "Upgrade"};
    return is_among(name, names, COUNT_OF(names));
}

const char *reply_record_field_mistake(const char *name, const char *value)
{
    static const char token[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~";
    if (!*name || name[strspn(name, token)])
        return "its name is not valid in HTTP";
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        if ((*at < ' ' && *at != '\t') || *at == 0x7F)
            return "its value has a control character";
    if (is_credential(name))
        return "credentials are never stored in the clear";
    return is_framing(name) || is_replay_mark(name) ? "the proxy sets that field itself" : NULL;
}

void reply_record_begin(record_writer out, bool is_settled_by_hand)
{
    out.append(out.to, version_2, sizeof version_2);
    out.append(out.to, &(char){is_settled_by_hand ? BY_HAND : BY_PROXY}, 1);
}

void reply_record_add_field(record_writer out, const char *name, const char *value)
{
    if (!*name || is_credential(name) || is_replay_mark(name))
        return;
    out.append(out.to, name, strlen(name) + 1);
    out.append(out.to, value, strlen(value) + 1);
}

void reply_record_begin_trailers(record_writer out)
{
    out.append(out.to, "", 1);
}

void reply_record_end_head(record_writer out, again_bytes cookies)
{
    out.append(out.to, "", 1);
    out.append(out.to, &(uint32_t){htonl((uint32_t)cookies.size)}, SIZE_BYTES);
    if (cookies.size > 0)
        out.append(out.to, cookies.data, cookies.size);
}

/* Each `take` cuts its part off the front of *rest, and gives NULL if that is not whole. */
static const char *take(again_bytes *rest, size_t size)
{
    const char *start = rest->data;
    if (size > rest->size)
        return NULL;
    *rest = (again_bytes){start + size, rest->size - size};
    return start;
}

static const char *take_text(again_bytes *rest)
{
    return take(rest, strnlen(rest->data, rest->size) + 1);
}

static const char *take_fields(again_bytes *rest, bool *has_via)
{
    const char *start = rest->data;
    for (const char *name; (name = take_text(rest));) {
        if (!*name)
            return start;
        if (!take_text(rest))
            return NULL;
        *has_via |= strcasecmp(name, "Via") == 0;
    }
    return NULL;
}

static bool read_version_1(reply_record *out)
{
    bool has_via = false;
    out->fields = take_fields(&out->body, &has_via);
    out->is_settled_by_hand = !has_via;
    return out->fields != NULL;
}

static bool read_version_2(reply_record *out)
{
    bool has_via = false;
    const char *writer = take(&out->body, 1);
    out->fields = writer ? take_fields(&out->body, &has_via) : NULL;
    out->trailers = out->fields ? take_fields(&out->body, &has_via) : NULL;
    const char *size_bytes = out->trailers ? take(&out->body, SIZE_BYTES) : NULL;
    if (!size_bytes)
        return false;
    uint32_t size;
    memcpy(&size, size_bytes, SIZE_BYTES);
    out->cookies = (again_bytes){take(&out->body, ntohl(size)), ntohl(size)};
    out->is_settled_by_hand = *writer == BY_HAND;
    return out->cookies.data != NULL;
}

bool reply_record_read(again_bytes result, reply_record *out)
{
    *out = (reply_record){.fields = "", .trailers = "", .body = result, .is_settled_by_hand = true};
    out->is_bare = result.size == 0 || *(const char *)result.data != '\0';
    if (out->is_bare)
        return true;
    const char *version = take(&out->body, sizeof version_2);
    if (version && memcmp(version, version_1, sizeof version_1) == 0)
        return read_version_1(out);
    return version && memcmp(version, version_2, sizeof version_2) == 0 && read_version_2(out);
}

bool reply_record_next_field(reply_record *record, const char **name, const char **value)
{
    static const char *const retry_advice[] = {"X-Should-Retry", "Stripe-Should-Retry"};
    if (record->is_bare && record->fields) {
        record->fields = NULL;
        *name = "Content-Type";
        *value = reply_record_guess_type(record->body);
        return *value != NULL;
    }
    while (record->fields && *record->fields) {
        *name = record->fields;
        *value = *name + strlen(*name) + 1;
        record->fields = *value + strlen(*value) + 1;
        if (reply_record_field_mistake(*name, *value))
            continue;
        /* A retry would only get the same replay. */
        if (is_among(*name, retry_advice, COUNT_OF(retry_advice)))
            *value = "false";
        return true;
    }
    return false;
}

bool reply_record_next_trailer(reply_record *record, const char **name, const char **value)
{
    reply_record rest = {.fields = record->trailers};
    bool is_found = reply_record_next_field(&rest, name, value);
    record->trailers = rest.fields;
    return is_found;
}
