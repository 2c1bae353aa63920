/* The caller's easy handle, while a call has the use of it. */
#ifndef AGAIN_CURL_HANDLE_H
#define AGAIN_CURL_HANDLE_H

#include "download.h"
#include "request.h"

typedef enum again_wire_phase {
    WIRE_UNSENT,
    WIRE_SENT, /* and no final status line has come */
    WIRE_IN_HEADERS,
    WIRE_IN_BODY
} again_wire_phase;

/* What the current attempt has seen. */
typedef struct again_wire {
    again_wire_phase phase;
    again_reply reply;
    size_t header_bytes;
    uint64_t body_offset; /* how much of the request's body has been read */
    bool streams;         /* the response's body goes to the sink or the file */
    long connections;     /* made so far */
    bool may_resend;      /* libcurl may send the request once more by itself */
    CURLcode fault;       /* an error that we found and libcurl did not */
    again_reason stop;    /* why a callback ended the attempt, or 0 */
    uint64_t bytes_moved; /* either way, as last seen */
    again_ns moved_at;    /* when that count last changed, or 0 */
} again_wire;

typedef struct again_handle {
    CURL *easy;
    again_call *call;
    again_request *request;
    again_download *download;
    const again_cancel *cancel;
    bool has_rate;
    bool is_in_multi;
    bool limits_silence; /* as the policy has no timeout */
    again_wire wire;
} again_handle;

/* Forgets the last attempt, and sets the options for the next. */
CURLcode again_handle_prepare(again_handle *handle, again_ns now);
/* Frees what the last attempt left, and gives the options their defaults. */
void again_handle_restore(again_handle *handle);
/* Where the latest request went, after any redirects, or NULL. */
const char *again_handle_url(const again_handle *handle);
/* Notes in the wire what a function of the download returned. True if that was 0. */
bool again_handle_obey_download(again_handle *handle, again_reason ruling);
/* Judges a reply by the rules of HTTP, and tells the call's rate guard what it says of a quota. */
again_outcome again_handle_take_reply(const again_handle *handle, const again_reply *reply,
                                      again_ns now);

#endif
