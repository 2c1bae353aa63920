/* Each row describes one setting. The flags, the help, the file's keys, --check and a reload all
 * work from this table. */
#include "config/table.h"

#include <stddef.h>
#include <string.h>

#define FIELD(type, member) .offset = offsetof(type, member), .size = sizeof((type *)0)->member
#define COMMAND_LINE(member) .level = FOR_COMMAND_LINE, FIELD(settings, member)
#define PROXY(member) .level = FOR_PROXY, FIELD(settings, member)
#define ROUTE(member) .level = FOR_ROUTE, FIELD(route, member)
#define RANGE(from, to) .least = (from), .most = (to)
#define DAY AGAIN_SECONDS(86400)

/* The defaults are in settings.c. Rows are applied in this order, so a policy's fields win over its
 * text, and "breaker: false" over a breaker-policy. */
/* clang-format off */
const setting setting_table[] = {
    {"config", "FILE", parse_text, COMMAND_LINE(config),
     .help = "read settings and routes from YAML; flags win"},
    {"check", NULL, parse_switch, COMMAND_LINE(only_checks),
     .help = "check the settings, print them resolved, and exit"},
    {"upstream", "URL", parse_origins, PROXY(upstreams), .shape = LIST,
     .help = "http[s]://HOST[:PORT][/BASE], or unix:PATH;\nrepeat it for each replica"},
    {"health-path", "PATH", parse_health_path, PROXY(health_path),
     .help = "probe each endpoint there once a second"},
    {"listen", "HOST:PORT", parse_address, PROXY(listen), .reload = NEEDS_RESTART,
     .help = "for clients; or unix:PATH (127.0.0.1:8080)"},
    {"tls-cert", "FILE", parse_readable_file, PROXY(tls_cert),
     .help = "serve TLS with this PEM certificate chain"},
    {"tls-key", "FILE", parse_readable_file, PROXY(tls_key),
     .help = "its private key, unless that is in the same file"},
    {"cacert", "FILE", parse_readable_file, PROXY(cacert),
     .help = "trust these certificates and no others"},
    {"preserve-host", NULL, parse_switch, ROUTE(preserve_host),
     .help = "pass on the client's Host"},
    {"stream", "auto|on|off", parse_stream, ROUTE(stream),
     .help = "pass a reply on as it arrives (auto)"},
    {"workers", "N", parse_count, PROXY(workers), RANGE(1, 256), .reload = NEEDS_RESTART,
     .help = "event loops (1)"},

    {"policy", "TEXT", parse_policy, ROUTE(policy), .shape = PAIRS, .letter = 'p',
     .heading = "Retrying",
     .help = "laid over attempts=5,delay=1s,timeout=60s"},
    {"attempts", "N", parse_policy_field, ROUTE(policy),
     .help = "the first included, or unlimited (5)"},
    {"timeout", "TIME", parse_policy_field, ROUTE(policy),
     .help = "for one attempt (60s)"},
    {"deadline", "TIME", parse_policy_field, ROUTE(policy),
     .help = "for all attempts and waits"},
    {"delay", "TIME", parse_policy_field, ROUTE(policy),
     .help = "the longest first wait (1s)"},
    {"max-delay", "TIME", parse_policy_field, ROUTE(policy),
     .help = "the longest of any wait (30s)"},
    {"backoff", "KIND", parse_policy_field, ROUTE(policy),
     .help = "exponential, linear or fixed"},
    {"factor", "N", parse_policy_field, ROUTE(policy),
     .help = "the growth of an exponential backoff (2)"},
    {"jitter", "KIND", parse_policy_field, ROUTE(policy),
     .help = "full, equal, decorrelated or none"},
    {"max-retry-after", "TIME", parse_policy_field, ROUTE(policy),
     .help = "a longer Retry-After ends the retries (60s)"},
    {"retry-on", "LIST|none", parse_retry_on, ROUTE(retry_on), .shape = LIST,
     RANGE(400, LAST_STATUS),
     .help = "only these, as in 429,502-504,timeout,reset"},
    {"idempotent", NULL, parse_switch, ROUTE(is_idempotent),
     .help = "requests are safe to repeat, whatever the method"},
    {"resend-on", "LIST|none", parse_resend_on, ROUTE(resend_on), .shape = LIST,
     RANGE(400, LAST_STATUS),
     .help = "statuses that did no work: resend even a POST"},
    {"budget", "NAME|PATH", parse_budget, ROUTE(budget.place),
     .help = "share the retry budget with other processes"},
    {"budget-policy", "TEXT", parse_budget_policy, ROUTE(budget), .shape = PAIRS,
     .help = "such as percent=10,reserve=50; or off"},
    {"breaker-policy", "TEXT", parse_breaker_policy, ROUTE(breaker), .shape = PAIRS,
     .help = "turn the breaker on, as in failures=5,cooldown=10s"},
    {"breaker", NULL, parse_switch, ROUTE(has_breaker),
     .help = "fail fast after 5 failures in a row"},
    {"upstream-dedupes", NULL, parse_switch, ROUTE(upstream_dedupes),
     .help = "the upstream honours keys: resend keyed writes"},
    {"hedge", "TIME|auto", parse_hedge, ROUTE(hedge_delay), RANGE(AGAIN_MS(1), DAY),
     .help = "send a slow read a second time; or off (off)"},

    {"concurrency", "N|auto", parse_concurrency, ROUTE(concurrency), RANGE(1, 1000000),
     .heading = "Overload and rate limits",
     .help = "the most attempts at the upstream; or off (off)"},
    {"rate", "N/s|auto", parse_rate, ROUTE(rate),
     .help = "space attempts out, as in 600/m,burst=10; or off (off)"},
    {"queue-timeout", "TIME", parse_queue_timeout, ROUTE(queue_timeout), RANGE(0, DAY),
     .help = "the longest wait for a turn; 0 is no queue (30s)"},
    {"fleet", "URL", parse_secret_url, PROXY(fleet), .reload = TEXT_NEEDS_RESTART,
     .help = "share budgets and rates through redis://HOST:PORT"},
    {"fleet-name", "NAME", parse_text, PROXY(fleet_name), .reload = TEXT_NEEDS_RESTART,
     .help = "the same on all proxies that share them"},

    {"store", "PATH|URI", parse_store, PROXY(store), .reload = TEXT_NEEDS_RESTART,
     .heading = "Idempotency keys",
     .help = "a SQLite file or postgresql://...; or AGAIN_STORE"},
    {"require-key", NULL, parse_switch, ROUTE(require_key),
     .help = "refuse a POST or PATCH without a key; or any\nof --key-methods, if that is given"},
    {"key-header", "NAME|none", parse_key_header, ROUTE(key_header),
     .help = "the header that holds the key (Idempotency-Key)"},
    {"key-methods", "LIST|none", parse_key_methods, ROUTE(key_methods), .shape = LIST,
     .help = "whose keys count (POST,PATCH,PUT,DELETE)"},
    {"scope-header", "NAME", parse_scope_header, ROUTE(scope_headers), .shape = LIST,
     .needs_store = true,
     .help = "says whose key it is, and that they may all read\nits reply; repeatable"},
    {"scope-cookie", "NAME", parse_scope_cookie, ROUTE(scope_cookie), .needs_store = true,
     .help = "this one cookie says whose key it is"},
    {"scope-claim", "NAME", parse_scope_claim, ROUTE(scope_claim), .needs_store = true,
     .help = "this claim of a bearer JWT does (sub)"},
    {"ignore-header", "LIST|none", parse_ignore_headers, ROUTE(ignore_headers), .shape = LIST,
     .needs_store = true,
     .help = "changes between tries, and is no credential"},
    {"key-wait", "TIME", parse_duration, ROUTE(key_wait), RANGE(0, DAY), .needs_store = true,
     .help = "a duplicate waits for the first request (10s)"},
    {"lease", "TIME", parse_duration, PROXY(keys.lease), RANGE(AGAIN_MS(100), DAY),
     .needs_store = true, .reload = NEEDS_RESTART,
     .help = "from a crash until its keys are in doubt (30s)"},
    {"retention", "TIME", parse_duration, PROXY(keys.retention),
     RANGE(AGAIN_MS(100), AGAIN_UNLIMITED), .needs_store = true, .reload = NEEDS_RESTART,
     .help = "keep replies for this long (24h)"},
    {"keep-keys", "TIME", parse_duration, PROXY(keys.keep_keys),
     RANGE(AGAIN_MS(100), AGAIN_UNLIMITED), .needs_store = true, .reload = NEEDS_RESTART,
     .help = "refuse repeats for this long (30d, or --retention\nif that is given)"},
    {"release-on", "LIST|none", parse_release_on, ROUTE(release_on), .shape = LIST,
     RANGE(300, LAST_STATUS), .needs_store = true,
     .help = "statuses that did no work (401,403,429, and 503\nwith Retry-After)"},

    {"max-body", "SIZE", parse_size, ROUTE(max_body), RANGE(0, INT64_MAX), .heading = "Operating",
     .help = "of a request (64M)"},
    {"max-headers", "SIZE", parse_head_size, PROXY(limits.max_headers),
     RANGE(LEAST_MAX_HEADERS, MOST_MAX_HEADERS),
     .help = "of a request's head, or a reply's (32K)"},
    {"max-memory", "SIZE", parse_size, PROXY(max_memory), RANGE(1 << 20, INT64_MAX),
     .help = "for all buffered bodies together (256M)"},
    {"max-connections", "N", parse_count, PROXY(limits.max_connections), RANGE(1, 1000000),
     .help = "from clients (4096)"},
    {"client-timeout", "TIME", parse_duration, PROXY(limits.client_timeout),
     RANGE(AGAIN_MS(100), DAY),
     .help = "for a request's head, or a stalled body (30s)"},
    {"idle-timeout", "TIME", parse_duration, PROXY(limits.idle_timeout), RANGE(AGAIN_MS(100), DAY),
     .help = "between requests, or for a stalled reader (75s)"},
    {"drain-timeout", "TIME", parse_duration, PROXY(drain_timeout), RANGE(0, DAY),
     .help = "for running requests after SIGTERM (30s)"},
    {"reuse-port", NULL, parse_switch, PROXY(reuse_port), .reload = NEEDS_RESTART,
     .help = "let a new proxy bind the ports while this one runs"},
    {"admin", "HOST:PORT", parse_address, PROXY(admin), .reload = NEEDS_RESTART,
     .help = "for /healthz, /readyz and /metrics; or unix:PATH"},
    {"cors-origin", "LIST", parse_cors_origins, PROXY(cors_origins), .shape = LIST,
     .help = "pages that may read the proxy's own replies; or *"},
    {"access-log", "PATH", parse_log_path, PROXY(access_log), .reload = TEXT_NEEDS_RESTART,
     .help = "write JSON lines; - is stdout"},
    {0},
};
/* clang-format on */

const setting *setting_find(const char *name)
{
    for (const setting *row = setting_table; row->name; row++)
        if (strcmp(row->name, name) == 0)
            return row;
    return NULL;
}
