/* What the operator asked for. These are plain values: live state is kept elsewhere. */
#ifndef PROXY_SETTINGS_H
#define PROXY_SETTINGS_H

#include "config/address.h"
#include "route/path.h"
#include "shared_rate.h"

#include <again/keys.h>
#include <stdatomic.h>

enum { MOST_SCOPE_HEADERS = 16, MOST_CORS_ORIGINS = 32, FIRST_STATUS = 100, LAST_STATUS = 599 };
enum { MOST_KEY_METHODS = 16, MOST_IGNORED_HEADERS = 32 };
enum { MOST_SERVICES = 64, LONGEST_SERVICE_NAME = 32 };
enum { LEAST_MAX_HEADERS = 8 << 10, MOST_MAX_HEADERS = 256 << 10 };

typedef struct status_set {
    uint64_t bits[LAST_STATUS / 64 + 1];
} status_set;

static inline bool status_set_has(const status_set *set, int status)
{
    return status >= 0 && status <= LAST_STATUS && (set->bits[status / 64] >> status % 64 & 1);
}

static inline void status_set_add(status_set *set, int status)
{
    set->bits[status / 64] |= UINT64_C(1) << status % 64;
}

typedef enum auto_switch { SWITCH_AUTO, SWITCH_ON, SWITCH_OFF } auto_switch;

/* In place of a health path, it stands for gRPC's standard health service. */
#define GRPC_HEALTH_PATH "grpc"

typedef enum protocol_choice { PROTOCOL_AUTO, PROTOCOL_HTTP1, PROTOCOL_HTTP2 } protocol_choice;

/* What the upstream is told of the client. By default its address decides; see http/forward.c. */
typedef struct forwarding_rules {
    auto_switch is_own_upstream, preserve_host;
} forwarding_rules;

/* What is retried after it was sent. */
typedef struct retry_choice {
    bool is_set; /* if not, <again/http.h> decides */
    status_set statuses;
    uint32_t grpc_statuses; /* a bit for each */
    bool timeout, reset;
} retry_choice;

#define DEFAULT_ROUTE_NAME "default"

/* The rules for one request. */
typedef struct route {
    const char *name; /* letters, digits, '-', '_' and '.' only */
    size_t line;      /* where it begins in the file; 0 for the default route */
    again_policy policy;
    retry_choice retry_on;
    status_set resend_on;
    int64_t max_body;
    auto_switch stream;
    again_ns stall;    /* or AGAIN_UNLIMITED */
    bool hides_header; /* its match-header came from a variable, and may be secret */
    bool is_idempotent;
    protocol_choice upstream_protocol;
    forwarding_rules forwarding;

    /* A route that sets a guard has one of its own, and otherwise shares the default route's. */
    budget_choice budget;
    again_breaker_settings breaker;
    int64_t concurrency; /* 0 is auto */
    rate_choice rate;
    again_ns hedge_delay; /* 0 is auto */
    again_ns queue_timeout;
    bool has_queue_timeout; /* it was given, so it bounds a pause under the rate too */
    bool has_breaker;
    bool has_own_budget, has_own_breaker, has_own_concurrency, has_own_rate, has_own_hedge;
    bool has_concurrency, has_hedge;

    unsigned priority;
    const char *caller_header; /* or NULL */
    /* How long a request may wait for a permit: at all, and in an outage. See finish_waits. */
    again_ns longest_wait, hold;

    bool upstream_dedupes;
    bool require_key;
    const char *key_header;                        /* empty if keys are off */
    const char *key_methods[MOST_KEY_METHODS + 1]; /* in upper case, and up to a NULL */
    bool has_key_methods;                          /* they were given */
    bool has_release_on; /* if not, settings_finish fills in the default */
    status_set release_on;
    const char *scope_headers[MOST_SCOPE_HEADERS + 1]; /* in lower case, sorted, and up to a NULL */
    const char *scope_cookie, *scope_claim;            /* or NULL */
    const char *ignore_headers[MOST_IGNORED_HEADERS + 1]; /* in lower case, and up to a NULL */
    const char *key_space; /* its service's, which its scopes begin with; or NULL */
    again_ns key_wait;
    const char *needs_store; /* the name of a given setting that needs a store, or NULL */

    /* For a request that only some servers would take for one of this route's: the same rules, but
     * with no repeat allowed that the top level does not allow. */
    const struct route *cautious;
} route;

/* Whether a key on a request with this method counts. */
bool route_takes_keys(const route *rules, const char *method);
bool route_requires_key(const route *rules, const char *method);

/* The limits on a listener's clients. */
typedef struct client_limits {
    size_t max_headers;
    unsigned max_connections;
    again_ns client_timeout, idle_timeout;
} client_limits;

/* Those of the file's top level, or of one of its `services`. Without `services`, the top level is
 * itself the only service. */
typedef struct settings {
    struct settings **services; /* of the top level, which owns them */
    size_t service_count;
    struct settings *top; /* of a service. The next four are only for a service too */
    const char *name;
    const char **hosts;         /* up to a NULL; or NULL for every Host that no other service has */
    const char **removed_hosts; /* that a service without `hosts` does not take; or NULL */
    bool is_inbound;            /* the readiness follows it, and it is drained first */

    const char *config; /* the file's path, or NULL */
    bool only_checks;
    address listen, admin;
    bool reuse_port;
    const char *tls_cert, *tls_key;
    origin_list upstreams;
    bool has_base_path; /* one of them has */
    network_list trusted_proxies;
    const char *health_path; /* or NULL */
    const char *cacert;
    const char *upstream_cert, *upstream_key; /* both or neither */
    const origin *upstream_name; /* or NULL; settings_finish gives it to each upstream */
    const char *store;           /* or NULL */
    again_keys_settings keys;
    const char *fleet, *fleet_name; /* both or neither */
    const char *access_log;
    unsigned workers;
    int64_t max_memory;
    client_limits limits;
    again_ns shutdown_delay, drain_timeout;
    const char *cors_origins[MOST_CORS_ORIGINS + 1]; /* "*" or whole origins, up to a NULL */
    route default_route;
    route *routes; /* in the order of the file */
    size_t route_count;
    pattern *patterns; /* of all routes, in the same order */
    size_t pattern_count;

    atomic_int other_holders; /* of the top level and its services, as one */
    bool is_filled_in;
    const struct entry *flags; /* kept for a reload */
    const struct entry *variables;
    struct {
        const route *rules;     /* or NULL */
        const char *name;       /* of a setting, or NULL */
    } at_fault;                 /* when settings_finish fails */
    struct owned_block *blocks; /* the memory of all that is pointed to above */
} settings;

/* The defaults, or NULL if memory runs out. */
settings *settings_new(void);
/* Zeroed memory that lasts as long as the settings, or NULL. */
void *settings_allocate(settings *self, size_t size);
/* A copy that lasts as long as the settings, or NULL if memory runs out. */
char *settings_keep(settings *self, const char *text, size_t size);
/* The default address and retention, and the store from the environment. settings_finish does this
 * too, unless it has been done. */
bool settings_fill_in(settings *self, char *why);
/* After the last setting: fills in the defaults that depend on others, and checks that all agree.
 * If not, it returns false with a message in `why`, which has WHY_SIZE bytes. */
bool settings_finish(settings *self, char *why);

/* Each hold takes one more settings_free, which may be on any thread. */
settings *settings_hold(settings *self);
void settings_free(settings *self);

#endif
