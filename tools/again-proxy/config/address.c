#include "config/address.h"

#include "flags.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { TEXT_SIZE = 2048, HTTP_PORT = 80, HTTPS_PORT = 443 };

enum { IPV6_BITS = 128, MAPPED_PREFIX_BITS = 96, MAPPED_PREFIX_SIZE = MAPPED_PREFIX_BITS / 8 };

/* ---- Reading ---- */

/* The text between a URL's slashes, or a whole address. */
typedef struct host_and_port {
    char *host;       /* without brackets */
    const char *port; /* empty if there is none */
    bool has_brackets;
} host_and_port;

static bool copy_trimmed(const char *name, const char *value, char text[TEXT_SIZE], char *why)
{
    size_t size = trim_space(&value);
    (void)snprintf(text, TEXT_SIZE, "%.*s", (int)size, value);
    return size < TEXT_SIZE || refuse_value(why, "%s is too long", name);
}

/* What follows the prefix, in any letter case, or NULL. */
static char *after_prefix(char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Cuts the text in place. False if something other than a port follows the brackets. */
static bool split_host_and_port(char *text, host_and_port *out)
{
    char *bracket = *text == '[' ? strchr(text, ']') : NULL;
    char *end = bracket ? bracket + 1 : text + strcspn(text, ":");
    *out = (host_and_port){bracket ? text + 1 : text, *end ? end + 1 : end, bracket != NULL};
    if (*end && *end != ':')
        return false;
    *(bracket ? bracket : end) = '\0';
    return true;
}

/* The number, or -1. */
static int port_number(const char *text)
{
    long number = strtol(text, NULL, 10);
    return !*text || text[strspn(text, "0123456789")] || number > UINT16_MAX ? -1 : (int)number;
}

/* Returns 0, or an error of getaddrinfo. */
static int look_up(const char *host, const char *port, int flags, address *out)
{
    struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(host, port, &hints, &found);
    if (error)
        return error;
    memset(out, 0, sizeof *out);
    memcpy(out, found->ai_addr, found->ai_addrlen);
    out->size = found->ai_addrlen;
    freeaddrinfo(found);
    return 0;
}

static bool read_unix_path(const char *name, const char *path, address *out, char *why)
{
    /* Other programs spell it unix:///run/app.sock. With two slashes, it could be meant as a
     * relative path or as an absolute one. */
    if (strncmp(path, "///", 3) == 0)
        path += 2;
    if (!*path || strncmp(path, "//", 2) == 0)
        return refuse_value(why, "%s needs a path after unix:, such as unix:/run/app.sock", name);
    size_t size = strlen(path) + 1;
    if (size > sizeof out->local.sun_path)
        return refuse_value(why, "%s: a socket's path can have at most %zu bytes", name,
                            sizeof out->local.sun_path - 1);
    memset(out, 0, sizeof *out);
    out->local.sun_family = AF_UNIX;
    memcpy(out->local.sun_path, path, size);
    out->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    return true;
}

bool read_address(const char *name, const char *value, address *out, char *why)
{
    char text[TEXT_SIZE];
    if (!copy_trimmed(name, value, text, why))
        return false;
    const char *path = after_prefix(text, "unix:");
    if (path)
        return read_unix_path(name, path, out, why);

    host_and_port parts = {.host = "", .port = text};
    if ((strchr(text, ':') && !split_host_and_port(text, &parts)) || port_number(parts.port) < 0)
        return refuse_value(
            why, "%s needs HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080, or unix:PATH", name);
    /* localhost may resolve to ::1 first, where most clients would not look. */
    const char *host = !*parts.host || is_word(parts.host, "localhost") ? "127.0.0.1" : parts.host;
    int error = look_up(host, parts.port, 0, out);
    return !error ||
           refuse_value(why, "%s: cannot resolve %s: %s", name, host, gai_strerror(error));
}

static bool is_visible_ascii(const char *text)
{
    while (*text > ' ' && *text <= '~')
        text++;
    return !*text;
}

static bool is_host_name(const char *text)
{
    const char *at = text;
    while (isalnum((unsigned char)*at) || (*at && strchr("-._~", *at)))
        at++;
    return at > text && !*at;
}

/* A zone, as in fe80::1%25eth0, goes into the address but not into the host's name. */
static bool set_ipv6_host(origin *self, char *host)
{
    char *zone = host + strcspn(host, "%");
    if (after_prefix(zone, "%25") && zone[3])
        memmove(zone + 1, zone + 3, strlen(zone + 3) + 1);
    (void)snprintf(self->host, sizeof self->host, "%.*s", (int)(zone - host), host);
    return look_up(host, self->port, AI_NUMERICHOST, &self->fixed) == 0 &&
           self->fixed.any.sa_family == AF_INET6;
}

/* An address such as 127.1 is written out in full, as a certificate would have it. */
static bool set_name_or_ipv4_host(origin *self, const char *host)
{
    if (!is_host_name(host) || strlen(host) >= sizeof self->host)
        return false;
    bool is_address = look_up(host, self->port, AI_NUMERICHOST, &self->fixed) == 0;
    (void)snprintf(self->host, sizeof self->host, "%s",
                   is_address ? address_host(&self->fixed).text : host);
    return true;
}

static bool set_authority(origin *self, char *text)
{
    host_and_port parts;
    if (!split_host_and_port(text, &parts))
        return false;
    int usual_port = self->is_tls ? HTTPS_PORT : HTTP_PORT;
    int port = *parts.port ? port_number(parts.port) : usual_port;
    if (port <= 0)
        return false;
    (void)snprintf(self->port, sizeof self->port, "%hu", (uint16_t)port);
    if (!(parts.has_brackets ? set_ipv6_host(self, parts.host)
                             : set_name_or_ipv4_host(self, parts.host)))
        return false;
    int size = snprintf(self->authority, sizeof self->authority, parts.has_brackets ? "[%s]" : "%s",
                        self->host);
    if (port != usual_port)
        (void)snprintf(self->authority + size, sizeof self->authority - (size_t)size, ":%s",
                       self->port);
    return true;
}

static bool set_base_path(origin *self, const char *path)
{
    size_t size = strlen(path);
    while (size > 0 && path[size - 1] == '/')
        size--;
    if (size >= sizeof self->base_path)
        return false;
    memcpy(self->base_path, path, size);
    return true;
}

static bool refuse_url(const char *name, char *why)
{
    return refuse_value(
        why, "%s needs a URL such as http://127.0.0.1:9000 or https://api.example, or unix:PATH",
        name);
}

static bool read_url(const char *name, char *text, origin *out, char *why)
{
    char *after_https = after_prefix(text, "https:/");
    char *authority = after_https ? after_https : after_prefix(text, "http:/");
    if (!authority)
        return refuse_url(name, why);
    out->is_tls = after_https != NULL;
    authority += strspn(authority, "/");
    size_t authority_size = strcspn(authority, "/");
    if (memchr(authority, '@', authority_size))
        return refuse_value(why, "%s takes no user or password; clients send their own", name);
    if (strpbrk(authority, "?#"))
        return refuse_value(why, "%s takes no query or fragment, since requests keep their own",
                            name);
    if (!is_visible_ascii(authority))
        return refuse_value(why,
                            "%s needs a URL in visible ASCII; write a host in its xn-- form, "
                            "and percent-encode a path",
                            name);
    if (!set_base_path(out, authority + authority_size))
        return refuse_value(why, "%s: a base path can have at most %zu bytes", name,
                            sizeof out->base_path - 1);
    authority[authority_size] = '\0';
    return set_authority(out, authority) || refuse_url(name, why);
}

bool read_origin(const char *name, const char *value, origin *out, char *why)
{
    char text[TEXT_SIZE];
    if (!copy_trimmed(name, value, text, why))
        return false;
    origin result;
    memset(&result, 0, sizeof result);
    const char *path = after_prefix(text, "unix:");
    if (path)
        (void)snprintf(result.authority, sizeof result.authority, "localhost");
    if (!(path ? read_unix_path(name, path, &result.fixed, why)
               : read_url(name, text, &result, why)))
        return false;
    memcpy(out, &result, sizeof result);
    return true;
}

/* ---- Showing and comparing ---- */

address_text address_host(const address *self)
{
    address_text host = {""};
    const struct in6_addr *v6 = &self->v6.sin6_addr;
    if (self->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &self->v4.sin_addr, host.text, sizeof host.text);
    else if (self->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(v6))
        inet_ntop(AF_INET, v6->s6_addr + MAPPED_PREFIX_SIZE, host.text, sizeof host.text);
    else if (self->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, v6, host.text, sizeof host.text);
    return host;
}

address_text address_format(const address *self)
{
    address_text whole;
    if (self->any.sa_family == AF_UNIX) {
        /* An abstract socket, which systemd may pass, begins with NUL and is shown with '@'. */
        const char *path = self->local.sun_path;
        bool is_abstract = !path[0] && path[1];
        (void)snprintf(whole.text, sizeof whole.text, is_abstract ? "unix:@%.107s" : "unix:%.108s",
                       path + is_abstract);
        return whole;
    }
    bool is_v6 = self->any.sa_family == AF_INET6;
    (void)snprintf(whole.text, sizeof whole.text, is_v6 ? "[%.45s]:%d" : "%.45s:%d",
                   address_host(self).text, ntohs(is_v6 ? self->v6.sin6_port : self->v4.sin_port));
    return whole;
}

origin_text origin_format(const origin *self)
{
    origin_text whole;
    if (self->fixed.any.sa_family == AF_UNIX)
        (void)snprintf(whole.text, sizeof whole.text, "%s", address_format(&self->fixed).text);
    else
        (void)snprintf(whole.text, sizeof whole.text, "%s://%s%s", self->is_tls ? "https" : "http",
                       self->authority, self->base_path);
    return whole;
}

bool read_server_name(const char *name, const char *value, origin *out, char *why)
{
    char text[TEXT_SIZE];
    *out = (origin){.is_tls = true};
    return copy_trimmed(name, value, text, why) &&
           (set_authority(out, text) ||
            refuse_value(why, "%s needs a host's name such as api.internal, or none", name));
}

bool health_url_read(const char *text, health_url *out)
{
    *out = (health_url){.path = text};
    if (*text == '/')
        return true;
    if (strncasecmp(text, "http://", strlen("http://")) == 0)
        out->scheme = PLAIN_SCHEME;
    else if (strncasecmp(text, "https://", strlen("https://")) == 0)
        out->scheme = TLS_SCHEME;
    if (out->scheme != SAME_SCHEME)
        text = strchr(text, '/') + 2;
    char port[sizeof "65535"] = "";
    size_t size = *text == ':' ? strspn(text + 1, "0123456789") : 0;
    if (size == 0 || size >= sizeof port)
        return false;
    out->port = port_number(memcpy(port, text + 1, size));
    out->path = text[1 + size] ? text + 1 + size : "/";
    return out->port > 0 && *out->path == '/';
}

void health_url_apply(const health_url *self, origin *name, address *at)
{
    uint16_t port = (uint16_t)self->port;
    *(at->any.sa_family == AF_INET6 ? &at->v6.sin6_port : &at->v4.sin_port) = htons(port);
    if (self->scheme != SAME_SCHEME)
        name->is_tls = self->scheme == TLS_SCHEME;
    name->base_path[0] = '\0';
    (void)snprintf(name->port, sizeof name->port, "%hu", port);
    (void)snprintf(name->authority, sizeof name->authority,
                   strchr(name->host, ':') ? "[%s]:%hu" : "%s:%hu", name->host, port);
}

bool address_equals(const address *one, const address *other)
{
    return one->size == other->size && memcmp(&one->any, &other->any, one->size) == 0;
}

bool origin_equals(const origin *one, const origin *other)
{
    return one->is_tls == other->is_tls && strcmp(one->authority, other->authority) == 0 &&
           strcmp(one->alias, other->alias) == 0 && strcmp(one->base_path, other->base_path) == 0 &&
           address_equals(&one->fixed, &other->fixed);
}

bool origin_list_has_tls(const origin_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->items[i]->is_tls)
            return true;
    return false;
}

bool address_is_named_by(const address *self, const char *host)
{
    if (self->any.sa_family == AF_UNIX)
        return false;
    address_text ip = address_host(self);
    bool is_bracketed = *host == '[';
    size_t size = strcspn(host + is_bracketed, is_bracketed ? "]" : ":");
    const char *name = host + is_bracketed, *port = strchr(name + size, ':');
    bool is_loopback = strcmp(ip.text, "127.0.0.1") == 0 || strcmp(ip.text, "::1") == 0;
    const char *own_name = is_loopback && isalpha((unsigned char)*host) ? "localhost" : ip.text;
    long own_port = ntohs(self->any.sa_family == AF_INET6 ? self->v6.sin6_port : self->v4.sin_port);
    return size == strlen(own_name) && strncasecmp(name, own_name, size) == 0 &&
           (port ? strtol(port + 1, NULL, 10) == own_port
                 : own_port == HTTP_PORT || own_port == HTTPS_PORT);
}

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
