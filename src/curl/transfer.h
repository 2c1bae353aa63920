/* The state of one request across its attempts, and the parts that work on it. */
#ifndef AGAIN_CURL_TRANSFER_H
#define AGAIN_CURL_TRANSFER_H

#include "reply.h"

#include <again/http.h>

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
    bool streams;         /* the response's body goes to the sink */
    uint64_t range_end;   /* if it continues an earlier one: where it says it ends */
    long connections;     /* made so far */
    bool may_resend;      /* libcurl may send the request once more by itself */
    CURLcode fault;       /* an error that we found and libcurl did not */
    again_reason stop;    /* why a callback ended the attempt, or 0 */
    uint64_t bytes_moved; /* either way, as last seen */
    again_ns moved_at;    /* when that count last changed, or 0 */
} again_wire;

/* The body that the sink is getting, perhaps over several attempts. */
typedef struct again_download {
    again_reply head; /* of the response that began it, once its attempt is over */
    bool has_begun;   /* so the call cannot turn to another response */
    uint64_t delivered;
    uint64_t total; /* or 0 */
    char range[48]; /* this and if_range are the header lines that ask for the rest */
    char *if_range;
} again_download;

enum { MOST_ADDED_HEADERS = 5, MOST_PUBLIC_HEADERS = 24 };

struct again_curl_transfer {
    CURL *easy;
    again_curl_request request; /* with its defaults filled in */
    again_call call;
    const again_cancel *cancel;
    again_http_request http; /* the request as the rules see it */
    bool is_on_the_wire;
    bool has_rate;
    bool is_in_multi;
    bool limits_silence; /* as the policy has no timeout */
    char *key_header;
    struct curl_slist added_headers[MOST_ADDED_HEADERS];
    struct curl_slist public_headers[MOST_PUBLIC_HEADERS];

    again_wire wire;
    again_download download;
    again_reply last; /* the last complete response */
    CURLcode result;
};

static inline bool is_success_status(int status)
{
    return status / 100 == 2;
}

static inline bool request_has_body(const again_curl_request *request)
{
    return request->body || request->source;
}

/* request.c */
int again_request_check_and_copy(again_curl_transfer *transfer, const again_curl_request *request);
const struct curl_slist *again_request_headers(again_curl_transfer *transfer);

/* redirect.c: call it before each send */
void again_redirect_guard_headers(again_curl_transfer *transfer);

/* handle.c */
CURLcode again_handle_prepare(again_curl_transfer *transfer, again_ns now);
void again_handle_restore(const again_curl_transfer *transfer);

/* wire.c: libcurl's callbacks */
int again_wire_before_send(void *transfer, char *remote, char *local, int remote_port,
                           int local_port);
size_t again_wire_read(char *buffer, size_t one, size_t size, void *transfer);
int again_wire_seek(void *transfer, curl_off_t offset, int origin);
size_t again_wire_header(char *line, size_t one, size_t size, void *transfer);
size_t again_wire_write(char *data, size_t one, size_t size, void *transfer);
int again_wire_progress(void *transfer, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                        curl_off_t sent);

/* resume.c */
/* Sets up the headers that ask for the rest. Returns 0, or why the call has to stop. */
again_reason again_resume_prepare(again_curl_transfer *transfer);
/* Whether a 2xx response carries on exactly where the sink left off. */
bool again_resume_accepts(again_download *download, again_wire *wire);
/* Whether the response says that there is no rest, as the sink already has it all. */
bool again_resume_finds_nothing_left(const again_download *download, const again_reply *reply);
/* Whether a 2xx response has other bytes than the caller's own Range asked for. */
bool again_resume_misses_range(const again_curl_request *request, const again_reply *reply);

/* verdict.c */
/* Passes on to the call's rate guard what the reply's headers say of a quota. */
void again_report_reply_quota(const again_reply *reply, const again_curl_transfer *transfer,
                              again_ns now);
again_outcome again_verdict_on_response(const again_reply *reply,
                                        const again_curl_transfer *transfer);
again_outcome again_verdict_on_failure(CURLcode result, const again_curl_transfer *transfer);

#endif
