/* Validators and ranges, by the rules of RFC 9110, sections 8.8, 13.1.5 and 14. */
#include "version.h"

#include "digest.h"

#include <string.h>
#include <time.h>

/* A file can change twice within the second that its date names. So the date only tells versions
 * apart in a response that was made later, by enough to allow for two clocks. */
enum { SECONDS_UNTIL_A_DATE_IS_STRONG = 60 };

static bool take_text(const char **text, const char *literal)
{
    if (!*text || !curl_strnequal(*text, literal, strlen(literal)))
        return false;
    *text += strlen(literal);
    return true;
}

bool again_range_read(const again_reply *reply, again_byte_range *out)
{
    const char *text = again_header_in(reply->headers, "Content-Range");
    uint64_t first, last, total = 0;
    if (!take_text(&text, "bytes ") || !again_take_count(&text, &first) || !take_text(&text, "-") ||
        !again_take_count(&text, &last) || !take_text(&text, "/") ||
        !(take_text(&text, "*") || (again_take_count(&text, &total) && last < total)) || *text)
        return false;
    *out = (again_byte_range){first, last + 1, total};
    return first <= last && (!reply->length || reply->length == last + 1 - first);
}

/* A server may ignore Range and send the whole body, which is right only for "bytes=0-". For a
 * suffix or a list of ranges, only the status is checked. */
bool again_range_is_missed(const again_curl_request *request, const again_reply *reply)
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
    again_byte_range got;
    if (!again_range_read(reply, &got))
        return true;
    bool reaches_end = !got.total || got.end == got.total;
    return got.first != from || got.end - 1 > to || (got.end - 1 < to && !reaches_end);
}

uint64_t again_url_digest(const char *url)
{
    CURLU *parts = curl_url();
    char *text = NULL;
    if (parts && url && curl_url_set(parts, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK &&
        curl_url_set(parts, CURLUPART_PASSWORD, NULL, 0) == CURLUE_OK)
        (void)curl_url_get(parts, CURLUPART_URL, &text, 0);
    uint64_t digest = again_digest_of(text);
    curl_free(text);
    curl_url_cleanup(parts);
    return digest;
}

static uint64_t total_of(const again_reply *reply)
{
    const char *text = again_header_in(reply->headers, "Content-Range");
    again_byte_range range;
    uint64_t total;
    if (reply->status == STATUS_PARTIAL)
        return again_range_read(reply, &range) ? range.total : 0;
    if (reply->status == STATUS_BAD_RANGE)
        return take_text(&text, "bytes */") && again_take_count(&text, &total) ? total : 0;
    return reply->length;
}

/* Seconds since 1970, or -1. */
static int64_t date_in(const again_reply *reply, const char *name)
{
    const char *text = again_header_in(reply->headers, name);
    return text ? curl_getdate(text, NULL) : -1;
}

static void read_date(const again_reply *reply, again_version_marks *out)
{
    int64_t modified = date_in(reply, "Last-Modified"), sent = date_in(reply, "Date");
    if (sent < 0)
        sent = time(NULL);
    /* Some servers give the present as the date of everything. Some builds give every version of
     * a file the first seconds of 1970. */
    if (modified <= 1 || modified >= sent)
        return;
    out->modified = modified;
    /* A weak tag warns that the bytes may differ, whatever the date. */
    out->is_date_strong = !out->tag && sent - modified >= SECONDS_UNTIL_A_DATE_IS_STRONG;
}

void again_version_read(const again_reply *reply, const char *url, again_version_marks *out)
{
    const char *tag = again_header_in(reply->headers, "ETag");
    memset(out, 0, sizeof *out);
    out->total = total_of(reply);
    out->tag = again_digest_of(tag);
    out->is_tag_strong = tag && tag[0] == '"';
    out->url = again_url_digest(url);
    if (again_reply_is_encoded(reply))
        out->coding = again_digest_of(again_header_in(reply->headers, "Content-Encoding"));
    read_date(reply, out);

    const char *validator = out->is_tag_strong ? tag : NULL;
    if (out->is_date_strong)
        validator = again_header_in(reply->headers, "Last-Modified");
    if (validator && strlen(validator) < sizeof out->if_range && !strchr(validator, '\r'))
        memcpy(out->if_range, validator, strlen(validator));
}

static bool conflict(uint64_t one, uint64_t other)
{
    return one && other && one != other;
}

again_likeness again_version_compare(const again_version_marks *held,
                                     const again_version_marks *offered)
{
    bool has_same_tag = held->is_tag_strong && held->tag == offered->tag;
    bool has_same_date = held->is_date_strong && held->modified == offered->modified;
    if (conflict(held->total, offered->total) || conflict(held->tag, offered->tag) ||
        held->coding != offered->coding ||
        (!has_same_tag && conflict((uint64_t)held->modified, (uint64_t)offered->modified)))
        return VERSION_OTHER;
    /* A validator only speaks for one resource, and a redirect may now lead to another. Even a
     * new query may name another file, which can have the same size and date. */
    return (has_same_tag || has_same_date) && held->url == offered->url ? VERSION_SAME
                                                                        : VERSION_UNPROVEN;
}
