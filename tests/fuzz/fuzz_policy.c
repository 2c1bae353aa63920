#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), first[400] = "", second[400];
    again_policy policy = {0}, reread = {0};
    if (again_policy_parse(&policy, text, first, sizeof first) == 0) {
        again_policy_format(&policy, first, sizeof first);
        require(again_policy_parse(&reread, first, NULL, 0) == 0);
        again_policy_format(&reread, second, sizeof second);
        require(strcmp(first, second) == 0);
        require(again_policy_least_wait(&policy, 99) <= again_policy_window(&policy, 99));
    }
    require(first[0] && !strchr(first, '\n'));
    free(text);
    return 0;
}
