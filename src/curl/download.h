/* The body that the sink is getting, perhaps over several attempts. */
#ifndef AGAIN_CURL_DOWNLOAD_H
#define AGAIN_CURL_DOWNLOAD_H

#include "reply.h"

typedef struct again_download {
    again_reply head; /* of the response that began it, once its attempt is over */
    bool has_begun;   /* so the call cannot turn to another response */
    uint64_t delivered;
    uint64_t total; /* or 0 */
    char range[48]; /* this and if_range are the header lines that ask for the rest */
    char *if_range;
} again_download;

void again_download_clear(again_download *download);
/* Sets up the headers that ask for the rest. Returns 0, or why the call has to stop. */
again_reason again_download_resume(again_download *download, const again_curl_request *request);
/* Whether a 2xx response carries on exactly where the sink left off. If so, *range_end is where it
 * says that it ends. */
bool again_download_continues(again_download *download, const again_reply *reply,
                              uint64_t *range_end);
/* Whether the response says that there is no rest, as the sink already has it all. */
bool again_download_has_nothing_left(const again_download *download, const again_reply *reply);
/* Whether a 2xx response has other bytes than the caller's own Range asked for. */
bool again_download_misses_range(const again_curl_request *request, const again_reply *reply);

#endif
