#include "http_stream.h"

const char program_name[] = "fuzz_client_stream";
const int program_failure = 1;

static void begin(reading *self)
{
    parser_begin_request(&self->parser, &self->request, HEAD_LIMIT);
}

static void write_head(reading *self)
{
    static const origin upstream = {.authority = "upstream", .base_path = "/base"};
    request *asked = &self->request;
    require(asked->length == UNKNOWN_LENGTH || asked->length == (int64_t)self->body.size);
    asked->body.size = self->body.size;
    forward_prepare_request(asked);
    fields_clear(&asked->trailers); /* the strict reader takes no chunks */
    static const forwarding_rules rules = {SWITCH_ON, SWITCH_ON};
    forwarded_request from = {.request = asked, .client_host = "::1", .rules = &rules};
    http1_write_request_head(&(outgoing_head){&from, &upstream, .at = &upstream.fixed},
                             &self->written);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const message_kind kind = {begin, write_head, strict_read_request};
    static const char *const starts[] = {
        "", "POST / HTTP/1.1\r\nHost: a\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", NULL};
    check_behind(&kind, starts, (span){(const char *)data, size});
    return 0;
}
