/* It goes by the value and not by the option, which has many spellings and abbreviations. */
#include "secret_arguments.h"

#include "say.h"

#include <stdlib.h>
#include <string.h>

/* Where the part to hide begins, or NULL. A URI has its password before an '@' or in its query,
 * where even the name may be percent-encoded. */
static char *secret_in(char *argument)
{
    char *scheme_end = strstr(argument, "://"), *setting = strcasestr(argument, "password=");
    char *in_uri = scheme_end && strpbrk(scheme_end, "@?") ? scheme_end + strlen("://") : NULL;
    return !in_uri || (setting && setting < in_uri) ? setting : in_uri;
}

char **hide_secret_arguments(int argc, char **argv)
{
    static char **volatile copy; /* so that a leak checker still finds it at the exit */
    copy = allocated(calloc((size_t)argc + 1, sizeof *copy));
    for (int i = 0; i < argc; i++) {
        char *secret = secret_in(argv[i]);
        copy[i] = secret ? allocated(strdup(argv[i])) : argv[i];
        if (secret)
            memset(secret, '*', strlen(secret));
    }
    return copy;
}
