/* The body that a sink or a file is getting, perhaps over several attempts. */
#ifndef AGAIN_CURL_DOWNLOAD_H
#define AGAIN_CURL_DOWNLOAD_H

#include "partial_file.h"
#include "version.h"

/* What is known of the bytes that are held. A file stores it for the next run. */
typedef struct again_download_notes {
    again_version_marks version;
    uint64_t seam;       /* where bytes were first joined on without proof, or 0 */
    again_digest replay; /* of the held bytes that have come a second time */
    bool omits_if_range;
} again_download_notes;

typedef struct again_download {
    const again_curl_request *request;
    again_partial_file *file; /* or NULL */
    again_digest held;        /* the bytes that the sink or the file has */
    again_download_notes notes;
    bool can_resume;
    bool has_begun;    /* so the call cannot turn to another response */
    again_reply head;  /* of the response that began it, once its attempt is over */
    uint64_t furthest; /* that an attempt has come */
    int changes;       /* of version, each of which emptied the file */
    int refusals;      /* of other versions, in a row */
    int bad_ranges;    /* in a row */

    /* The header lines for the attempt, each empty if it is not sent. */
    char range[64], if_range[sizeof "If-Range: " + VALIDATOR_SIZE];
    uint64_t position;  /* of the response's next byte */
    uint64_t range_end; /* where the response says that it ends, or 0 */
    again_version_marks offered;
    bool may_adopt; /* it began at the first byte, so its version can become that of the body */

    char error[AGAIN_CURL_ERROR_SIZE]; /* why the call has to stop, or empty */
} again_download;

/* A result of the functions below, beside 0 and the reasons to stop the call: the response is of
 * no use, but another attempt may be. */
#define DOWNLOAD_TRY_AGAIN AGAIN_RUNNING

/* Sets up a zeroed download, and opens its file if it has one. */
again_reason again_download_open(again_download *download, const again_curl_request *request);
void again_download_close(again_download *download);

/* Before each attempt: sets `range` and `if_range`. */
void again_download_ask(again_download *download);
/* Takes the head of a 2xx response from `url`, or of any that was committed to, and then its body.
 */
again_reason again_download_begin(again_download *download, const again_reply *reply,
                                  const char *url);
again_reason again_download_take(again_download *download, const char *data, size_t size);
/* After such a body has ended without an error. 0 means that the download is whole. */
again_reason again_download_end(again_download *download);
/* Likewise after a 416 to the `range` that it asked for. */
again_reason again_download_end_unsatisfied(again_download *download, const again_reply *reply,
                                            const char *url);
/* After a failed attempt: whether it came further than any before it. */
bool again_download_note_progress(again_download *download);
/* For a file: gives it its name once it is whole, or empties it. */
again_reason again_download_publish(again_download *download);
again_reason again_download_discard(again_download *download);

#endif
