/* Sums of times, any of which may be AGAIN_UNLIMITED. */
#ifndef TOOLS_LATER_H
#define TOOLS_LATER_H

#include <again/core.h>

static inline again_ns later(again_ns instant, again_ns duration)
{
    return duration < AGAIN_UNLIMITED - instant ? instant + duration : AGAIN_UNLIMITED;
}

static inline again_ns earlier_of(again_ns one, again_ns other)
{
    return one < other ? one : other;
}

#endif
