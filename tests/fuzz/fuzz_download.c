/* The input is the responses to a download into a sink, each ended by a NUL. A response is a byte
 * that picks its status, lines of headers, an empty line and a body. */
#include "../../src/curl/download.h"
#include "fuzz.h"

#include <string.h>

static bool count_bytes(const void *data, size_t size, void *count)
{
    (void)data;
    *(uint64_t *)count += size;
    return true;
}

static again_reason respond(again_download *download, const char *at, const char *end)
{
    static const int statuses[] = {STATUS_OK, STATUS_PARTIAL, STATUS_BAD_RANGE};
    static const char url[] = "http://127.0.0.1/file";
    again_reply reply = {.status = statuses[(unsigned char)*at++ % 3]};
    for (const char *next; (next = memchr(at, '\n', (size_t)(end - at))) && next > at;
         at = next + 1)
        require(again_reply_add_header(&reply, at, (size_t)(next - at)));
    again_reason ruling = again_reply_read_length(&reply) ? 0 : DOWNLOAD_TRY_AGAIN;
    if (!ruling && reply.status == STATUS_BAD_RANGE) {
        ruling = download->range[0] ? again_download_end_unsatisfied(download, &reply, url) : 0;
    } else if (!ruling) {
        ruling = again_download_begin(download, &reply, url);
        if (!ruling)
            ruling = again_download_take(download, at, (size_t)(end - at));
        if (!ruling)
            ruling = again_download_end(download);
    }
    again_reply_clear(&reply);
    return ruling;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t sunk = 0;
    again_curl_request request = {.method = "GET", .sink = count_bytes, .user = &sunk};
    again_download download = {0};
    require(again_download_open(&download, &request) == 0);
    const char *at = (const char *)data, *end;
    for (; size > 0 && (end = memchr(at, '\0', size)) && end > at; at = end + 1) {
        size -= (size_t)(end + 1 - at);
        again_download_ask(&download);
        require(!strpbrk(download.if_range, "\r\n"));
        again_reason ruling = respond(&download, at, end);
        require(sunk == download.held.size && download.position <= sunk);
        if (ruling > 0)
            break;
    }
    again_download_close(&download);
    return 0;
}
