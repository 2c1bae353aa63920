#include "net/activation.h"

#include "say.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* -1 if the variable is unset or holds no count. */
static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    if (!text)
        return -1;
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || *end || number < 0 || number > INT_MAX ? -1 : (int)number;
}

static bool has_option(int fd, int option, int wanted)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 && value == wanted;
}

int activation_count(void)
{
    if (number_in("LISTEN_PID") != getpid())
        return 0;
    int count = number_in("LISTEN_FDS");
    if (count < 0)
        die("LISTEN_PID names this process, but LISTEN_FDS is not a number of sockets");
    for (int i = 0; i < count; i++) {
        int fd = FIRST_PASSED_SOCKET + i;
        if (!has_option(fd, SO_TYPE, SOCK_STREAM) || !has_option(fd, SO_ACCEPTCONN, 1))
            die("descriptor %d of LISTEN_FDS is not a listening stream socket; a socket unit needs "
                "ListenStream and Accept=no",
                fd);
    }
    return count;
}

bool activation_is_named(int index, const char *name)
{
    const char *names = getenv("LISTEN_FDNAMES");
    for (; names && index > 0; index--) {
        const char *colon = strchr(names, ':');
        names = colon ? colon + 1 : NULL;
    }
    return names && strcspn(names, ":") == strlen(name) && strncmp(names, name, strlen(name)) == 0;
}
