/* What the operator asked for. */
#ifndef PROXY_OPTIONS_H
#define PROXY_OPTIONS_H

#include <again/again.h>
#include <again/keys.h>
#include <sys/socket.h>

enum { STATUS_LIMIT = 1000, MOST_SCOPE_HEADERS = 16 };

typedef struct address {
    struct sockaddr_storage socket;
    socklen_t size; /* 0 if there is none */
} address;

typedef struct options {
    address listen, admin;
    char *upstream;
    const char *cacert, *access_log;
    bool preserve_host;
    unsigned workers;

    again_policy policy;
    again_context guards;
    bool upstream_dedupes;

    const char *store; /* or NULL */
    again_keys_settings keys;
    bool require_key;
    const char *scope_headers[MOST_SCOPE_HEADERS + 1]; /* in lower case and sorted */
    again_ns key_wait;
    bool releases_on[STATUS_LIMIT];

    int64_t max_body;
    size_t max_headers; /* libmicrohttpd's memory for a connection, cleared for each request */
    unsigned max_connections;
    again_ns client_timeout, idle_timeout, drain_timeout;
} options;

/* It does not change after options_read, which dies if the command line is wrong. */
extern const options *const config;
void options_read(int argc, char **argv);

extern const char help[];

#endif
