/* Which version of a resource a response has, and which of its bytes. */
#ifndef AGAIN_CURL_VERSION_H
#define AGAIN_CURL_VERSION_H

#include "reply.h"

enum { STATUS_OK = 200, STATUS_TRANSFORMED = 203, STATUS_PARTIAL = 206, STATUS_BAD_RANGE = 416 };
enum { VALIDATOR_SIZE = 1024 };

/* It is stored as it is, so it has no pointers. A number is 0 if the response does not give it. */
typedef struct again_version_marks {
    uint64_t total;
    uint64_t tag, coding, url; /* digests of the ETag, the content coding and the URL */
    int64_t modified;
    bool is_tag_strong, is_date_strong;
    char if_range[VALIDATOR_SIZE]; /* the value for that header, or empty */
} again_version_marks;

typedef enum again_likeness { VERSION_SAME, VERSION_UNPROVEN, VERSION_OTHER } again_likeness;

/* Bytes from `first` up to, and not including, `end`. `total` is 0 if it is not given. */
typedef struct again_byte_range {
    uint64_t first, end, total;
} again_byte_range;

static inline bool is_whole_body_status(int status)
{
    return status == STATUS_OK || status == STATUS_TRANSFORMED;
}

/* `url` is where the response came from, after any redirects. */
void again_version_read(const again_reply *reply, const char *url, again_version_marks *out);
again_likeness again_version_compare(const again_version_marks *held,
                                     const again_version_marks *offered);
/* False unless the reply's Content-Range names bytes, as many as its length. */
bool again_range_read(const again_reply *reply, again_byte_range *out);
/* Whether a 2xx response has other bytes than the caller's own Range asked for. */
bool again_range_is_missed(const again_curl_request *request, const again_reply *reply);
/* Tells one URL from another. The password is left out, as a weak one could be guessed from it. */
uint64_t again_url_digest(const char *url);

#endif
