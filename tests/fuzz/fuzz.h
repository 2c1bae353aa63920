#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <again/core.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

#endif
