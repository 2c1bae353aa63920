/* Rules that all settings structs share. */
#ifndef AGAIN_SETTINGS_H
#define AGAIN_SETTINGS_H

#include "arithmetic.h"

/* Anything shorter is almost surely a number of milliseconds that lacks AGAIN_MS. */
#define SHORTEST_SETTING INT64_C(100000)

static inline int64_t setting_or(int64_t setting, int64_t fallback)
{
    return setting != 0 ? setting : fallback;
}

/* Turns AGAIN_ZERO into 0, for a setting whose default has been filled in. */
static inline int64_t setting_value(int64_t setting)
{
    return setting == AGAIN_ZERO ? 0 : setting;
}

static inline double number_value(double setting)
{
    return setting == (double)AGAIN_ZERO ? 0 : setting;
}

/* The default, or a real length of time. */
static inline bool is_length_setting(again_ns setting)
{
    return setting == 0 || setting >= SHORTEST_SETTING;
}

#define NOT_A_WAIT(name)                                                                           \
    name " must be zero or at least 100us; in C it is nanoseconds, so write AGAIN_MS(500)"
#define NOT_A_LIMIT(name)                                                                          \
    name " must be at least 100us, or unlimited; in C it is nanoseconds, so write AGAIN_MS(500)"

static inline bool is_wait_setting(again_ns setting)
{
    return is_length_setting(setting) || setting == AGAIN_ZERO;
}

#endif
