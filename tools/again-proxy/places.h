/* Addresses, as people write them. */
#ifndef PROXY_PLACES_H
#define PROXY_PLACES_H

#include "options.h"

#include <netinet/in.h>

/* Both die if the text is wrong. */
/* HOST:PORT, [HOST]:PORT, or a port alone for loopback. */
address address_from_flag(const char *name, const char *value);
/* A URL with only a scheme, a host and a port. */
char *origin_from_flag(const char *name, const char *value);

typedef struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
} address_text;
address_text host_text(const struct sockaddr *socket);
address_text host_and_port_text(const struct sockaddr *socket);

#endif
