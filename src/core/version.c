#include <again/core.h>

const char *again_version(void)
{
    return AGAIN_VERSION;
}
