/* Decodes a reply's chunks. Real servers pad a chunk's size with blanks, or end its lines with a
 * bare line feed, and llhttp 8 has no way to allow that without giving up its other checks. Being
 * lenient here is safe, since the client gets frames of our own. */
#ifndef PROXY_REPLY_CHUNKS_H
#define PROXY_REPLY_CHUNKS_H

#include "net/buffer.h"

typedef enum chunk_state {
    CHUNK_SIZE_START,
    CHUNK_SIZE,
    CHUNK_EXTENSIONS,
    CHUNK_DATA,
    CHUNK_DATA_END,
    CHUNK_TRAILER_START,
    CHUNK_TRAILER,
    CHUNKS_ENDED,
    CHUNKS_MALFORMED
} chunk_state;

/* Zeroed, it is at the start of a body. */
typedef struct reply_chunks {
    chunk_state state;
    uint64_t left; /* of the current chunk */
} reply_chunks;

/* Takes from *input up to and including the next run of data, and returns that run. It is empty if
 * the input runs out first, or the body has ended or is malformed. */
span reply_chunks_next(reply_chunks *self, span *input);

#endif
