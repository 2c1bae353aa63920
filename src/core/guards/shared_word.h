/* A word of state that threads and processes share. Each change is one atomic operation, so a
 * writer that dies cannot leave it half written. No word guards other memory, so relaxed
 * ordering is enough. */
#ifndef AGAIN_SHARED_WORD_H
#define AGAIN_SHARED_WORD_H

#include <again/core.h>
#include <stdatomic.h>

/* Callers' clock readings differ by less than this. A stamp further ahead predates a reboot. */
#define CLOCK_SPREAD AGAIN_SECONDS(60)

typedef _Atomic uint64_t shared_word;

/* Pins a member of a struct that is the layout of a file. */
#define STORED_AT(type, member, offset)                                                            \
    _Static_assert(offsetof(type, member) == (offset), "a file's layout changed: " #member)

static inline uint64_t word_load(const shared_word *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

static inline void word_store(shared_word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_relaxed);
}

/* Compare-and-swap. If the word is not *seen, it returns false and updates *seen. */
static inline bool word_cas(shared_word *word, uint64_t *seen, uint64_t wanted)
{
    return atomic_compare_exchange_strong_explicit(word, seen, wanted, memory_order_relaxed,
                                                   memory_order_relaxed);
}

/* Returns the sum. */
static inline uint64_t word_add(shared_word *word, uint64_t amount)
{
    return atomic_fetch_add_explicit(word, amount, memory_order_relaxed) + amount;
}

/* Raises the word to `value`. False if it was at least that already. */
static inline bool word_raise(shared_word *word, uint64_t value)
{
    for (uint64_t seen = word_load(word); seen < value;)
        if (word_cas(word, &seen, value))
            return true;
    return false;
}

static inline uint64_t low_bits(uint64_t word, unsigned bits)
{
    return word & ((UINT64_C(1) << bits) - 1);
}

/* to - from, for two stamps that keep only their low bits. It may be negative. */
static inline int64_t stamp_distance(uint64_t from, uint64_t to, unsigned bits)
{
    int64_t half = INT64_C(1) << (bits - 1);
    return (int64_t)low_bits(to - from + (uint64_t)half, bits) - half;
}

#endif
