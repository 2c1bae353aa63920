/* Ranges of addresses, and how near to this machine an address is. */
#ifndef PROXY_NETWORK_H
#define PROXY_NETWORK_H

#include "config/address.h"

typedef enum address_reach {
    REACH_LOCAL,   /* loopback, or a Unix socket */
    REACH_PRIVATE, /* not routed on the internet */
    REACH_PUBLIC
} address_reach;

address_reach address_reach_of(const address *self);

enum { MOST_NETWORKS = 64 };

/* An IPv4 network is kept in its IPv6-mapped form. */
typedef struct network {
    struct in6_addr start;
    unsigned prefix_bits;
} network;

typedef struct network_list {
    bool has_private; /* every address that is not public */
    bool has_unix;
    size_t count;
    network items[MOST_NETWORKS];
} network_list;

/* An IP address, perhaps with the length of a prefix, as in 192.0.2.0/24. */
bool network_read(const char *text, network *out);
address_text network_format(const network *self);
/* `host` is as address_host gives it. */
bool network_list_has(const network_list *self, const char *host);

#endif
