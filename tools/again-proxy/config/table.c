/* Each row describes one setting. The flags, the help, the file's keys, --check and a reload all
 * work from this table. */
#include "config/table.h"

#include "config/lists.h"
#include "flags.h"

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
    {"config", "FILE", &text_kind, COMMAND_LINE(config),
     .help = "read settings, routes and services from YAML"},
    {"check", NULL, &switch_kind, COMMAND_LINE(only_checks),
     .help = "check the settings, print them resolved, and exit"},
    {"upstream", "URL", &origins_kind, PROXY(upstreams),
     .help = "http[s]://HOST[:PORT][/BASE], or unix:PATH;\nrepeat it for each replica"},
    {"health-path", "PATH", &health_path_kind, PROXY(health_path),
     .is_about_upstream = true,
     .help = "probe each endpoint there once a second, as in\n/healthz or :8081/healthz; or grpc"},
    {"listen", "HOST:PORT", &address_kind, PROXY(listen), .reload = NEEDS_RESTART,
     .help = "for clients; or unix:PATH (127.0.0.1:8080)"},
    {"tls-cert", "FILE", &readable_file_kind, PROXY(tls_cert),
     .help = "serve TLS with this PEM certificate chain"},
    {"tls-key", "FILE", &readable_file_kind, PROXY(tls_key),
     .help = "its private key, unless that is in the same file"},
    {"cacert", "FILE", &readable_file_kind, PROXY(cacert),
     .help = "trust these certificates and no others"},
    {"upstream-cert", "FILE", &readable_file_kind, PROXY(upstream_cert),
     .is_about_upstream = true,
     .help = "show the upstream this PEM certificate chain"},
    {"upstream-key", "FILE", &readable_file_kind, PROXY(upstream_key),
     .is_about_upstream = true,
     .help = "its private key, unless that is in the same file"},
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer */
    {"upstream-name", "NAME", &server_name_kind, PROXY(upstream_name),
     .is_about_upstream = true,
     .help = "send and verify this name, not the one in the URL"},
    {"upstream-protocol", "NAME", &protocol_kind, ROUTE(upstream_protocol),
     .help = "http1, http2, or auto: as TLS agrees, and in\nclear text HTTP/2 only for gRPC (auto)"},
    {"forwarded", "auto|on|off", &auto_switch_kind, ROUTE(forwarding.is_own_upstream),
     .is_about_upstream = true,
     .help = "send Via and X-Forwarded-* (auto: to an upstream\nwith a loopback or private address)"},
    {"trusted-proxies", "LIST", &networks_kind, PROXY(trusted_proxies),
     .help = "clients whose X-Forwarded-* are believed (private)"},
    {"preserve-host", NULL, &auto_switch_kind, ROUTE(forwarding.preserve_host),
     .is_about_upstream = true,
     .help = "pass on the client's Host to any upstream"},
    {"stream", "auto|on|off", &auto_switch_kind, ROUTE(stream),
     .help = "pass a reply on as it arrives (auto)"},
    {"stall", "TIME|off", &stall_kind, ROUTE(stall), RANGE(AGAIN_MS(10), AGAIN_UNLIMITED),
     .help = "end a stream or tunnel that is silent this long (off)"},
    {"workers", "N", &count_kind, PROXY(workers), RANGE(1, 256), .reload = NEEDS_RESTART,
     .help = "event loops (1)"},

    {"policy", "TEXT", &policy_kind, ROUTE(policy), .letter = 'p',
     .heading = "Retrying",
     .help = "laid over attempts=5,delay=1s,timeout=60s"},
    {"attempts", "N", &policy_field_kind, ROUTE(policy),
     .help = "the first included, or unlimited (5)"},
    {"timeout", "TIME", &policy_field_kind, ROUTE(policy),
     .help = "for one attempt (60s)"},
    {"deadline", "TIME", &policy_field_kind, ROUTE(policy),
     .help = "from a request's arrival, for all attempts and waits"},
    {"delay", "TIME", &policy_field_kind, ROUTE(policy),
     .help = "the longest first wait (1s)"},
    {"max-delay", "TIME", &policy_field_kind, ROUTE(policy),
     .help = "the longest of any wait (30s)"},
    {"backoff", "KIND", &policy_field_kind, ROUTE(policy),
     .help = "exponential, linear or fixed"},
    {"factor", "N", &policy_field_kind, ROUTE(policy),
     .help = "the growth of an exponential backoff (2)"},
    {"jitter", "KIND", &policy_field_kind, ROUTE(policy),
     .help = "full, equal, decorrelated or none"},
    {"max-retry-after", "TIME", &policy_field_kind, ROUTE(policy),
     .help = "a longer Retry-After ends the retries (60s)"},
    {"retry-on", "LIST|none", &retry_on_kind, ROUTE(retry_on), RANGE(400, LAST_STATUS),
     .help = "only these, as in 429,502-504,timeout,reset,\nand gRPC's names such as UNAVAILABLE"},
    {"idempotent", NULL, &switch_kind, ROUTE(is_idempotent),
     .is_about_upstream = true,
     .help = "requests are safe to repeat, whatever the method"},
    {"resend-on", "LIST|none", &resend_on_kind, ROUTE(resend_on), RANGE(400, LAST_STATUS),
     .is_about_upstream = true,
     .help = "statuses that did no work: resend even a POST"},
    {"budget", "NAME|PATH", &budget_kind, ROUTE(budget.place),
     .help = "share the retry budget with other processes"},
    {"budget-policy", "TEXT", &budget_policy_kind, ROUTE(budget),
     .help = "such as percent=10,reserve=50; or off"},
    {"breaker-policy", "TEXT", &breaker_policy_kind, ROUTE(breaker),
     .help = "turn the breaker on, as in failures=5,cooldown=10s"},
    {"breaker", NULL, &switch_kind, ROUTE(has_breaker),
     .help = "fail fast after 5 failures in a row"},
    {"upstream-dedupes", NULL, &switch_kind, ROUTE(upstream_dedupes),
     .is_about_upstream = true,
     .help = "the upstream honours keys: resend keyed writes"},
    {"hedge", "TIME|auto", &hedge_kind, ROUTE(hedge_delay), RANGE(AGAIN_MS(1), DAY),
     .help = "send a slow read a second time; or off (off)"},

    {"concurrency", "N|auto", &concurrency_kind, ROUTE(concurrency), RANGE(1, 1000000),
     .heading = "Outages, overload and rate limits",
     .help = "the most attempts at the upstream; or off (auto:\nqueue in an outage or an overload)"},
    {"priority", "0-7", &count_kind, ROUTE(priority), RANGE(0, AGAIN_LEAST_URGENT),
     .help = "in that queue, lower goes first (3)"},
    {"caller-header", "NAME|none", &caller_header_kind, ROUTE(caller_header),
     .help = "says who is calling, so that callers take turns"},
    {"rate", "N/s|auto", &rate_kind, ROUTE(rate),
     .help = "space attempts out, as in 600/m,burst=10; or off (off)"},
    {"queue-timeout", "TIME", &queue_timeout_kind, ROUTE(queue_timeout), RANGE(0, DAY),
     .help = "the longest wait for a turn; 0 is no queue (30s, or\nthe timeout for a place under auto, if longer)"},
    {"fleet", "URL", &secret_url_kind, PROXY(fleet), .reload = TEXT_NEEDS_RESTART,
     .help = "share budgets and rates through redis://HOST:PORT"},
    {"fleet-name", "NAME", &text_kind, PROXY(fleet_name), .reload = TEXT_NEEDS_RESTART,
     .help = "the same on all proxies that share them"},

    {"store", "PATH|URI", &store_kind, PROXY(store), .reload = TEXT_NEEDS_RESTART,
     .heading = "Idempotency keys",
     .help = "a SQLite file or postgresql://...; or AGAIN_STORE"},
    {"require-key", NULL, &switch_kind, ROUTE(require_key),
     .help = "refuse a POST or PATCH without a key; or any\nof --key-methods, if that is given"},
    {"key-header", "NAME|none", &key_header_kind, ROUTE(key_header),
     .help = "the header that holds the key (Idempotency-Key)"},
    {"key-methods", "LIST|none", &key_methods_kind, ROUTE(key_methods),
     .help = "whose keys count (POST,PATCH,PUT,DELETE)"},
    {"scope-header", "NAME", &scope_header_kind, ROUTE(scope_headers), .needs_store = true,
     .help = "says whose key it is, and that they may all read\nits reply; repeatable"},
    {"scope-cookie", "NAME", &scope_cookie_kind, ROUTE(scope_cookie), .needs_store = true,
     .help = "this one cookie says whose key it is"},
    {"scope-claim", "NAME", &scope_claim_kind, ROUTE(scope_claim), .needs_store = true,
     .help = "this claim of a bearer JWT does (sub)"},
    {"ignore-header", "LIST|none", &ignore_headers_kind, ROUTE(ignore_headers), .needs_store = true,
     .help = "changes between tries, and is no credential"},
    {"key-wait", "TIME", &duration_kind, ROUTE(key_wait), RANGE(0, DAY), .needs_store = true,
     .help = "a duplicate waits for the first request (10s)"},
    {"lease", "TIME", &duration_kind, PROXY(keys.lease), RANGE(AGAIN_MS(100), DAY),
     .needs_store = true, .reload = NEEDS_RESTART,
     .help = "from a crash until its keys are in doubt (30s)"},
    {"retention", "TIME", &duration_kind, PROXY(keys.retention),
     RANGE(AGAIN_MS(100), AGAIN_UNLIMITED), .needs_store = true, .reload = NEEDS_RESTART,
     .help = "keep replies for this long (24h)"},
    {"keep-keys", "TIME", &duration_with_unit_kind, PROXY(keys.keep_keys),
     RANGE(AGAIN_MS(100), AGAIN_UNLIMITED), .needs_store = true, .reload = NEEDS_RESTART,
     .help = "refuse repeats for this long (30d, or --retention\nif that is given)"},
    {"release-on", "LIST|none", &release_on_kind, ROUTE(release_on),
     RANGE(300, LAST_STATUS), .needs_store = true,
     .is_about_upstream = true,
     .help = "statuses that did no work (401,403,429, and 503\nwith Retry-After)"},

    {"max-body", "SIZE", &size_kind, ROUTE(max_body), RANGE(0, INT64_MAX), .heading = "Operating",
     .help = "of a request (64M)"},
    {"max-headers", "SIZE", &head_size_kind, PROXY(limits.max_headers),
     RANGE(LEAST_MAX_HEADERS, MOST_MAX_HEADERS),
     .help = "of a request's head, or a reply's (32K)"},
    {"max-memory", "SIZE", &size_kind, PROXY(max_memory), RANGE(1 << 20, INT64_MAX),
     .help = "for all buffered bodies together (256M)"},
    {"max-connections", "N", &count_kind, PROXY(limits.max_connections), RANGE(1, 1000000),
     .help = "from clients (4096)"},
    {"client-timeout", "TIME", &duration_kind, PROXY(limits.client_timeout),
     RANGE(AGAIN_MS(100), DAY),
     .help = "for a request's head, or a stalled body (30s)"},
    {"idle-timeout", "TIME", &duration_kind, PROXY(limits.idle_timeout), RANGE(AGAIN_MS(100), DAY),
     .help = "between requests, or for a stalled reader (75s)"},
    {"shutdown-delay", "TIME", &duration_kind, PROXY(shutdown_delay), RANGE(0, DAY),
     .help = "after SIGTERM, fail /readyz but serve this long (0)"},
    {"drain-timeout", "TIME", &duration_kind, PROXY(drain_timeout), RANGE(0, DAY),
     .help = "for running requests after SIGTERM (30s)"},
    {"reuse-port", NULL, &switch_kind, PROXY(reuse_port), .reload = NEEDS_RESTART,
     .help = "let a new proxy bind the ports while this one runs"},
    {"admin", "HOST:PORT", &address_kind, PROXY(admin), .reload = NEEDS_RESTART,
     .help = "for /healthz, /readyz and /metrics; or unix:PATH"},
    {"cors-origin", "LIST", &cors_origins_kind, PROXY(cors_origins),
     .help = "pages that may read the proxy's own replies; or *"},
    {"access-log", "PATH", &log_path_kind, PROXY(access_log), .reload = TEXT_NEEDS_RESTART,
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

bool setting_is_for_process(const setting *row)
{
    if (row->level != FOR_PROXY || is_word(row->name, "listen"))
        return false;
    return row->reload != RELOADS || is_word(row->name, "drain-timeout") ||
           is_word(row->name, "shutdown-delay");
}

/* ---- --help ---- */

static void print_option(FILE *out, const setting *row)
{
    enum { HELP_COLUMN = 30 };
    if (row->heading)
        (void)fprintf(out, "%s:\n", row->heading);
    int column = row->letter ? fprintf(out, "  -%c, ", row->letter) : fprintf(out, "      ");
    column += fprintf(out, "--%s %s ", row->name, row->argument ? row->argument : "");
    for (const char *line = row->help; *line; column = 0) {
        int size = (int)strcspn(line, "\n");
        (void)fprintf(out, "%*s%.*s\n", column < HELP_COLUMN ? HELP_COLUMN - column : 0, "", size,
                      line);
        line += size + (line[size] == '\n');
    }
}

char *settings_help(void)
{
    char *text = NULL;
    size_t size;
    FILE *out = allocated(open_memstream(&text, &size));
    (void)fputs("Usage: again-proxy --upstream URL [OPTION...]\n"
                "       again-proxy --config FILE [OPTION...]\n"
                "Give an HTTP service safe retries, and run each keyed write only once.\n"
                "Each option is also a variable, such as AGAIN_PROXY_MAX_BODY for --max-body.\n\n",
                out);
    for (const setting *row = setting_table; row->name; row++)
        print_option(out, row);
    print_option(out, &(setting){.name = "help", .letter = 'h', .help = "show this"});
    print_option(out, &(setting){.name = "version", .letter = 'V', .help = "show the version"});
    (void)fclose(out);
    return allocated(text);
}

/* ---- --check ---- */

static void show_row(FILE *out, const char *indent, const setting *row, const void *base,
                     const route *rules)
{
    if (!row->kind->show)
        return;
    (void)fprintf(out, "%s%s: ", indent, row->name);
    row->kind->show(&(shown){out, (const char *)base + row->offset, rules});
    (void)fputc('\n', out);
}

/* The top level of several services shows what they share, and the limits that they divide. */
static bool is_shown_in(const settings *self, const setting *row)
{
    if (row->level != FOR_PROXY)
        return false;
    if (self->service_count > 0)
        return setting_is_for_process(row) || is_word(row->name, "max-memory") ||
               is_word(row->name, "max-connections");
    return !self->top || !setting_is_for_process(row);
}

static void show_proxy_rows(FILE *out, const char *indent, const settings *self)
{
    for (const setting *row = setting_table; row->name; row++)
        if (is_shown_in(self, row))
            show_row(out, indent, row, self, NULL);
}

static void show_route_rows(FILE *out, const char *indent, const route *rules)
{
    for (const setting *row = setting_table; row->name; row++)
        if (row->level == FOR_ROUTE)
            show_row(out, indent, row, rules, rules);
}

static void show_pattern(FILE *out, const pattern *one)
{
    if (one->method)
        (void)fprintf(out, "%s ", one->method);
    for (const unsigned char *at = (const unsigned char *)one->path; *at; at++)
        (void)fprintf(out, *at <= ' ' || strchr("%,?#\x7F", *at) ? "%%%02X" : "%c", *at);
}

static void show_header_pattern(FILE *out, const char *indent, const char *text, bool is_hidden)
{
    if (!text)
        return;
    int size = (int)strcspn(text, ":");
    (void)fprintf(out, "%smatch-header: '%.*s%s", indent, size, text, text[size] ? ": " : "");
    const char *value = text + size + (text[size] == ':');
    for (const char *at = is_hidden && *value ? "..." : value; *at; at++)
        (void)fprintf(out, *at == '\'' ? "'%c" : "%c", *at);
    (void)fputs("'\n", out);
}

static void show_routes(FILE *out, const char *indent, const settings *self)
{
    const char *inner = self->top ? "        " : "    ";
    (void)fprintf(out, "%sroutes:\n", indent);
    size_t next = 0;
    for (size_t index = 0; index < self->route_count; index++) {
        (void)fprintf(out, "%s  - name: %s\n%s", indent, self->routes[index].name, inner);
        const char *gap = "match: ";
        for (; next < self->pattern_count && self->patterns[next].route == index; gap = ", ") {
            (void)fputs(gap, out);
            show_pattern(out, &self->patterns[next++]);
        }
        (void)fputc('\n', out);
        show_header_pattern(out, inner, self->patterns[next - 1].header,
                            self->routes[index].hides_header);
        show_route_rows(out, inner, &self->routes[index]);
    }
    (void)fprintf(out, "%s  - name: %s\n", indent, self->default_route.name);
    show_route_rows(out, inner, &self->default_route);
}

static void show_service(FILE *out, const settings *self)
{
    const char *key_space = self->default_route.key_space;
    (void)fprintf(out, "  - name: %s\n    host: %s", self->name, self->hosts ? "" : "any");
    for (const char **host = self->hosts; host && *host; host++)
        (void)fprintf(out, "%s%s", host == self->hosts ? "" : ", ", *host);
    (void)fprintf(out, "\n    inbound: %s\n    key-space: %s\n",
                  self->is_inbound ? "true" : "false", key_space ? key_space : "none");
    show_proxy_rows(out, "    ", self);
    show_routes(out, "    ", self);
}

void settings_report(FILE *out, const settings *self)
{
    show_proxy_rows(out, "", self);
    if (self->service_count == 0) {
        show_routes(out, "", self);
        return;
    }
    (void)fputs("services:\n", out);
    for (size_t i = 0; i < self->service_count; i++)
        show_service(out, self->services[i]);
}
