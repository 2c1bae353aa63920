/* A resolver for LD_PRELOAD, which never asks a name server. A name that begins with "hangs" takes
 * a minute to fail, and every other name is 127.0.0.1. */
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

typedef int resolve(const char *, const char *, const struct addrinfo *, struct addrinfo **);

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
__attribute__((visibility("default"))) int getaddrinfo(const char *host, const char *port,
                                                       const struct addrinfo *hints,
                                                       struct addrinfo **found)
{
    resolve *real;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (hints->ai_flags & AI_NUMERICHOST)
        return real(host, port, hints, found);
    if (strncmp(host, "hangs", strlen("hangs")) != 0)
        return real("127.0.0.1", port, hints, found);
    sleep(60);
    return EAI_AGAIN;
}
