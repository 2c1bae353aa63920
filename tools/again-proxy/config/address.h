/* Addresses and upstream URLs, as people write them, and ranges of addresses. */
#ifndef PROXY_ADDRESS_H
#define PROXY_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Unused bytes are zero, so two can be compared with memcmp. */
typedef struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size; /* 0 if there is none */
} address;

/* Where an --upstream is. */
typedef struct origin {
    bool is_tls;
    char host[256];       /* a name or an IP address without brackets, for look-ups and TLS */
    char port[6];         /* with the scheme's default filled in */
    char authority[264];  /* for the Host header; "localhost" for a Unix socket */
    char base_path[1024]; /* empty, or with a leading slash and no trailing one */
    address fixed;        /* for a Unix socket or an IP address; otherwise `host` is looked up */
    /* What --upstream-name puts in the place of `host` for TLS, and of `authority`; or empty. */
    char server_name[256], alias[264];
} origin;

static inline const char *origin_host_header(const origin *self)
{
    return *self->alias ? self->alias : self->authority;
}

enum { MOST_ORIGINS = 64 };

typedef struct origin_list {
    const origin *items[MOST_ORIGINS];
    size_t count;
} origin_list;

bool address_equals(const address *one, const address *other);
bool origin_equals(const origin *one, const origin *other);
bool origin_list_has_tls(const origin_list *self);

/* Both fail as the read functions of flags.h do, and no message quotes a URL, which may hold a
 * password. */
/* HOST:PORT, [HOST]:PORT, a port alone for loopback, or unix:PATH. A name is looked up at once. */
bool read_address(const char *name, const char *value, address *out, char *why);
/* An http or https URL, perhaps with a base path, or unix:PATH. No name is looked up. */
bool read_origin(const char *name, const char *value, origin *out, char *why);

/* HOST or HOST:PORT, into `host` and `authority`. */
bool read_server_name(const char *name, const char *value, origin *out, char *why);

/* A page of each endpoint: /PATH, or [http[s]://]:PORT[/PATH] for one on another port. */
typedef struct health_url {
    enum { SAME_SCHEME, PLAIN_SCHEME, TLS_SCHEME } scheme;
    int port;         /* or 0 */
    const char *path; /* points into the text */
} health_url;

bool health_url_read(const char *text, health_url *out);
/* Changes an origin, and an IP address that it led to, into the server of a URL with a port. */
void health_url_apply(const health_url *self, origin *name, address *at);

typedef struct address_text {
    char text[sizeof "unix:" + sizeof((struct sockaddr_un *)0)->sun_path];
} address_text;
/* The IP address alone, or "" for a Unix socket. */
address_text address_host(const address *self);
/* HOST:PORT, [HOST]:PORT or unix:PATH. */
address_text address_format(const address *self);
/* Whether the value of a Host header is this IP address and port, or localhost for loopback. */
bool address_is_named_by(const address *self, const char *host);

typedef struct origin_text {
    char text[sizeof "https://" + sizeof((origin *)0)->authority + sizeof((origin *)0)->base_path];
} origin_text;
/* As --upstream takes it. */
origin_text origin_format(const origin *self);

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
