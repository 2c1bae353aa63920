#include "fuzz.h"

#include <again/http.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const int64_t clocks[] = {INT64_MIN, 0, 1798794000, INT64_MAX};
    for (size_t i = 0; i < sizeof clocks / sizeof clocks[0]; i++) {
        again_ns wait = -1;
        int error = again_retry_after_parse((const char *)data, size, clocks[i], &wait);
        require((error == 0) == (wait >= 0));
    }
    return 0;
}
