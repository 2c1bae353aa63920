#include "request.h"

#include "fields.h"
#include "options.h"
#include "say.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* libmicrohttpd keeps a record of each field, cookie and query parameter, and a copy of Cookie. */
enum { RECORD_SIZE = 64, STATUS_LINE_AND_FRAMING = 512 };

/* Without room, libmicrohttpd hangs up without a word. It reads into half of its memory, and each
 * time that runs short takes half of the rest. */
static bool has_room_for_parameters(const char *target, size_t line_size)
{
    enum { SHORT_OF_ROOM = 2048 };
    size_t parameters = 0, spare = config->max_headers / 2;
    for (const char *at = strchr(target, '?'); at; at = strchr(at + 1, '&'))
        parameters++;
    while (spare > 0 && line_size + SHORT_OF_ROOM > config->max_headers - spare)
        spare /= 2;
    return parameters * RECORD_SIZE < spare;
}

/* A server has to accept a whole URL here. Its host could steer a shared upstream, so it goes. */
problem request_set_target(request *into, const char *target)
{
    buffer kept = {0};
    into->target_size = strlen(target);
    if (strncasecmp(target, "http://", 7) == 0 || strncasecmp(target, "https://", 8) == 0) {
        target = strstr(target, "//") + 2;
        target += strcspn(target, "/?#");
        buffer_add_text(&kept, *target == '/' ? "" : "/");
    }
    buffer_add(&kept, target, strlen(target) + 1);
    into->target = kept.data;
    return has_room_for_parameters(target, into->target_size) ? NO_PROBLEM : HEAD_TOO_LARGE;
}

bool request_is(const request *asked, const char *method)
{
    return strcmp(asked->method, method) == 0;
}

typedef struct head {
    buffer fields;
    bool is_malformed;
    bool is_chunked;
    const char *line_end;
} head;

/* Before 1.0, libmicrohttpd joins a folded line to the name, cuts a line at a NUL, and ends the
 * head at a line with no name. It parses in place, so each leaves a gap between the fields. */
static void expect_line_ends(head *read, const char *next, uintptr_t count)
{
    uintptr_t gap = (uintptr_t)next - (uintptr_t)read->line_end;
    read->is_malformed |= MHD_VERSION < 0x01000000 && gap > count * strlen("\r\n");
}

static enum MHD_Result take_field(void *into, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    (void)kind;
    head *read = into;
    read->is_malformed |= !is_token(name) || strchr(value, '\r');
    read->is_chunked |= !strcasecmp(name, "Transfer-Encoding") && !strcasecmp(value, "chunked");
    expect_line_ends(read, name, 1);
    read->line_end = value + strlen(value);
    fields_add(&read->fields, name, value);
    return MHD_YES;
}

static bool has_sound_target(const request *asked)
{
    for (const char *at = asked->target; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == 0x7F)
            return false;
    return *asked->target == '/' || (request_is(asked, "OPTIONS") && !strcmp(asked->target, "*"));
}

/* libmicrohttpd picks one reading of an ambiguous length, and a proxy in front may pick another. */
static problem check_framing(request *asked, const head *read)
{
    const buffer *fields = &read->fields;
    size_t ways = fields_find(fields, "Transfer-Encoding", NULL) +
                  fields_find(fields, "Content-Length", NULL);
    if (ways == 0)
        return NO_PROBLEM;
    int64_t length = fields_body_length(fields);
    bool is_chunked = read->is_chunked && !asked->is_http_1_0;
    if (ways > 1 || !(is_chunked || length >= 0) || (request_is(asked, "HEAD") && length != 0))
        return BAD_FRAMING;
    asked->has_body = !request_is(asked, "HEAD");
    return length > config->max_body ? BODY_TOO_LARGE : NO_PROBLEM;
}

static size_t memory_taken(struct MHD_Connection *connection, size_t head_size)
{
    const char *cookie = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Cookie");
    int records = MHD_get_connection_values(
        connection, MHD_HEADER_KIND | MHD_COOKIE_KIND | MHD_GET_ARGUMENT_KIND, NULL, NULL);
    return head_size + (cookie ? strlen(cookie) : 0) + (size_t)records * RECORD_SIZE;
}

static problem check_head(request *asked, const head *read, size_t taken)
{
    if (taken > config->max_headers / 4 * 3)
        return HEAD_TOO_LARGE;
    asked->room_for_reply_head = config->max_headers - taken - STATUS_LINE_AND_FRAMING;
    if (request_is(asked, "CONNECT"))
        return NO_TUNNELS;
    if (read->is_malformed || !is_token(asked->method) || !has_sound_target(asked) ||
        fields_find(&read->fields, "Host", NULL) > 1)
        return BAD_REQUEST;
    return check_framing(asked, read);
}

/* To libcurl "Name;" is an empty header, and "Name:" is none at all. */
static void add_line(buffer *lines, const char *name, const char *value)
{
    buffer_add_text(lines, name);
    buffer_add_text(lines, *value ? ": " : ";");
    buffer_add(lines, value, strlen(value) + 1);
}

static void add_extended_list(buffer *lines, const buffer *fields, const char *name,
                              const char *ours)
{
    buffer list = {0};
    fields_join(fields, name, &list);
    list_add(&list, ours);
    add_line(lines, name, list.data);
    buffer_clear(&list);
}

static void add_unless_given(buffer *lines, const buffer *fields, const char *name,
                             const char *value)
{
    if (value && fields_find(fields, name, NULL) == 0)
        add_line(lines, name, value);
}

static struct curl_slist *list_of_lines(const buffer *lines)
{
    size_t count = 0;
    for (size_t at = 0; at < lines->size; at += strlen(lines->data + at) + 1)
        count++;
    struct curl_slist *list = allocated(malloc((count + 1) * sizeof *list));
    static char no_default_accept[] = "Accept:";
    char *line = lines->data;
    for (size_t i = 0; i < count; line += strlen(line) + 1, i++)
        list[i] = (struct curl_slist){line, &list[i + 1]};
    list[count] = (struct curl_slist){no_default_accept, NULL};
    return list;
}

static void word_for_upstream(request *asked, buffer *fields, const char *host,
                              const char *client_host)
{
    static const char *const extended[] = {"Via", "X-Forwarded-For", NULL};
    buffer *lines = &asked->lines;
    fields_drop_for_next_hop(fields, (const char *[]){"Expect", "Host", NULL});
    if (config->preserve_host && host && *host)
        add_line(lines, "Host", host);
    for (field one = {0}; fields_next(fields, &one);)
        if (!field_is_among(one, extended))
            add_line(lines, one.name, one.value);
    add_extended_list(lines, fields, "Via",
                      asked->is_http_1_0 ? "1.0 " OUR_NAME_IN_VIA : "1.1 " OUR_NAME_IN_VIA);
    add_extended_list(lines, fields, "X-Forwarded-For", client_host);
    add_unless_given(lines, fields, "X-Forwarded-Host", host);
    add_unless_given(lines, fields, "X-Forwarded-Proto", "http");
    asked->headers = list_of_lines(lines);
}

problem request_read_head(request *into, struct MHD_Connection *connection, const char *method,
                          const char *version, const char *client_host)
{
    into->method = allocated(strdup(method));
    into->is_http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
    /* As if the three parts stood side by side, so that a NUL in one leaves a gap too. */
    head read = {.line_end =
                     method + strlen(method) + into->target_size + strlen(version) + strlen("  ")};
    MHD_get_connection_values(connection, MHD_HEADER_KIND, take_field, &read);
    size_t size =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    expect_line_ends(&read, method + size, 2);
    problem found = check_head(into, &read, memory_taken(connection, size));
    if (!found) {
        into->key_problem = identity_begin(&into->identity, method, into->target, &read.fields);
        word_for_upstream(into, &read.fields,
                          MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host"),
                          client_host);
    }
    buffer_clear(&read.fields);
    return found;
}

problem request_add_body(request *into, const char *data, size_t size)
{
    identity_add_body(&into->identity, data, size);
    return body_add(&into->body, data, size);
}

void request_clear(request *done)
{
    free(done->method);
    free(done->target);
    free(done->headers);
    buffer_clear(&done->lines);
    body_clear(&done->body);
    identity_clear(&done->identity);
}
