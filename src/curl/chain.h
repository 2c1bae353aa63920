/* The signals of a chain of services, for a request with AGAIN_CURL_CHAIN. */
#ifndef AGAIN_CURL_CHAIN_H
#define AGAIN_CURL_CHAIN_H

#include "reply.h"

/* Narrows *context by the signals that `headers` have, since each attempt replaces them. */
void again_chain_obey(const struct curl_slist *headers, again_ns now, again_context *context);
/* Frees the list in *out, and makes it a copy of `headers` with the signals of the attempt that
 * `call` is making. False if memory runs out. */
bool again_chain_headers(const struct curl_slist *headers, const again_call *call, again_ns now,
                         struct curl_slist **out);

#endif
