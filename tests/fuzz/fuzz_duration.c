#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), written[32];
    again_ns duration = -1;
    require((again_duration_parse(text, &duration) == 0) == (duration >= 0));
    require(again_duration_format(duration, written, sizeof written) < sizeof written);
    require(again_duration_parse(written, &duration) == 0);
    free(text);
    return 0;
}
