/* An answer for a client, from the upstream, the store or the proxy itself. */
#ifndef PROXY_REPLY_H
#define PROXY_REPLY_H

#include "problem.h"

#include <again/curl.h>
#include <microhttpd.h>

/* Zeroed, there is none. */
typedef struct reply {
    int status;
    problem problem;
    bool is_replay;
    buffer fields; /* end to end */
    buffer body;
    int64_t announced_length; /* of a body that is not here: streamed, or for HEAD. Or -1 */
} reply;

reply reply_from_problem(problem kind, const char *cause);
/* Without the body. */
reply reply_from_head(const again_curl_response *response);
/* For a call that has ended: its last complete response, or else why there is none. */
reply reply_from_call(const again_curl_response *response);
/* If the call failed, says how hard the proxy tried, and whether others should too. */
void reply_add_advice(reply *to, const again_curl_response *response, bool invites_retry);
bool reply_head_fits(const reply *given, size_t room);
/* Uses the reply up. If `reader` is not NULL, the body comes from there. */
enum MHD_Result reply_queue(reply *given, struct MHD_Connection *connection, bool is_for_head,
                            MHD_ContentReaderCallback reader, void *source);
void reply_clear(reply *done);

#endif
