#include "proto/http1_writer.h"

#include <errno.h>

static void add_field(void *to, span name, span value)
{
    buffer *out = to;
    size_t size = name.size + strlen(": ") + value.size + strlen("\r\n");
    if (!buffer_reserve(out, size))
        return;
    char *at = mempcpy(out->data + out->size, name.data, name.size);
    *at++ = ':';
    *at++ = ' ';
    at = mempcpy(at, value.data, value.size);
    *at++ = '\r';
    *at = '\n';
    out->size += size;
}

void http1_write_length(uint64_t length, buffer *out)
{
    buffer_add_text(out, "Content-Length: ");
    buffer_add_number(out, length);
    buffer_add_text(out, "\r\n");
}

bool http1_needs_chunks(const request *asked)
{
    return asked->is_arriving ? asked->length == UNKNOWN_LENGTH : asked->trailers.records.size > 0;
}

void http1_write_request_head(const outgoing_head *head, buffer *out)
{
    const request *asked = head->from->request;
    buffer_add_text(out, asked->method);
    buffer_add_text(out, " ");
    buffer_add_text(out, *asked->target == '/' ? head->to->base_path : "");
    buffer_add_text(out, asked->target);
    buffer_add_text(out, " HTTP/1.1\r\n");
    if (!forward_request_fields(head->from, head->to, head->at, head->span_id,
                                (field_writer){add_field, out}))
        out->has_failed = true;
    if (asked->is_upgrade)
        buffer_add_text(out, "Connection: Upgrade\r\n");
    else if (asked->accepts_trailers)
        buffer_add_text(out, "Connection: TE\r\nTE: trailers\r\n");
    if (http1_needs_chunks(asked))
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (request_needs_length(asked))
        http1_write_length(asked->is_arriving ? (uint64_t)asked->length : asked->body.size, out);
    buffer_add_text(out, "\r\n");
}

void http1_write_reply_head(const reply *answer, buffer *out)
{
    buffer_add_text(out, "HTTP/1.1 ");
    buffer_add_number(out, (uint64_t)answer->status);
    buffer_add_text(out, " ");
    buffer_add_text(out, status_phrase(answer->status));
    buffer_add_text(out, "\r\n");
    if (!forward_reply_fields(answer, (field_writer){add_field, out}))
        out->has_failed = true;
    if (answer->fields.present & FIELD_UPGRADE)
        buffer_add_text(out, "Connection: Upgrade\r\n");
}

void http1_send(net_socket *to, buffer *before, const stream_part *part, bool is_chunked)
{
    buffer after = {0};
    span ending = {"\r\n", is_chunked && part->data.size > 0 ? 2 : 0};
    if (ending.size > 0)
        buffer_printf(before, "%zx\r\n", part->data.size);
    if (is_chunked && part->is_last) {
        buffer_add_text(&after, "0\r\n");
        for (field one = {0}; part->trailers && fields_next(part->trailers, &one);)
            add_field(&after, (span){one.name, one.name_size}, (span){one.value, one.value_size});
        buffer_add_text(&after, "\r\n");
    }
    span pieces[] = {buffer_span(before), part->data, ending, buffer_span(&after)};
    if (before->has_failed || after.has_failed)
        socket_fail(to, -ENOMEM);
    else if (before->size + part->data.size + after.size > 0)
        socket_write(to, pieces, is_chunked ? COUNT_OF(pieces) : 2);
    if (is_chunked)
        buffer_clear(&after);
}
