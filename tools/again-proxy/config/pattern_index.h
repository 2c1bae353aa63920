/* Finds the first pattern that matches, without trying them all. */
#ifndef PROXY_PATTERN_INDEX_H
#define PROXY_PATTERN_INDEX_H

#include "config/pattern.h"

#include <stdint.h>

enum { MOST_PATTERNS = 4000, INDEX_BITS = 13, INDEX_BUCKETS = 1 << INDEX_BITS };

/* Each bucket is a chain of patterns. A link is a pattern's index plus one, or 0 at the end. */
typedef struct pattern_index {
    const pattern *patterns;
    size_t count;
    uint16_t first[INDEX_BUCKETS + 1], next[MOST_PATTERNS];
} pattern_index;

/* *self must be zeroed, and the patterns must outlive it. */
void pattern_index_build(pattern_index *self, const pattern *patterns, size_t count);

/* Takes a pattern that matches loosely. */
typedef void loose_match_handler(const pattern *found, void *arg);
/* The first pattern that matches the normalised path exactly, or NULL. Each one before it that
 * matches loosely goes to `on_loose`. */
const pattern *pattern_index_find(const pattern_index *self, const char *method, const char *path,
                                  size_t size, loose_match_handler *on_loose, void *arg);

#endif
