#include "http/request.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

static span take_word(span *line)
{
    const char *space = memchr(line->data, ' ', line->size);
    span word = span_take(line, space ? (size_t)(space - line->data) : line->size);
    span_take(line, space != NULL);
    return word;
}

static bool take_prefix(span *text, const char *prefix)
{
    bool matches =
        text->size >= strlen(prefix) && strncasecmp(text->data, prefix, strlen(prefix)) == 0;
    span_take(text, matches ? strlen(prefix) : 0);
    return matches;
}

static bool is_visible(span text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] <= ' ' || text.data[i] == 0x7F)
            return false;
    return text.size > 0;
}

/* HTTP lets the target be a whole URL. Returns its authority, or no data if it is not one. */
static span take_authority(span *target)
{
    if (*target->data == '/' ||
        (!take_prefix(target, "http://") && !take_prefix(target, "https://")))
        return (span){0};
    size_t size = 0;
    while (size < target->size && !strchr("/?#", target->data[size]))
        size++;
    return span_take(target, size);
}

int request_read_line(request *self, span line)
{
    span method = take_word(&line), target = take_word(&line), version = line;
    if (!is_token(method) || !is_visible(target) || version.size != strlen("HTTP/1.1") ||
        memcmp(version.data, "HTTP/1.", version.size - 1) != 0 || version.data[7] < '0' ||
        version.data[7] > '9')
        return -EINVAL;
    span authority = take_authority(&target);
    bool needs_slash = authority.data && (target.size == 0 || *target.data != '/');
    char *at = self->method = malloc(method.size + authority.size + target.size + 4);
    if (!at)
        return -ENOMEM;
    at = mempcpy(at, method.data, method.size);
    *at++ = '\0';
    if (authority.data) {
        self->authority = at;
        at = mempcpy(at, authority.data, authority.size);
        *at++ = '\0';
    }
    self->target = at;
    at = mempcpy(at, "/", needs_slash);
    *(char *)mempcpy(at, target.data, target.size) = '\0';
    self->is_http_1_0 = version.data[7] == '0';
    bool is_whole_server = request_is(self, "OPTIONS") && strcmp(self->target, "*") == 0;
    return *self->target == '/' || is_whole_server || request_is(self, "CONNECT") ? 0 : -EINVAL;
}

static bool is_name_character(char c)
{
    return (c >= '0' && c <= '9') || c == '.' || ((c | ' ') >= 'a' && (c | ' ') <= 'z') ||
           (c && strchr("-_~%!$&'()*+,;=", c));
}

/* RFC 3986, section 3.2: a name or an address in brackets, and perhaps a port. */
static bool is_valid_host(const char *at)
{
    bool has_brackets = *at == '[';
    for (at += has_brackets; is_name_character(*at) || (has_brackets && *at == ':');)
        at++;
    if (has_brackets && *at++ != ']')
        return false;
    if (*at == ':')
        for (at++; *at >= '0' && *at <= '9';)
            at++;
    return !*at;
}

bool request_settle_host(request *self)
{
    const char *host = fields_get(&self->fields, FIELD_HOST);
    if (host && !is_valid_host(host))
        return false;
    if (!self->authority)
        return true;
    fields_set(&self->fields, "Host", self->authority);
    return *self->authority && is_valid_host(self->authority);
}

bool head_charge(memory_total *total, size_t *charged, size_t size)
{
    enum { USUAL_HEAD = 4 << 10 };
    size = size > USUAL_HEAD ? size : 0;
    if (size == *charged)
        return true;
    memory_release(total, *charged);
    memory_charge(total, size);
    *charged = size;
    return size == 0 || total->used <= total->limit;
}

void request_clear(request *self)
{
    free(self->method);
    fields_clear(&self->fields);
    fields_clear(&self->trailers);
    body_clear(&self->body);
    *self = (request){0};
}
