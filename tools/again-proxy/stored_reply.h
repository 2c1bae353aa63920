/* A reply in the key store. Its status is the key's code, and in version 1 the result is:
 *
 *   NUL "reply 1" NUL   then, for each field, name NUL value NUL   then NUL and the body
 *
 * A result that does not start with NUL is a bare body, as again-keys records it. */
#ifndef PROXY_STORED_REPLY_H
#define PROXY_STORED_REPLY_H

#include "reply.h"

#include <again/keys.h>

buffer stored_reply_pack(const reply *given);
/* The replay, or a problem if the result cannot be read. */
reply stored_reply_unpack(int32_t code, again_bytes result);

#endif
