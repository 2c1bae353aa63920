#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

static inline void check(bool holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: false: %s\n", file, line, condition);
        exit(1);
    }
}

static inline bool same(const char *text, const char *wanted)
{
    return text && strcmp(text, wanted) == 0;
}

#endif
