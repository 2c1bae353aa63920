#include "reply.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static char no_body[] = "";

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* A header's text follows its node in one allocation. */
bool again_reply_add_header(again_reply *reply, const char *line, size_t size)
{
    while (size > 0 &&
           (is_blank(line[size - 1]) || line[size - 1] == '\r' || line[size - 1] == '\n'))
        size--;
    bool is_folded = is_blank(line[0]) && reply->headers;
    struct curl_slist **link = &reply->headers;
    if (reply->headers)
        link = is_folded ? reply->last_header : &(*reply->last_header)->next;

    size_t kept = is_folded ? strlen((*link)->data) : 0;
    struct curl_slist *node = realloc(*link, sizeof *node + kept + size + 1);
    if (!node)
        return false;
    *node = (struct curl_slist){(char *)(node + 1), NULL};
    memcpy(node->data + kept, line, size);
    node->data[kept + size] = '\0';
    *link = node;
    reply->last_header = link;
    return true;
}

bool again_reply_add_body(again_reply *reply, const char *data, size_t size, size_t limit)
{
    size_t needed = reply->body_size + size;
    if (!reply->body || needed > reply->body_room) {
        size_t room = reply->body_room < limit / 2 ? reply->body_room * 2 : limit;
        room = room > needed ? room : needed;
        char *body = realloc(reply->body, room + 1);
        if (!body)
            return false;
        reply->body = body;
        reply->body_room = room;
    }
    memcpy(reply->body + reply->body_size, data, size);
    reply->body[reply->body_size = needed] = '\0';
    return true;
}

void again_reply_drop_body(again_reply *reply)
{
    free(reply->body);
    reply->body = NULL;
    reply->body_size = reply->body_room = 0;
}

void again_reply_clear(again_reply *reply)
{
    for (struct curl_slist *next; reply->headers; reply->headers = next) {
        next = reply->headers->next;
        free(reply->headers);
    }
    free(reply->body);
    *reply = (again_reply){0};
}

void again_reply_move(again_reply *to, again_reply *from)
{
    again_reply_clear(to);
    *to = *from;
    to->last_header = NULL;
    *from = (again_reply){0};
}

again_curl_response again_reply_view(const again_reply *reply)
{
    return (again_curl_response){.status = reply->status,
                                 .body = reply->body ? reply->body : no_body,
                                 .body_size = reply->body_size,
                                 .headers = reply->headers};
}

void again_curl_response_clear(again_curl_response *response)
{
    if (!response)
        return;
    again_reply_clear(&(again_reply){.headers = response->headers,
                                     .body = response->body == no_body ? NULL : response->body});
    *response = again_reply_view(&(again_reply){0});
}

static int in_lower_case(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* By hand, because strncasecmp follows the locale and curl_strnequal is slow. */
static const char *value_if_named(const char *line, const char *name)
{
    for (; *name; line++, name++)
        if (*line != *name && in_lower_case(*line) != in_lower_case(*name))
            return NULL;
    if (*line != ':' && *line != ';') /* libcurl's way to send an empty one */
        return NULL;
    while (is_blank(*++line)) {
    }
    return line;
}

const char *again_nth_header_in(const struct curl_slist *headers, const char *name, size_t index)
{
    for (; headers; headers = headers->next) {
        const char *value = value_if_named(headers->data, name);
        if (value && index-- == 0)
            return value;
    }
    return NULL;
}

const char *again_look_up_header(const void *headers, const char *name, size_t index)
{
    return again_nth_header_in(headers, name, index);
}

const char *again_header_in(const struct curl_slist *headers, const char *name)
{
    return again_nth_header_in(headers, name, 0);
}

const char *again_curl_header(const again_curl_response *response, const char *name)
{
    return response && name ? again_header_in(response->headers, name) : NULL;
}

bool again_take_count(const char **text, uint64_t *out)
{
    enum { MOST_DIGITS = 18 };
    size_t digits = strspn(*text, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS)
        return false;
    for (*out = 0; digits > 0; digits--)
        *out = *out * 10 + (uint64_t)(*(*text)++ - '0');
    return true;
}

bool again_reply_is_encoded(const again_reply *reply)
{
    const char *coding = again_header_in(reply->headers, "Content-Encoding");
    return coding && *coding && !curl_strequal(coding, "identity");
}

bool again_reply_read_length(again_reply *reply)
{
    if (again_header_in(reply->headers, "Transfer-Encoding"))
        return true;
    uint64_t length = 0, agreed = UINT64_MAX;
    for (const struct curl_slist *line = reply->headers; line; line = line->next) {
        const char *text = value_if_named(line->data, "Content-Length");
        for (; text && *text; text += strspn(text, ", \t")) {
            if (!again_take_count(&text, &length) || (agreed != UINT64_MAX && length != agreed))
                return false;
            agreed = length;
        }
    }
    reply->length = again_reply_is_encoded(reply) ? 0 : length;
    return true;
}

again_http_result again_reply_as_result(const again_reply *reply)
{
    return (again_http_result){.stage = AGAIN_HTTP_ANSWERED,
                               .status = reply->status,
                               .unix_now = AGAIN_SECONDS(time(NULL)),
                               .lookup = again_look_up_header,
                               .headers = reply->headers,
                               .body = reply->body,
                               .body_size = reply->body_size};
}
