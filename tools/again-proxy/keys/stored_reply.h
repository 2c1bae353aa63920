/* Turns a reply into a record for the key store, and back. reply_record.h has the format. */
#ifndef PROXY_STORED_REPLY_H
#define PROXY_STORED_REPLY_H

#include "http/message.h"
#include "keys/hash.h"

/* Fills an empty *record. False, with it empty still, if memory and the disk both fail. */
bool stored_reply_pack(const reply *given, const digest *cookie_key, memory_total *memory,
                       body *record);
/* Fills an empty *replay, or leaves it empty and returns REPLY_UNREADABLE or OUT_OF_MEMORY. Cookies
 * that were stored under another key are left out. */
problem stored_reply_unpack(int32_t code, span record, const digest *cookie_key,
                            memory_total *memory, reply *replay);

/* Call it before making `count` copies. It spools a body that would take too much memory. */
void stored_reply_expect_copies(reply *replay, size_t count, memory_total *memory);
/* False, with *to empty, if there is no room for the copy. */
bool stored_reply_copy(const reply *from, memory_total *memory, reply *to);

#endif
