#include "http/location.h"
#include "http_stream.h"

const char program_name[] = "fuzz_upstream_stream";
const int program_failure = 1;

static void begin_for_get(reading *self)
{
    parser_begin_reply(&self->parser, &self->reply, HEAD_LIMIT, false);
}

static void begin_for_head(reading *self)
{
    parser_begin_reply(&self->parser, &self->reply, HEAD_LIMIT, true);
}

static void write_head(reading *self)
{
    reply *answer = &self->reply;
    if (!self->parser.has_body)
        require(self->body.size == 0);
    else if (answer->length != UNKNOWN_LENGTH)
        require(answer->length == (int64_t)self->body.size);
    forward_prepare_reply(answer);
    static const origin upstream = {.authority = "a", .base_path = "/b"};
    location_make_portable(&answer->fields, &(forwarded_request){.request = &(request){0}},
                           &(origin_list){{&upstream}, 1});
    /* The real date could change between two readings. */
    fields_set(&answer->fields, "Date", "Fri, 01 Jan 2027 09:05:00 GMT");
    http1_write_reply_head(answer, &self->written);
    http1_write_length(self->body.size, &self->written);
    buffer_add_text(&self->written, "\r\n");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const message_kind for_get = {begin_for_get, write_head, strict_read_reply};
    static const message_kind for_head = {begin_for_head, write_head, strict_read_reply};
    static const char *const starts[] = {
        "", "HTTP/1.1 200 OK\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", NULL};
    check_behind(size % 4 ? &for_get : &for_head, starts, (span){(const char *)data, size});
    return 0;
}
