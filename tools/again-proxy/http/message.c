#include "http/message.h"

#include "net/block.h"

#include <errno.h>
#include <strings.h>

/* ---- Requests ---- */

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

int request_set_line(request *self, span method, span target)
{
    if (!is_token(method) || !is_visible(target))
        return -EINVAL;
    span authority = take_authority(&target);
    bool needs_slash = authority.data && (target.size == 0 || *target.data != '/');
    self->line_size = method.size + authority.size + target.size + 4;
    char *at = self->method = block_new(self->line_size);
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
    bool is_whole_server = request_is(self, "OPTIONS") && strcmp(self->target, "*") == 0;
    return *self->target == '/' || is_whole_server || request_is(self, "CONNECT") ? 0 : -EINVAL;
}

int request_read_line(request *self, span line)
{
    span method = take_word(&line), target = take_word(&line), version = line;
    if (version.size != strlen("HTTP/1.1") ||
        memcmp(version.data, "HTTP/1.", version.size - 1) != 0 || version.data[7] < '0' ||
        version.data[7] > '9')
        return -EINVAL;
    self->version = version.data[7] == '0' ? VERSION_1_0 : VERSION_1_1;
    return request_set_line(self, method, target);
}

/* Servers expect one with POST, PUT and PATCH, even if it is 0. */
bool request_needs_length(const request *self)
{
    return self->has_body ||
           (*self->method == 'P' &&
            (request_is(self, "POST") || request_is(self, "PUT") || request_is(self, "PATCH")));
}

bool is_connection_login(span name, span value)
{
    static const char *const schemes[] = {"NTLM", "Negotiate", "Nego2", "Kerberos"};
    take_prefix(&name, name.size == strlen("Proxy-Authorization") ? "Proxy-" : "");
    if (name.size != strlen("Authorization") || !take_prefix(&name, "Authorization"))
        return false;
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (take_prefix(&value, schemes[i]))
            return true;
    return false;
}

bool has_grpc_type(const fields *all)
{
    const char *type = fields_get(all, FIELD_CONTENT_TYPE);
    size_t size = strlen("application/grpc");
    return type && strncasecmp(type, "application/grpc", size) == 0 && strchr("+; ", type[size]);
}

void request_settle_grpc(request *self)
{
    self->is_grpc = request_is(self, "POST") && !self->is_upgrade && has_grpc_type(&self->fields);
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
    bool fits = size == 0 || total->used <= total->limit;
    *charged = fits ? size : 0;
    if (!fits) /* it is about to be freed, and must not get the rest of its burst refused too */
        memory_release(total, size);
    return fits;
}

void request_clear(request *self)
{
    block_free(self->method, self->line_size);
    fields_clear(&self->fields);
    fields_clear(&self->trailers);
    body_clear(&self->body);
    *self = (request){0};
}

/* ---- Statuses ---- */

static const char *const phrases[] = {
    [101] = "Switching Protocols",
    [102] = "Processing",
    [103] = "Early Hints",
    [200] = "OK",
    [201] = "Created",
    [202] = "Accepted",
    [203] = "Non-Authoritative Information",
    [204] = "No Content",
    [205] = "Reset Content",
    [206] = "Partial Content",
    [207] = "Multi-Status",
    [208] = "Already Reported",
    [226] = "IM Used",
    [300] = "Multiple Choices",
    [301] = "Moved Permanently",
    [302] = "Found",
    [303] = "See Other",
    [304] = "Not Modified",
    [305] = "Use Proxy",
    [307] = "Temporary Redirect",
    [308] = "Permanent Redirect",
    [400] = "Bad Request",
    [401] = "Unauthorized",
    [402] = "Payment Required",
    [403] = "Forbidden",
    [404] = "Not Found",
    [405] = "Method Not Allowed",
    [406] = "Not Acceptable",
    [407] = "Proxy Authentication Required",
    [408] = "Request Timeout",
    [409] = "Conflict",
    [410] = "Gone",
    [411] = "Length Required",
    [412] = "Precondition Failed",
    [413] = "Content Too Large",
    [414] = "URI Too Long",
    [415] = "Unsupported Media Type",
    [416] = "Range Not Satisfiable",
    [417] = "Expectation Failed",
    [421] = "Misdirected Request",
    [422] = "Unprocessable Content",
    [423] = "Locked",
    [424] = "Failed Dependency",
    [425] = "Too Early",
    [426] = "Upgrade Required",
    [428] = "Precondition Required",
    [429] = "Too Many Requests",
    [431] = "Request Header Fields Too Large",
    [451] = "Unavailable For Legal Reasons",
    [500] = "Internal Server Error",
    [501] = "Not Implemented",
    [502] = "Bad Gateway",
    [503] = "Service Unavailable",
    [504] = "Gateway Timeout",
    [505] = "HTTP Version Not Supported",
    [506] = "Variant Also Negotiates",
    [507] = "Insufficient Storage",
    [508] = "Loop Detected",
    [510] = "Not Extended",
    [511] = "Network Authentication Required",
};

const char *status_phrase(int status)
{
    return (size_t)status < COUNT_OF(phrases) && phrases[status] ? phrases[status]
                                                                 : "Non-Standard Status";
}

/* ---- Replies ---- */

reply reply_from_text(int status, const char *type, buffer *text)
{
    reply made = {.status = status, .length = (int64_t)text->size};
    fields_add(&made.fields, "Content-Type", type);
    made.fields.records.has_failed |= text->has_failed;
    made.body = body_from_buffer(text);
    return made;
}

reply reply_from_problem(problem kind, const char *cause)
{
    buffer json = {0};
    problem_write_json(kind, cause, &json);
    reply made = reply_from_text(problem_status(kind), "application/problem+json", &json);
    made.problem = kind;
    problem_add_fields(kind, &made.fields);
    return made;
}

void reply_move(reply *to, reply *from)
{
    reply_clear(to);
    *to = *from;
    *from = (reply){0};
}

void reply_clear(reply *self)
{
    fields_clear(&self->fields);
    fields_clear(&self->trailers);
    body_clear(&self->body);
    *self = (reply){0};
}
