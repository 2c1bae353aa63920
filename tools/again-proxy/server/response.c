#include "server/response.h"

#include "http/forward.h"
#include "http/status.h"

#include <assert.h>
#include <errno.h>

static reply_framing choose_framing(const client *to, const reply *head)
{
    if (head->status == STATUS_SWITCHING_PROTOCOLS)
        return FRAMING_LENGTH; /* the bytes go out as they are */
    if (to->is_for_head || !status_allows_body(head->status))
        return FRAMING_NO_BODY;
    if (head->length != UNKNOWN_LENGTH)
        return FRAMING_LENGTH;
    return to->is_http_1_0 ? FRAMING_CLOSE : FRAMING_CHUNKS;
}

static void write_connection_fields(client *to, const reply *head, buffer *out)
{
    if (head->length != UNKNOWN_LENGTH && head->status != STATUS_NO_CONTENT)
        forward_write_length((uint64_t)head->length, out);
    if (to->framing == FRAMING_CHUNKS)
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    to->keeps_alive &=
        to->parser.is_complete && to->framing != FRAMING_CLOSE && to->server->stage == SERVING;
    if (!to->keeps_alive)
        buffer_add_text(out, "Connection: close\r\n");
    else if (to->is_http_1_0)
        buffer_add_text(out, "Connection: Keep-Alive\r\n");
}

static void write_head(client *to, const reply *head, buffer *out)
{
    to->framing = choose_framing(to, head);
    forward_write_reply_head(head, out);
    if (head->status == STATUS_SWITCHING_PROTOCOLS) {
        buffer_add_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
        client_begin_tunnel(to);
    } else {
        write_connection_fields(to, head, out);
    }
    buffer_add_text(out, "\r\n");
    /* This client takes the end of the connection for the end of the body. If the proxy dies in the
     * middle, a reset shows it that the body is incomplete. */
    if (to->framing == FRAMING_CLOSE)
        socket_reset_on_close(&to->stream, true);
}

static span chunk_ending(span data, bool is_last)
{
    static const char both[] = "\r\n0\r\n\r\n";
    span ending = {both, is_last ? strlen(both) : strlen("\r\n")};
    span_take(&ending, data.size > 0 ? 0 : strlen("\r\n"));
    return ending;
}

void response_send(client *to, const reply *head, span data, bool is_last)
{
    assert(to->state >= CLIENT_HOLDING_BODY && to->state <= CLIENT_TUNNELLING);
    buffer *before = loop_head_buffer(to->stream.loop);
    if (head)
        write_head(to, head, before);
    if (to->framing == FRAMING_NO_BODY)
        data.size = 0;
    bool is_chunked = to->framing == FRAMING_CHUNKS;
    if (is_chunked && data.size > 0)
        buffer_printf(before, "%zx\r\n", data.size);
    if (before->has_failed)
        socket_fail(&to->stream, -ENOMEM);
    span parts[] = {buffer_span(before), data,
                    is_chunked ? chunk_ending(data, is_last) : (span){0}};
    if (parts[0].size + parts[1].size + parts[2].size > 0)
        socket_write(&to->stream, parts, COUNT_OF(parts));
    client_note_output(to);
    if (is_last)
        client_end_request(to);
}

void response_send_whole(client *to, reply *answer)
{
    response_send(to, answer, buffer_span(&answer->body.memory), true);
    reply_clear(answer);
}

void response_abort(client *to)
{
    if (to->is_http_1_0) /* it may not check a length */
        socket_reset_on_close(&to->stream, true);
    to->is_aborted = true;
    client_end_request(to);
}
