#include "config/network.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { IPV6_BITS = 128, MAPPED_PREFIX_BITS = 96, MAPPED_PREFIX_SIZE = MAPPED_PREFIX_BITS / 8 };

/* ---- Reach ---- */

static address_reach reach_of_ipv4(const unsigned char *bytes)
{
    /* A connection to 0.0.0.0 goes to this machine. */
    if (bytes[0] == 127 || bytes[0] == 0)
        return REACH_LOCAL;
    bool is_private = bytes[0] == 10 || (bytes[0] == 172 && (bytes[1] & 0xF0) == 16) ||
                      (bytes[0] == 192 && bytes[1] == 168);
    bool is_link_local = bytes[0] == 169 && bytes[1] == 254;
    /* Clusters and overlay networks number their hosts from 100.64.0.0/10. */
    bool is_shared = bytes[0] == 100 && (bytes[1] & 0xC0) == 64;
    return is_private || is_link_local || is_shared ? REACH_PRIVATE : REACH_PUBLIC;
}

static address_reach reach_of_ipv6(const struct in6_addr *ip)
{
    if (IN6_IS_ADDR_V4MAPPED(ip))
        return reach_of_ipv4(ip->s6_addr + MAPPED_PREFIX_SIZE);
    if (IN6_IS_ADDR_LOOPBACK(ip) || IN6_IS_ADDR_UNSPECIFIED(ip))
        return REACH_LOCAL;
    bool is_unique_local = (ip->s6_addr[0] & 0xFE) == 0xFC;
    return is_unique_local || IN6_IS_ADDR_LINKLOCAL(ip) ? REACH_PRIVATE : REACH_PUBLIC;
}

address_reach address_reach_of(const address *self)
{
    if (self->any.sa_family == AF_INET)
        return reach_of_ipv4((const unsigned char *)&self->v4.sin_addr);
    if (self->any.sa_family == AF_INET6)
        return reach_of_ipv6(&self->v6.sin6_addr);
    return self->any.sa_family == AF_UNIX ? REACH_LOCAL : REACH_PUBLIC;
}

/* ---- Networks ---- */

static bool read_ip(const char *text, struct in6_addr *out)
{
    *out = (struct in6_addr){.s6_addr = {[10] = 0xFF, [11] = 0xFF}};
    return inet_pton(AF_INET, text, out->s6_addr + MAPPED_PREFIX_SIZE) == 1 ||
           inet_pton(AF_INET6, text, out) == 1;
}

bool network_read(const char *text, network *out)
{
    char ip[INET6_ADDRSTRLEN];
    size_t size = strcspn(text, "/");
    bool has_brackets = size >= 2 && text[0] == '[' && text[size - 1] == ']';
    int ip_size = (int)size - 2 * has_brackets;
    if (snprintf(ip, sizeof ip, "%.*s", ip_size, text + has_brackets) >= (int)sizeof ip ||
        !read_ip(ip, &out->start))
        return false;
    out->prefix_bits = IPV6_BITS;
    if (!text[size])
        return true;
    const char *length = text + size + 1;
    size_t digits = strspn(length, "0123456789");
    out->prefix_bits =
        (unsigned)strtoul(length, NULL, 10) + (strchr(ip, ':') ? 0 : MAPPED_PREFIX_BITS);
    return digits >= 1 && digits <= 3 && !length[digits] && out->prefix_bits <= IPV6_BITS;
}

address_text network_format(const network *self)
{
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&self->start) && self->prefix_bits >= MAPPED_PREFIX_BITS;
    char ip[INET6_ADDRSTRLEN];
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6,
              self->start.s6_addr + (is_ipv4 ? MAPPED_PREFIX_SIZE : 0), ip, sizeof ip);
    address_text whole;
    (void)snprintf(whole.text, sizeof whole.text, "%s/%u", ip,
                   self->prefix_bits - (is_ipv4 ? MAPPED_PREFIX_BITS : 0));
    return whole;
}

static bool network_has(const network *self, const struct in6_addr *ip)
{
    unsigned whole_bytes = self->prefix_bits / 8, more_bits = self->prefix_bits % 8;
    const unsigned char *start = self->start.s6_addr;
    return memcmp(start, ip->s6_addr, whole_bytes) == 0 &&
           (!more_bits || (start[whole_bytes] ^ ip->s6_addr[whole_bytes]) >> (8 - more_bits) == 0);
}

bool network_list_has(const network_list *self, const char *host)
{
    struct in6_addr ip;
    if (!*host)
        return self->has_private || self->has_unix;
    if (!read_ip(host, &ip))
        return false;
    if (self->has_private && reach_of_ipv6(&ip) != REACH_PUBLIC)
        return true;
    for (size_t i = 0; i < self->count; i++)
        if (network_has(&self->items[i], &ip))
            return true;
    return false;
}
