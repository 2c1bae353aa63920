/* The defaults, the settings' memory, and the checks that concern more than one setting. */
#include "config/settings.h"

#include "flags.h"
#include "http/body.h"
#include "store.h"

#include <again/fleet.h>
#include <again/http.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct owned_block {
    struct owned_block *next;
    max_align_t data[];
} owned_block;

static const char default_listen[] = "127.0.0.1:8080";
static const settings defaults = {
    .keys = {.max_result_size = LARGEST_BUFFERED_REPLY + 2 * MOST_MAX_HEADERS},
    .trusted_proxies.has_private = true,
    .workers = 1,
    .max_memory = 256 << 20,
    .limits = {.max_headers = 32 << 10,
               .max_connections = 4096,
               .client_timeout = AGAIN_SECONDS(30),
               .idle_timeout = AGAIN_SECONDS(75)},
    .drain_timeout = AGAIN_SECONDS(30),
    .default_route = {.name = DEFAULT_ROUTE_NAME,
                      .policy.timeout = AGAIN_SECONDS(60),
                      /* One request's retries must not be enough to refuse everyone else. */
                      .breaker.flags = AGAIN_BREAKER_ONCE_PER_CALL,
                      .has_concurrency = true,
                      .priority = AGAIN_USUAL_PRIORITY,
                      .queue_timeout = AGAIN_SECONDS(30),
                      .stream = SWITCH_AUTO,
                      .stall = AGAIN_UNLIMITED,
                      .key_header = "Idempotency-Key",
                      .key_methods = {"POST", "PATCH", "PUT", "DELETE"},
                      .max_body = 64 << 20,
                      .key_wait = AGAIN_SECONDS(10)},
};

/* Some servers accept a method in any letter case. */
bool route_takes_keys(const route *rules, const char *method)
{
    for (const char *const *listed = rules->key_methods; *listed; listed++)
        if (**listed == (*method & ~' ') && strcasecmp(*listed, method) == 0)
            return rules->key_header[0] != '\0';
    return false;
}

/* PUT and DELETE are safe to repeat without a key, so they need one only if the operator says so.
 */
bool route_requires_key(const route *rules, const char *method)
{
    return rules->require_key && route_takes_keys(rules, method) &&
           (rules->has_key_methods || !again_http_is_idempotent(method));
}

settings *settings_new(void)
{
    settings *self = malloc(sizeof *self);
    if (self)
        memcpy(self, &defaults, sizeof *self);
    return self;
}

void *settings_allocate(settings *self, size_t size)
{
    owned_block *block = calloc(1, sizeof *block + size);
    if (!block)
        return NULL;
    block->next = self->blocks;
    self->blocks = block;
    return block->data;
}

char *settings_keep(settings *self, const char *text, size_t size)
{
    char *copy = settings_allocate(self, size + 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

static void free_blocks(settings *self)
{
    while (self->blocks) {
        owned_block *first = self->blocks;
        self->blocks = first->next;
        free(first);
    }
}

settings *settings_hold(settings *self)
{
    (self->top ? self->top : self)->other_holders++;
    return self;
}

void settings_free(settings *self)
{
    settings *top = self && self->top ? self->top : self;
    if (!top || top->other_holders-- > 0)
        return;
    for (size_t i = 0; i < top->service_count; i++)
        free_blocks(top->services[i]);
    free_blocks(top);
    free(top);
}

bool settings_fill_in(settings *self, char *why)
{
    if (self->is_filled_in)
        return true;
    self->is_filled_in = true;
    self->keys = again_keys_settings_resolve(&self->keys); /* for --check to show */
    const char *inherited = store_from_environment();
    if (!self->store && inherited) {
        self->store = settings_keep(self, inherited, strlen(inherited));
        if (!self->store)
            return refuse_value(why, "out of memory");
    }
    return self->listen.size || read_address("--listen", default_listen, &self->listen, why);
}

/* Notes the setting that is at fault, and returns `why` for its message. */
static char *note_fault(settings *self, const char *name, char *why)
{
    self->at_fault.name = name;
    return why;
}

static bool has_port_zero(const address *place)
{
    return place->any.sa_family != AF_UNIX &&
           (place->any.sa_family == AF_INET6 ? place->v6.sin6_port : place->v4.sin_port) == 0;
}

static bool check_locations(settings *self, char *why)
{
    if (self->upstreams.count == 0)
        return refuse_value(why, "give the service as --upstream URL, or as upstream in the file "
                                 "of --config; see again-proxy --help");
    if (address_equals(&self->admin, &self->listen) && !has_port_zero(&self->admin))
        return refuse_value(note_fault(self, "admin", why),
                            "--listen and --admin are both %s; give each an address of its own",
                            address_format(&self->admin).text);
    const char *mistake = self->store ? store_mistake(self->store) : NULL;
    return !mistake || refuse_value(note_fault(self, "store", why), "%s", mistake);
}

static bool check_fleet(settings *self, char *why)
{
    if (!self->fleet)
        return !self->fleet_name ||
               refuse_value(note_fault(self, "fleet-name", why), "--fleet-name needs --fleet");
    note_fault(self, "fleet", why);
    if (!self->fleet_name)
        return refuse_value(why, "--fleet needs --fleet-name, the same on all proxies that share");
#ifdef HAS_FLEET
    again_fleet_settings wanted = {.url = self->fleet, .name = self->fleet_name};
    return again_fleet_check(&wanted, why, WHY_SIZE) == 0;
#else
    return refuse_value(why, "this again-proxy was built without hiredis, which --fleet needs");
#endif
}

/* This only chooses the message. OpenSSL judges the key itself. */
static bool has_private_key(const char *path)
{
    enum { LINE_SIZE = 256, MOST_LINES = 100000 };
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[LINE_SIZE];
    bool is_found = false;
    for (int count = 0; !is_found && count < MOST_LINES && fgets(line, sizeof line, file); count++)
        is_found = strstr(line, "PRIVATE KEY-----") != NULL;
    (void)fclose(file);
    return is_found;
}

static bool find_key(settings *self, const char *cert_name, const char *cert, const char *key_name,
                     const char **key, char *why)
{
    if (*key && !cert)
        return refuse_value(note_fault(self, key_name, why), "--%s needs --%s", key_name,
                            cert_name);
    if (cert && !*key) {
        if (!has_private_key(cert))
            return refuse_value(note_fault(self, cert_name, why),
                                "--%s needs --%s, since %s holds no private key", cert_name,
                                key_name, cert);
        *key = cert;
    }
    return true;
}

/* A slip in a URL must not turn mutual TLS into clear text. */
static bool check_upstreams_have_tls(settings *self, char *why)
{
    for (size_t i = 0; self->upstream_cert && i < self->upstreams.count; i++)
        if (!self->upstreams.items[i]->is_tls)
            return refuse_value(note_fault(self, "upstream-cert", why),
                                "--upstream-cert needs every upstream to be https");
    return true;
}

static bool finish_tls(settings *self, char *why)
{
    return find_key(self, "tls-cert", self->tls_cert, "tls-key", &self->tls_key, why) &&
           find_key(self, "upstream-cert", self->upstream_cert, "upstream-key", &self->upstream_key,
                    why) &&
           check_upstreams_have_tls(self, why);
}

static bool name_upstreams(settings *self, char *why)
{
    for (size_t i = 0; self->upstream_name && i < self->upstreams.count; i++) {
        origin *named = settings_allocate(self, sizeof *named);
        if (!named)
            return refuse_value(why, "out of memory");
        *named = *self->upstreams.items[i];
        memcpy(named->server_name, self->upstream_name->host, sizeof named->server_name);
        memcpy(named->alias, self->upstream_name->authority, sizeof named->alias);
        self->upstreams.items[i] = named;
    }
    return true;
}

static bool check_health_port(settings *self, char *why)
{
    health_url page;
    bool has_port = self->health_path && health_url_read(self->health_path, &page) && page.port;
    for (size_t i = 0; has_port && i < self->upstreams.count; i++)
        if (self->upstreams.items[i]->fixed.any.sa_family == AF_UNIX)
            return refuse_value(
                note_fault(self, "health-path", why),
                "--health-path cannot have a port, since an upstream is a Unix socket");
    return true;
}

static bool check_retention(settings *self, char *why)
{
    return self->keys.keep_keys >= self->keys.retention ||
           refuse_value(note_fault(self, "keep-keys", why),
                        "--keep-keys must be at least --retention, since a reply needs its key");
}

static void release_on_default_statuses(route *rules)
{
    static const int statuses[] = {401, 403, 429};
    rules->release_on = (status_set){0};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        status_set_add(&rules->release_on, statuses[i]);
    /* From an upstream that honours keys, 409 says that the first request is still running. */
    if (rules->upstream_dedupes)
        status_set_add(&rules->release_on, 409);
}

/* A budget's file holds one set of settings. Returns another route that names the same file with
 * different ones, or NULL. */
static const route *find_budget_conflict(const settings *self, const route *rules)
{
    const budget_choice *own = &rules->budget;
    if (!rules->has_own_budget || !own->place || !own->has_settings)
        return NULL;
    for (const route *next = self->routes; next <= rules; next++) {
        const route *other = next < rules ? next : &self->default_route;
        const budget_choice *its = &other->budget;
        if (its->place && its->has_settings && strcmp(its->place, own->place) == 0)
            return strcmp(budget_settings_text(its).text, budget_settings_text(own).text) != 0
                       ? other
                       : NULL;
    }
    return NULL;
}

static bool check_route(settings *self, const route *rules, char *why)
{
    if (rules->needs_store && !self->store)
        return refuse_value(note_fault(self, rules->needs_store, why),
                            "--%s needs --store or AGAIN_STORE", rules->needs_store);
    if (rules->require_key && !self->store && !rules->upstream_dedupes)
        return refuse_value(note_fault(self, "require-key", why),
                            "with --require-key, something must honour the keys: add --store or "
                            "--upstream-dedupes");
    if (again_policy_check(&rules->policy, note_fault(self, "policy", why), WHY_SIZE) != 0)
        return false;
    const route *conflicting = find_budget_conflict(self, rules);
    if (conflicting)
        return refuse_value(note_fault(self, "budget", why),
                            "the budget %s has another budget-policy than in route %s",
                            rules->budget.place, conflicting->name);
    const char *mistake = budget_mistake(&rules->budget);
    return !mistake || refuse_value(note_fault(self, "budget", why), "%s", mistake);
}

/* The longest that all of a policy's backoffs can take. */
static again_ns sum_of_backoffs(const again_policy *policy)
{
    enum { MOST_SUMMED = 100 }; /* later windows are taken to be as long as that one */
    int64_t retries = again_policy_resolve(policy).attempts - 1;
    double sum = 0;
    for (int64_t retry = 1; retry <= retries && retry <= MOST_SUMMED; retry++)
        sum += (double)again_policy_window(policy, retry) *
               (retry < MOST_SUMMED ? 1 : (double)(retries - retry + 1));
    return sum < (double)AGAIN_UNLIMITED ? (again_ns)sum : AGAIN_UNLIMITED;
}

/* The automatic limit moves a wait from the upstream's queue into ours, so by default it allows as
 * long as the attempt could have waited there. In an outage a request waits as long as its retries
 * could have. A breaker is a wish to fail fast, so with one it does not wait. */
static void finish_waits(route *rules)
{
    rules->longest_wait = rules->queue_timeout;
    if (!rules->has_queue_timeout && rules->concurrency == 0 &&
        rules->policy.timeout > rules->longest_wait)
        rules->longest_wait = rules->policy.timeout;
    rules->hold = rules->has_breaker ? 0 : sum_of_backoffs(&rules->policy);
    if (rules->hold > rules->longest_wait)
        rules->hold = rules->longest_wait;
}

static bool add_cautious_rules(settings *self, route *rules, char *why)
{
    const route *top = &self->default_route;
    route *cautious = settings_allocate(self, sizeof *cautious);
    if (!cautious)
        return refuse_value(why, "out of memory");
    *cautious = *rules;
    cautious->is_idempotent &= top->is_idempotent;
    cautious->upstream_dedupes &= top->upstream_dedupes;
    for (size_t i = 0; i < COUNT_OF(top->release_on.bits); i++) {
        cautious->resend_on.bits[i] &= top->resend_on.bits[i];
        cautious->release_on.bits[i] &= top->release_on.bits[i];
    }
    if (cautious->priority < top->priority)
        cautious->priority = top->priority;
    cautious->cautious = NULL;
    rules->cautious = cautious;
    return true;
}

static bool finish_route(settings *self, route *rules, char *why)
{
    /* The proxy carries many clients' traffic, so a fixed reserve would cover little of a short
     * outage. By default its reserve grows with the traffic. */
    if (!rules->budget.has_reserve)
        rules->budget.settings.reserve_time = PROXY_RESERVE_TIME;
    if (!rules->has_release_on)
        release_on_default_statuses(rules);
    /* A status that did no work, so that a write may be sent again, frees its key too. */
    for (size_t i = 0; i < COUNT_OF(rules->release_on.bits); i++)
        rules->release_on.bits[i] |= rules->resend_on.bits[i];
    self->at_fault.rules = rules;
    if (!check_route(self, rules, why))
        return false;
    finish_waits(rules);
    return add_cautious_rules(self, rules, why);
}

bool settings_finish(settings *self, char *why)
{
    for (size_t i = 0; i < self->upstreams.count; i++)
        self->has_base_path |= self->upstreams.items[i]->base_path[0] != '\0';
    bool is_valid = settings_fill_in(self, why) && check_locations(self, why) &&
                    check_fleet(self, why) && finish_tls(self, why) && name_upstreams(self, why) &&
                    check_health_port(self, why) && check_retention(self, why) &&
                    finish_route(self, &self->default_route, why);
    for (size_t i = 0; is_valid && i < self->route_count; i++)
        is_valid = finish_route(self, &self->routes[i], why);
    return is_valid;
}
