/* A path can match a pattern only if it has every trigram, or run of three bytes, that the pattern
 * has between its stars. So each pattern is filed under the hash of one of them, the rarest among
 * all patterns. One pass over a path then marks the few candidates, which are tried in order.
 * For the sake of loose matches, the hash ignores letter case, and a last slash is left out. */
#include "config/pattern_index.h"

#include <string.h>

/* This bucket has the patterns with no trigram, which are candidates for every path. */
enum { ALWAYS = INDEX_BUCKETS };

static uint32_t shift_in(uint32_t trigram, char next)
{
    return trigram << 8 | (unsigned char)(next | ' ');
}

/* Only the last three bytes count. */
static size_t bucket_of(uint32_t trigram)
{
    const uint32_t golden_ratio = 0x9E3779B1;
    return trigram * (golden_ratio << 8) >> (32 - INDEX_BITS);
}

static size_t bucket_at(const char *text)
{
    return bucket_of(shift_in(shift_in(shift_in(0, text[0]), text[1]), text[2]));
}

static size_t rarest_bucket(const pattern *one, const uint32_t *uses)
{
    size_t rarest = ALWAYS;
    size_t size = one->size - (one->path[one->size - 1] == '/');
    for (size_t i = 0; i + 3 <= size; i++) {
        size_t bucket = bucket_at(one->path + i);
        if (!memchr(one->path + i, '*', 3) && (rarest == ALWAYS || uses[bucket] <= uses[rarest]))
            rarest = bucket;
    }
    return rarest;
}

void pattern_index_build(pattern_index *self, const pattern *patterns, size_t count)
{
    uint32_t uses[INDEX_BUCKETS] = {0};
    self->patterns = patterns;
    self->count = count;
    for (size_t index = 0; index < count; index++)
        for (size_t i = 0; i + 3 <= patterns[index].size; i++)
            uses[bucket_at(patterns[index].path + i)]++;
    for (size_t index = 0; index < count; index++) {
        size_t bucket = rarest_bucket(&patterns[index], uses);
        self->next[index] = self->first[bucket];
        self->first[bucket] = (uint16_t)(index + 1);
    }
}

/* It stops at a pattern that is already marked, so a repeated trigram does not walk its chain
 * twice. */
static void mark_chain(const pattern_index *self, size_t link, uint64_t *marks)
{
    for (; link; link = self->next[link - 1]) {
        uint64_t *word = &marks[(link - 1) / 64], bit = UINT64_C(1) << (link - 1) % 64;
        if (*word & bit)
            return;
        *word |= bit;
    }
}

const pattern *pattern_index_find(const pattern_index *self, const char *method, const char *path,
                                  size_t size, loose_match_handler *on_loose, void *arg)
{
    uint64_t marks[MOST_PATTERNS / 64 + 1];
    size_t words = self->count / 64 + 1;
    memset(marks, 0, words * sizeof *marks);
    mark_chain(self, self->first[ALWAYS], marks);
    uint32_t trigram = size >= 2 ? shift_in(shift_in(0, path[0]), path[1]) : 0;
    for (size_t i = 2; i < size; i++) {
        trigram = shift_in(trigram, path[i]);
        mark_chain(self, self->first[bucket_of(trigram)], marks);
    }
    for (size_t word = 0; word < words; word++) {
        for (uint64_t left = marks[word]; left; left &= left - 1) {
            const pattern *one = &self->patterns[word * 64 + (size_t)__builtin_ctzll(left)];
            match_kind kind = pattern_match(one, method, path, size);
            if (kind == MATCH_EXACT)
                return one;
            if (kind == MATCH_LOOSE)
                on_loose(one, arg);
        }
    }
    return NULL;
}
