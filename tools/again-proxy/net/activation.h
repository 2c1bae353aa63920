/* systemd's socket activation, as sd_listen_fds(3) describes it. */
#ifndef PROXY_ACTIVATION_H
#define PROXY_ACTIVATION_H

#include <stdbool.h>

enum { FIRST_PASSED_SOCKET = 3 };

/* How many sockets were passed to this process. Dies if one is not a listening stream socket. */
int activation_count(void);
/* Whether the socket number `index`, from 0, has that FileDescriptorName. */
bool activation_is_named(int index, const char *name);

#endif
