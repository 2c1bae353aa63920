/* Saturating arithmetic on times and counts. */
#ifndef AGAIN_ARITHMETIC_H
#define AGAIN_ARITHMETIC_H

#include <again/core.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* `amount` is not negative. */
static inline int64_t saturating_add(int64_t base, int64_t amount)
{
    return base > INT64_MAX - amount ? INT64_MAX : base + amount;
}

/* Neither is negative. */
static inline int64_t saturating_multiply(int64_t a, int64_t b)
{
    return b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b;
}

/* Zero if `to` is the earlier one. */
static inline again_ns time_between(again_ns from, again_ns to)
{
    if (to <= from)
        return 0;
    uint64_t distance = (uint64_t)to - (uint64_t)from;
    return distance > INT64_MAX ? INT64_MAX : (again_ns)distance;
}

static inline double within(double value, double least, double most)
{
    if (value < least)
        return least;
    return value > most ? most : value;
}

#endif
