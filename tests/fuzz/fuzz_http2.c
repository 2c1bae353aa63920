/* Translates in both directions. The input is tried as a client's frames and as an upstream's, on a
 * real connection, as lists of fields that nghttp2 has not checked, and as HTTP/1.1's heads. */
#include "../support/strict_http.h"
#include "fuzz.h"
#include "proto/http1_parser.h"
#include "proto/http1_server.h"
#include "proto/http1_writer.h"
#include "proto/http2_client.h"
#include "proto/http2_head.h"

#include <unistd.h>

const char program_name[] = "fuzz_http2";
const int program_failure = 1;

enum { HEAD_LIMIT = 600, ROUNDS = 4 };

static const origin upstream = {.authority = "upstream", .base_path = "/base"};
static const forwarding_rules rules = {SWITCH_ON, SWITCH_ON};

static void require_one_http1_request(request *asked, span data)
{
    buffer written = {0};
    asked->body.size = data.size;
    forward_prepare_request(asked);
    forwarded_request from = {.request = asked, .client_host = "::1", .rules = &rules};
    http1_write_request_head(&(outgoing_head){&from, &upstream, .at = &upstream.fixed}, &written);
    buffer_add(&written, data.data, data.size);
    strict_message seen;
    require(!strict_read_request(written.data, written.size, &seen));
    require(seen.body_size == data.size);
    asked->body.size = 0;
    buffer_clear(&written);
}

static void require_one_http1_reply(reply *given)
{
    buffer written = {0};
    forward_prepare_reply(given);
    http1_write_reply_head(given, &written);
    http1_write_length(0, &written);
    buffer_add_text(&written, "\r\n");
    require(!strict_read_reply(written.data, written.size, &(strict_message){0}));
    buffer_clear(&written);
}

/* A body may go on as it arrives, so it must never pass the length that was announced. */
static void require_sound_part(const stream_part *part, int64_t size, int64_t length)
{
    require(length == UNKNOWN_LENGTH || (part->is_last ? size == length : size <= length));
    for (field one = {0}; part->trailers && fields_next(part->trailers, &one);)
        require(one.id == FIELD_OTHER && is_token((span){one.name, one.name_size}) &&
                !has_control_character((span){one.value, one.value_size}));
}

/* ---- A client's frames ---- */

typedef struct upload {
    client *from;
    request head;
    buffer data;
} upload;

static void free_upload(void *owner, const stream_failure *why)
{
    (void)why;
    upload *self = owner;
    request_clear(&self->head);
    buffer_clear(&self->data);
    free(self);
}

static void answer(void *owner, problem kind)
{
    reply made = reply_from_problem(kind, NULL);
    stream_send_whole(&((upload *)owner)->from->stream, &made);
    free_upload(owner, NULL);
}

static void on_part(void *owner, const stream_part *part)
{
    upload *self = owner;
    buffer_add(&self->data, part->data.data, part->data.size);
    require_sound_part(part, (int64_t)self->data.size, self->head.length);
    if (!part->is_last)
        return;
    require_one_http1_request(&self->head, buffer_span(&self->data));
    answer(self, UPSTREAM_FAILED);
}

static void on_writable(void *owner)
{
    (void)owner;
}

static void on_request(void *arg, client *from, request *head, problem found)
{
    (void)arg;
    static const stream_events events = {on_part, on_writable, answer, free_upload};
    upload *self = malloc(sizeof *self);
    require(self);
    *self = (upload){.from = from, .head = *head};
    *head = (request){0};
    stream_attach(&from->stream, &events, self);
    if (found)
        answer(self, found);
    else
        stream_pause(&from->stream, false);
}

static void settle(loop *on)
{
    for (int round = 0; round < ROUNDS; round++)
        uv_run(&on->uv, UV_RUN_NOWAIT);
}

static void send_to(loop *on, int socket, span data)
{
    send(socket, data.data, data.size, MSG_NOSIGNAL);
    settle(on);
}

/* `start` leaves the connection in a state that chance would seldom find. */
static void try_frames(span start, span input)
{
    static const char preface[] = NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0";
    static memory_total memory = {.limit = 1 << 20};
    static const client_limits limits = {.max_headers = HEAD_LIMIT,
                                         .max_connections = 3,
                                         .client_timeout = AGAIN_SECONDS(60),
                                         .idle_timeout = AGAIN_SECONDS(60)};
    static atomic_int slots;
    static server home = {.limits = &limits, .connections = &slots, .on_request = on_request};
    if (!home.loop)
        home.loop = loop_new(&memory);
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    send(ends[1], preface, sizeof preface - 1, MSG_NOSIGNAL);
    send(ends[1], start.data, start.size, MSG_NOSIGNAL);
    server_accept(&home, ends[0], &(address){.local.sun_family = AF_UNIX}, NULL);
    send_to(home.loop, ends[1], span_take(&input, input.size / 2));
    send_to(home.loop, ends[1], input);
    close(ends[1]);
    settle(home.loop);
    settle(home.loop);
    require(LIST_EMPTY(&home.clients) && slots == 0 && memory.used == 0);
}

#define BYTES(text) ((span){text, sizeof(text) - 1})
/* POST, http, the path / and the authority a, as HPACK has them. */
#define POST "\x83\x86\x84\x01\1a"

static void try_as_frames(span input)
{
    try_frames((span){0}, input);
    try_frames(BYTES("\0\0\6\1\4\0\0\0\1" POST), input);
    try_frames(BYTES("\0\0\x0a\1\4\0\0\0\1" POST "\x0f\x0d\0012"), input); /* with a length of 2 */
    buffer head = {0};
    size_t size = input.size + BYTES(POST).size;
    buffer_add(&head, (uint8_t[]){0, (uint8_t)(size >> CHAR_BIT), (uint8_t)size}, 3);
    span rest = BYTES("\1\5\0\0\0\1" POST);
    buffer_add(&head, rest.data, rest.size);
    try_frames(buffer_span(&head), input);
    buffer_clear(&head);
}

/* ---- An upstream's frames ---- */

typedef struct download {
    bool has_head, has_ended;
    int64_t size, length;
} download;

static struct {
    net_socket socket;
    http2_client *client;
    bool is_closed;
} back;

static void on_reply_part(void *owner, const stream_part *part)
{
    download *self = owner;
    require(!self->has_ended && self->has_head == !part->head);
    if (part->head) {
        self->has_head = !status_is_interim(part->head->status);
        self->length = status_allows_body(part->head->status) ? part->head->length : 0;
        require_one_http1_reply(part->head);
    }
    require(self->has_head || !part->is_last);
    self->size += (int64_t)part->data.size;
    self->has_ended = part->is_last;
    require_sound_part(part, self->size, self->length);
}

/* A refusal lets even a write be sent again. */
static void on_reply_failed(void *owner, const stream_failure *why)
{
    download *self = owner;
    require(!self->has_ended && why->kind && why->what && !(why->is_refused && self->has_head));
    self->has_ended = true;
}

static void on_back_event(net_socket *from, int events)
{
    (void)from;
    http2_client_handle(back.client, events);
}

static void on_back_closed(net_socket *closed)
{
    (void)closed;
    back.is_closed = true;
}

static void close_back(net_socket *ended)
{
    http2_client_free(back.client);
    socket_close(ended, on_back_closed);
}

static void begin_download(download *self, bool is_whole)
{
    static const stream_events events = {on_reply_part, on_writable, .closed = on_reply_failed};
    request asked = {.is_arriving = !is_whole, .length = is_whole ? 0 : UNKNOWN_LENGTH};
    require(request_set_line(&asked, span_of("POST"), span_of("/")) == 0);
    forwarded_request from = {.request = &asked, .client_host = ""};
    outgoing_head head = {&from, &upstream, .at = &upstream.fixed};
    http_stream *stream = http2_client_open(back.client, HEAD_LIMIT);
    require(stream);
    stream_attach(stream, &events, self);
    stream_send(stream, &(stream_part){.request = &head, .is_last = is_whole});
    request_clear(&asked);
}

/* Stream 1 has sent all of its request, and stream 3 has not. */
static void try_upstream(span start, span input)
{
    static memory_total memory = {.limit = 1 << 20};
    static loop *on;
    if (!on)
        on = loop_new(&memory);
    int ends[2];
    http2_habits habits = {0};
    download downloads[2] = {0};
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(socket_open(&back.socket, on, ends[0], SOCKET_ACCEPTED, NULL, on_back_event) == 0);
    socket_watch(&back.socket);
    back.is_closed = false;
    back.client =
        http2_client_new(&back.socket, &habits, HEAD_LIMIT, AGAIN_SECONDS(60), close_back);
    require(back.client);
    begin_download(&downloads[0], true);
    begin_download(&downloads[1], false);
    settle(on);
    send(ends[1], start.data, start.size, MSG_NOSIGNAL);
    send_to(on, ends[1], span_take(&input, input.size / 2));
    send_to(on, ends[1], input);
    close(ends[1]);
    settle(on);
    settle(on);
    require(downloads[0].has_ended && downloads[1].has_ended);
    require(back.is_closed && memory.used == 0 && memory.promised == 0);
}

#define SETTINGS "\0\0\0\4\0\0\0\0\0"
/* The status 200, as HPACK has it. */
#define OK "\x88"

static void try_as_upstreams_frames(span input)
{
    try_upstream((span){0}, input);
    try_upstream(BYTES(SETTINGS), input);
    try_upstream(BYTES(SETTINGS "\0\0\1\1\4\0\0\0\1" OK), input);
    try_upstream(BYTES(SETTINGS "\0\0\5\1\4\0\0\0\1" OK "\x0f\x0d\0012"),
                 input);                         /* a length of 2 */
    char head[] = SETTINGS "\0\0\0\1\5\0\0\0\3"; /* of a frame that has the input as its fields */
    head[BYTES(SETTINGS).size + 1] = (char)(input.size >> CHAR_BIT);
    head[BYTES(SETTINGS).size + 2] = (char)input.size;
    try_upstream(BYTES(head), input);
}

/* ---- Lists of fields ---- */

static span take_until(span *input, char mark)
{
    const char *end = input->size ? memchr(input->data, mark, input->size) : NULL;
    span front = span_take(input, end ? (size_t)(end - input->data) : input->size);
    span_take(input, end != NULL);
    return front;
}

/* Names and values take turns, each ending in a bar. They may replace the usual pseudo-fields. */
static void fill_block(http2_block *block, span usual, span input)
{
    for (span *from = &usual; from->size > 0 || (from = &input)->size > 0;) {
        span name = take_until(from, '|');
        http2_block_add(block, name, take_until(from, '|'), HEAD_LIMIT);
    }
}

static void try_as_fields(span input)
{
    http2_block block = {0};
    request asked = {0};
    fill_block(&block, span_of(":method|GET|:path|/|:authority|a|"), input);
    if (!http2_read_request(&block, true, &asked))
        require_one_http1_request(&asked, (span){0});
    request_clear(&asked);
    http2_block_clear(&block);

    reply given = {0};
    fill_block(&block, span_of(":status|200|"), input);
    if (!http2_read_reply(&block, &given))
        require_one_http1_reply(&given);
    reply_clear(&given);
    http2_block_clear(&block);
}

/* ---- HTTP/1.1's heads ---- */

/* The rules are those of RFC 9113, sections 8.2 and 8.3. It clears the list. */
static void require_valid_list(http2_list *list, size_t pseudo_fields)
{
    static const char forbidden[] =
        "connection,proxy-connection,keep-alive,transfer-encoding,upgrade";
    size_t count, lengths = 0;
    const nghttp2_nv *pairs = http2_list_finish(list, &count);
    require(pairs && count >= pseudo_fields);
    for (size_t i = 0; i < count; i++) {
        span name = {(const char *)pairs[i].name, pairs[i].namelen};
        require(i < pseudo_fields ? *name.data == ':' : is_token(name));
        require(nghttp2_check_header_value_rfc9113(pairs[i].value, pairs[i].valuelen));
        require(!list_has_word(forbidden, name));
        require(!list_has_word("te", name) || pairs[i].valuelen == strlen("trailers"));
        lengths += list_has_word("content-length", name);
    }
    require(lengths <= 1);
    buffer_clear(list->text);
    http2_list_clear(list);
}

static bool read_head(parser *with, const char *start, span input)
{
    span pieces[] = {span_of(start), input, span_of("\r\n\r\n")};
    parse_result result = PARSE_MORE;
    for (size_t i = 0; i < COUNT_OF(pieces) && result == PARSE_MORE; i++)
        result = parser_read_head(with, &pieces[i]);
    parser_clear(with);
    return result == PARSE_DONE;
}

static void try_as_heads(const char *request_start, const char *reply_start, span input)
{
    parser with;
    buffer text = {0};
    http2_list list = {.text = &text};
    request asked = {0};
    parser_begin_request(&with, &asked, HEAD_LIMIT);
    if (read_head(&with, request_start, input) && !asked.is_upgrade) {
        forward_prepare_request(&asked);
        forwarded_request from = {.request = &asked, .client_host = "::1", .rules = &rules};
        http2_write_request(&list, &(outgoing_head){&from, &upstream, .at = &upstream.fixed});
        require_valid_list(&list, 4);
    }
    request_clear(&asked);

    reply given = {0};
    parser_begin_reply(&with, &given, HEAD_LIMIT, false);
    if (read_head(&with, reply_start, input)) {
        forward_prepare_reply(&given);
        http2_write_reply(&list, &given, false);
        require_valid_list(&list, 1);
    }
    reply_clear(&given);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    span input = {(const char *)data, size};
    try_as_frames(input);
    try_as_upstreams_frames(input);
    try_as_fields(input);
    try_as_heads("", "", input);
    try_as_heads("POST / HTTP/1.1\r\nHost: a\r\n", "HTTP/1.1 200 OK\r\n", input);
    return 0;
}
