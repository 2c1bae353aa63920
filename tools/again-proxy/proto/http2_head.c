/* nghttp2 checks the rules of RFC 9113, section 8: the pseudo-fields, the fields that are specific
 * to a connection, and that a body has its announced length. But a request may go on in HTTP/1.1,
 * where a stray blank or line end would split it. So the checks that HTTP/1 makes of each name,
 * value and target are made here as well. */
#include "proto/http2_head.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { COST_OF_FIELD = 32, USUAL_FIELDS = 24 };

/* ---- Reading ---- */

void http2_block_add(http2_block *self, span name, span value, size_t limit)
{
    bool is_pseudo = name.size > 0 && *name.data == ':';
    self->size += name.size + value.size + COST_OF_FIELD;
    if (self->problem)
        return;
    if (self->size > limit) {
        self->problem = span_is(name, ":path") ? TARGET_TOO_LONG : HEAD_TOO_LARGE;
    } else if ((!is_pseudo && !is_token(name)) || has_control_character(value)) {
        self->problem = BAD_REQUEST;
    } else if (span_is(name, "cookie")) {
        buffer_add(&self->cookies, "; ", self->cookies.size > 0 && value.size > 0 ? 2 : 0);
        buffer_add(&self->cookies, value.data, value.size);
    } else {
        self->has_login |= is_connection_login(name, value);
        fields_add_spans(is_pseudo ? &self->pseudo : &self->regular, name, value);
    }
}

void http2_block_clear(http2_block *self)
{
    fields_clear(&self->pseudo);
    fields_clear(&self->regular);
    buffer_clear(&self->cookies);
    *self = (http2_block){0};
}

static problem take_fields(http2_block *from, fields *into)
{
    if (from->cookies.size > 0)
        fields_add_spans(&from->regular, span_of("cookie"), buffer_span(&from->cookies));
    bool has_failed = from->pseudo.records.has_failed || from->regular.records.has_failed ||
                      from->cookies.has_failed;
    fields_move(into, &from->regular);
    return has_failed ? OUT_OF_MEMORY : from->problem;
}

/* nghttp2 has seen to it that there is at most one, and that it is a number. */
static int64_t announced_length(const fields *all)
{
    const char *text = fields_get(all, FIELD_CONTENT_LENGTH);
    return text ? strtoll(text, NULL, 10) : UNKNOWN_LENGTH;
}

/* A Host that differs from :authority could take the request to another site than it names. */
static problem settle_authority(request *into, const char *authority)
{
    const char *host = fields_get(&into->fields, FIELD_HOST);
    if ((!host && !authority) || (into->fields.repeated & FIELD_HOST) ||
        (host && authority && strcasecmp(host, authority) != 0))
        return BAD_REQUEST;
    if (!host)
        fields_add(&into->fields, "Host", authority);
    if (into->fields.records.has_failed)
        return OUT_OF_MEMORY;
    return request_settle_host(into) ? NO_PROBLEM : BAD_REQUEST;
}

static inline bool is_pseudo_field(span name, const char *word)
{
    return name.size == strlen(word) && memcmp(name.data, word, strlen(word)) == 0;
}

problem http2_read_request(http2_block *from, bool has_ended, request *into)
{
    span method = {"", 0}, path = {"", 0};
    const char *authority = NULL;
    for (field one = {0}; fields_next(&from->pseudo, &one);) {
        span name = {one.name, one.name_size};
        if (is_pseudo_field(name, ":method"))
            method = (span){one.value, one.value_size};
        else if (is_pseudo_field(name, ":path"))
            path = (span){one.value, one.value_size};
        else if (is_pseudo_field(name, ":authority"))
            authority = one.value;
    }
    int error = request_set_line(into, method, path);
    problem found = take_fields(from, &into->fields);
    if (found)
        return found;
    if (strcmp(method.data, "CONNECT") == 0)
        return NO_TUNNELS;
    if (error || into->authority)
        return error == -ENOMEM ? OUT_OF_MEMORY : BAD_REQUEST;
    into->version = VERSION_2;
    into->length = has_ended ? 0 : announced_length(&into->fields);
    into->has_body = !has_ended || (into->fields.present & FIELD_CONTENT_LENGTH);
    into->accepts_trailers = into->fields.present & FIELD_TE;
    return settle_authority(into, authority);
}

problem http2_read_reply(http2_block *from, reply *into)
{
    const char *status = fields_find(&from->pseudo, ":status", 0);
    problem found = take_fields(from, &into->fields);
    long number = status ? strtol(status, NULL, 10) : 0;
    if (found || number < STATUS_CONTINUE || number >= STATUS_LIMIT ||
        number == STATUS_SWITCHING_PROTOCOLS)
        return found ? found : BAD_REQUEST;
    into->status = (int)number;
    into->version = VERSION_2;
    into->length = announced_length(&into->fields);
    return NO_PROBLEM;
}

static bool is_no_trailer(const field *one, const void *unused)
{
    (void)unused;
    return !may_be_trailer((span){one->name, one->name_size});
}

problem http2_read_trailers(http2_block *from, fields *into)
{
    problem found = take_fields(from, into);
    fields_remove_if(into, is_no_trailer, NULL);
    return found;
}

/* ---- Writing ---- */

static inline bool ends_with(span name, const char *word)
{
    span_take(&name, name.size > strlen(word) ? name.size - strlen(word) : 0);
    return span_is(name, word);
}

/* Many callers share one connection's compression, so the size of a head could tell one of them
 * another's credential (RFC 7541, section 7.1). nghttp2 protects Authorization by itself. */
static bool may_be_secret(span name)
{
    return ends_with(name, "key") || ends_with(name, "token") || ends_with(name, "cookie");
}

/* nghttp2 puts the name in lower case. The pointers are filled in when the text has stopped moving.
 */
static void add_pair(void *list, span name, span value)
{
    http2_list *self = list;
    nghttp2_nv pair = {.namelen = name.size,
                       .valuelen = value.size,
                       .flags = may_be_secret(name) ? NGHTTP2_NV_FLAG_NO_INDEX : 0};
    if (self->pairs.size == 0)
        buffer_reserve(&self->pairs, USUAL_FIELDS * sizeof pair);
    buffer_add(self->text, name.data, name.size);
    buffer_add(self->text, value.data, value.size);
    buffer_add(&self->pairs, &pair, sizeof pair);
}

static void add_text(http2_list *self, const char *name, const char *value)
{
    add_pair(self, span_of(name), span_of(value));
}

/* Makes the last value longer by what has been added to the text since it had `size` bytes. */
static void extend_last(http2_list *self, size_t size)
{
    if (!self->pairs.has_failed)
        ((nghttp2_nv *)(void *)(self->pairs.data + self->pairs.size))[-1].valuelen +=
            self->text->size - size;
}

static void add_number(http2_list *self, const char *name, uint64_t number)
{
    add_text(self, name, "");
    size_t size = self->text->size;
    buffer_add_number(self->text, number);
    extend_last(self, size);
}

/* Host comes first, so it can be the last of the pseudo-fields. */
static void add_request_field(void *list, span name, span value)
{
    add_pair(list, span_is(name, "Host") ? span_of(":authority") : name, value);
}

void http2_write_request(http2_list *out, const outgoing_head *head)
{
    const request *asked = head->from->request;
    add_text(out, ":method", asked->method);
    add_text(out, ":scheme", head->to->is_tls ? "https" : "http");
    add_text(out, ":path", *asked->target == '/' ? head->to->base_path : "");
    size_t size = out->text->size;
    buffer_add_text(out->text, asked->target);
    extend_last(out, size);
    field_writer writer = {add_request_field, out};
    out->text->has_failed |=
        !forward_request_fields(head->from, head->to, head->at, head->span_id, writer);
    if (asked->accepts_trailers || asked->is_grpc) /* some gRPC servers insist on it */
        add_text(out, "te", "trailers");
    int64_t length = asked->is_arriving ? asked->length : (int64_t)asked->body.size;
    if (request_needs_length(asked) && length != UNKNOWN_LENGTH && !asked->is_grpc)
        add_number(out, "content-length", (uint64_t)length);
}

/* HTTP/2 forbids Upgrade, which a 426 keeps. A peer also refuses a value that HTTP/1 let pass. */
static void add_reply_field(void *list, span name, span value)
{
    if (!span_is(name, "Upgrade") && !has_control_character(value))
        add_pair(list, name, value);
}

/* Some clients stop reading at the announced length, and would miss the trailers. */
void http2_write_reply(http2_list *out, const reply *head, bool has_trailers)
{
    add_number(out, ":status", (uint64_t)head->status);
    out->text->has_failed |= !forward_reply_fields(head, (field_writer){add_reply_field, out});
    if (head->length != UNKNOWN_LENGTH && !status_is_interim(head->status) &&
        head->status != STATUS_NO_CONTENT && !has_trailers && !has_grpc_type(&head->fields))
        add_number(out, "content-length", (uint64_t)head->length);
}

void http2_write_trailers(http2_list *out, const fields *all)
{
    for (field one = {0}; fields_next(all, &one);)
        add_reply_field(out, (span){one.name, one.name_size}, (span){one.value, one.value_size});
    out->text->has_failed |= all->records.has_failed;
}

const nghttp2_nv *http2_list_finish(http2_list *self, size_t *count)
{
    static const nghttp2_nv none;
    if (self->text->has_failed || self->pairs.has_failed)
        return NULL;
    nghttp2_nv *pairs = (nghttp2_nv *)(void *)self->pairs.data;
    uint8_t *at = (uint8_t *)self->text->data;
    *count = self->pairs.size / sizeof *pairs;
    for (size_t i = 0; i < *count; i++) {
        pairs[i].name = at;
        pairs[i].value = at + pairs[i].namelen;
        at = pairs[i].value + pairs[i].valuelen;
    }
    return pairs ? pairs : &none;
}

void http2_list_clear(http2_list *self)
{
    buffer_clear(&self->pairs);
}
