#include "stored_reply.h"

#include "fields.h"
#include "options.h"

#include <string.h>

static const char version_1[] = "\0reply 1";

buffer stored_reply_pack(const reply *given)
{
    /* Credentials, and what a replay says for itself. */
    static const char *const left_out[] = {"Set-Cookie", "Authorization", "X-API-Key",
                                           "Idempotent-Replayed", NULL};
    buffer record = {0};
    buffer_add(&record, version_1, sizeof version_1);
    for (field one = {0}; fields_next(&given->fields, &one);)
        if (*one.name && !field_is_among(one, left_out))
            fields_add(&record, one.name, one.value);
    buffer_add(&record, "", 1);
    buffer_add(&record, given->body.data, given->body.size);
    return record;
}

static const char *past_nul(const char *at, const char *end)
{
    const char *nul = at ? memchr(at, '\0', (size_t)(end - at)) : NULL;
    return nul ? nul + 1 : NULL;
}

static bool read_version_1(reply *into, const char *data, size_t size)
{
    if (size < sizeof version_1 || memcmp(data, version_1, sizeof version_1) != 0)
        return false;
    const char *fields = data + sizeof version_1, *end = data + size, *at = fields;
    while (at && at < end && *at)
        at = past_nul(past_nul(at, end), end);
    if (!at || at == end)
        return false;
    buffer_add(&into->fields, fields, (size_t)(at - fields));
    buffer_add(&into->body, at + 1, (size_t)(end - at - 1));
    return true;
}

reply stored_reply_unpack(int32_t code, again_bytes result)
{
    const char *data = result.data;
    reply made = {.status = code >= MHD_HTTP_OK && code < STATUS_LIMIT ? code : MHD_HTTP_OK};
    if (result.size > 0 && *data != '\0') {
        fields_add(&made.fields, "Content-Type",
                   strchr("{[", *data) ? "application/json" : "text/plain; charset=utf-8");
        buffer_add(&made.body, data, result.size);
    } else if (result.size > 0 && !read_version_1(&made, data, result.size)) {
        return reply_from_problem(REPLY_UNREADABLE, NULL);
    }
    fields_add(&made.fields, "Idempotent-Replayed", "true");
    made.is_replay = true;
    made.announced_length = -1;
    return made;
}
