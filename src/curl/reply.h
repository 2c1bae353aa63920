/* One response, as it is collected. */
#ifndef AGAIN_CURL_REPLY_H
#define AGAIN_CURL_REPLY_H

#include <again/curl.h>
#include <again/http.h>

/* Zeroed, it is empty. */
typedef struct again_reply {
    int status;
    struct curl_slist *headers;
    struct curl_slist **last_header; /* the link that points to the last header */
    uint64_t length; /* of the body as the caller will get it, or 0 if that is unknown */
    char *body;
    size_t body_size, body_room;
} again_reply;

static inline bool is_success_status(int status)
{
    return status / 100 == 2;
}

/* Both return false when out of memory. */
bool again_reply_add_header(again_reply *reply, const char *line, size_t size);
bool again_reply_add_body(again_reply *reply, const char *data, size_t size, size_t limit);

/* Frees what *to held, and leaves *from empty. */
void again_reply_move(again_reply *to, again_reply *from);
void again_reply_drop_body(again_reply *reply);
void again_reply_clear(again_reply *reply);
/* The response shares the reply's memory. */
again_curl_response again_reply_view(const again_reply *reply);

/* The first value for `name` in a list of "Name: value" lines, or NULL. */
again_http_lookup again_look_up_header; /* in a curl_slist */
const char *again_header_in(const struct curl_slist *headers, const char *name);
const char *again_nth_header_in(const struct curl_slist *headers, const char *name, size_t index);
/* Reads digits and moves *text past them. */
bool again_take_count(const char **text, uint64_t *out);
/* Sets `length`. False if lengths conflict or overflow, where libcurl would just pick one. */
bool again_reply_read_length(again_reply *reply);
bool again_reply_is_encoded(const again_reply *reply);

/* The reply in the terms of <again/http.h>, which has the rules. */
again_http_result again_reply_as_result(const again_reply *reply);

#endif
