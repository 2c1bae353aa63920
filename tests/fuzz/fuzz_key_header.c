#include "fuzz.h"

#include <again/keys.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char key[AGAIN_KEY_MAX + 1], again[AGAIN_KEY_MAX + 1], quoted[2 * AGAIN_KEY_MAX + 2] = "\"";
    if (again_key_parse((const char *)data, size, key) != 0)
        return 0;
    size_t length = 1;
    for (const char *at = key; *at; at++) {
        if (*at == '"' || *at == '\\')
            quoted[length++] = '\\';
        quoted[length++] = *at;
    }
    quoted[length++] = '"';
    require(key[0] && !strpbrk(key, "\r\n"));
    require(again_key_parse(quoted, length, again) == 0 && strcmp(key, again) == 0);
    return 0;
}
