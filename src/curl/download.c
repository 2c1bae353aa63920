/* Continuing a cut download, by the rules of RFC 9110, sections 13.1.5 and 14. */
#include "download.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STATUS_OK = 200, STATUS_PARTIAL = 206, STATUS_BAD_RANGE = 416 };

/* The ETag with which the download can be resumed, or NULL. A weak tag does not promise the same
 * bytes. With a content coding, a range counts encoded bytes, and the sink may have decoded ones.
 */
static const char *strong_tag_of(const again_reply *head)
{
    const char *tag = again_header_in(head->headers, "ETag");
    bool is_strong = tag && tag[0] == '"' && !strchr(tag, '\r');
    return is_strong && head->status == STATUS_OK && !again_reply_is_encoded(head) ? tag : NULL;
}

void again_download_clear(again_download *download)
{
    again_reply_clear(&download->head);
    free(download->if_range);
}

again_reason again_download_resume(again_download *download, const again_curl_request *request)
{
    const char *tag = strong_tag_of(&download->head);
    if (!tag || strcmp(request->method, "GET") != 0 || request->no_resume ||
        again_header_in(request->headers, "Range") || again_header_in(request->headers, "If-Range"))
        return AGAIN_STOP_CHANGED;
    if (!download->if_range && asprintf(&download->if_range, "If-Range: %s", tag) < 0) {
        download->if_range = NULL;
        return AGAIN_STOP_LOCAL;
    }
    snprintf(download->range, sizeof download->range, "Range: bytes=%" PRIu64 "-",
             download->delivered);
    return 0;
}

static bool take_text(const char **text, const char *literal)
{
    if (!*text || !curl_strnequal(*text, literal, strlen(literal)))
        return false;
    *text += strlen(literal);
    return true;
}

/* RFC 9110 requires the tag in a 206, and without it nothing shows that If-Range was heeded. */
static bool has_same_tag(const again_download *download, const again_reply *reply)
{
    const char *tag = again_header_in(reply->headers, "ETag");
    return tag ? strcmp(tag, strong_tag_of(&download->head)) == 0 : reply->status != STATUS_PARTIAL;
}

bool again_download_continues(again_download *download, const again_reply *reply,
                              uint64_t *range_end)
{
    const char *range = again_header_in(reply->headers, "Content-Range");
    uint64_t first, last, total = download->total;
    if (reply->status != STATUS_PARTIAL || again_reply_is_encoded(reply) ||
        !has_same_tag(download, reply) || !take_text(&range, "bytes ") ||
        !again_take_count(&range, &first) || !take_text(&range, "-") ||
        !again_take_count(&range, &last) || !take_text(&range, "/") ||
        !(take_text(&range, "*") || again_take_count(&range, &total)) || *range)
        return false;

    /* Without a total, nothing would show that the range reaches the end. */
    uint64_t length = reply->length;
    if (first != download->delivered || last < first || last >= total ||
        (download->total && total != download->total) || (length && length != last - first + 1))
        return false;
    download->total = total;
    *range_end = last + 1;
    return true;
}

/* A chunked body can be cut between its last byte and its end mark. */
bool again_download_has_nothing_left(const again_download *download, const again_reply *reply)
{
    const char *range = again_header_in(reply->headers, "Content-Range");
    uint64_t total;
    return reply->status == STATUS_BAD_RANGE && has_same_tag(download, reply) &&
           take_text(&range, "bytes */") && again_take_count(&range, &total) &&
           total == download->delivered && download->total == 0;
}

/* A server may ignore Range and send the whole body, which is right only for "bytes=0-". For a
 * suffix or a list of ranges, only the status is checked. */
bool again_download_misses_range(const again_curl_request *request, const again_reply *reply)
{
    const char *asked = again_header_in(request->headers, "Range");
    if (strcmp(request->method, "GET") != 0 || !take_text(&asked, "bytes="))
        return false;
    uint64_t from = 0, to = UINT64_MAX;
    bool is_one_span = again_take_count(&asked, &from) && take_text(&asked, "-");
    (void)again_take_count(&asked, &to);
    if (!is_one_span || strchr(asked, ','))
        return reply->status != STATUS_PARTIAL;
    if (reply->status != STATUS_PARTIAL) {
        bool ends_in_range = to == UINT64_MAX || (reply->length && reply->length - 1 <= to);
        return from > 0 || !ends_in_range;
    }
    const char *range = again_header_in(reply->headers, "Content-Range");
    uint64_t first, last, total;
    if (!take_text(&range, "bytes ") || !again_take_count(&range, &first) ||
        !take_text(&range, "-") || !again_take_count(&range, &last) || !take_text(&range, "/"))
        return true;
    bool reaches_end = !again_take_count(&range, &total) || last + 1 == total;
    return first != from || last > to || (last < to && !reaches_end);
}
