#include "options.h"

#include "bounds.h"
#include "fields.h"
#include "flags.h"
#include "places.h"
#include "shared_budget.h"
#include "store.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DAY AGAIN_SECONDS(86400)
enum { MOST_WORKERS = 256, MOST_CONNECTIONS = 1000000 };
enum { LEAST_HEADERS = 8 << 10, MOST_HEADERS = 256 << 10 };

static options chosen = {
    .workers = 1,
    .policy.timeout = AGAIN_SECONDS(60),
    .keys = {.lease = AGAIN_SECONDS(30), .max_result_size = MOST_BUFFERED_REPLY + 2 * MOST_HEADERS},
    .key_wait = AGAIN_SECONDS(10),
    .max_body = 64 << 20,
    .max_headers = 32 << 10,
    .max_connections = 4096,
    .client_timeout = AGAIN_SECONDS(30),
    .idle_timeout = AGAIN_SECONDS(75),
    .drain_timeout = AGAIN_SECONDS(30),
};
const options *const config = &chosen;

/* What is needed only while the flags are read. */
typedef struct reading {
    budget_choice budget;
    const char *store, *release_on;
    const char *needs_store; /* the name of a flag that does */
    size_t scope_header_count;
} reading;

static void take_place(void *into, const char *name, const char *value)
{
    (void)into;
    if (is_word(name, "listen"))
        chosen.listen = address_from_flag(name, value);
    else if (is_word(name, "admin"))
        chosen.admin = address_from_flag(name, value);
    else if (chosen.upstream)
        die("there can be only one --upstream");
    else
        chosen.upstream = origin_from_flag(name, value);
}

static void take_path(void *into, const char *name, const char *value)
{
    reading *read = into;
    if (is_word(name, "store"))
        read->store = value;
    else if (is_word(name, "budget"))
        read->budget.place = value;
    else if (is_word(name, "access-log"))
        chosen.access_log = value;
    else if (access(chosen.cacert = value, R_OK) != 0)
        die("--cacert: cannot read %s: %s", value, strerror(errno));
}

static void take_switch(void *into, const char *name, const char *value)
{
    static again_breaker breaker;
    (void)into, (void)value;
    chosen.preserve_host |= is_word(name, "preserve-host");
    chosen.upstream_dedupes |= is_word(name, "upstream-dedupes");
    chosen.require_key |= is_word(name, "require-key");
    if (is_word(name, "breaker"))
        chosen.guards.breaker = &breaker;
}

static void take_policy(void *into, const char *name, const char *value)
{
    char why[WHY_SIZE];
    if (is_word(name, "budget-policy"))
        budget_choose_policy(&((reading *)into)->budget, value);
    else if (again_policy_parse(&chosen.policy, value, why, sizeof why) != 0)
        die("--policy: %s", why);
}

static void take_max_headers(void *into, const char *name, const char *value)
{
    (void)into;
    int64_t size = flag_size(name, value);
    if (size < LEAST_HEADERS || size > MOST_HEADERS)
        die("--%s must be from %dK to %dK", name, LEAST_HEADERS >> 10, MOST_HEADERS >> 10);
    chosen.max_headers = (size_t)size;
}

static void take_limit(void *into, const char *name, const char *value)
{
    (void)into;
    if (is_word(name, "workers"))
        chosen.workers = (unsigned)flag_number(name, value, 1, MOST_WORKERS);
    else if (is_word(name, "max-connections"))
        chosen.max_connections = (unsigned)flag_number(name, value, 1, MOST_CONNECTIONS);
    else if (is_word(name, "max-body"))
        chosen.max_body = flag_size(name, value);
    else if (is_word(name, "client-timeout"))
        chosen.client_timeout = flag_duration(name, value, AGAIN_MS(100), DAY);
    else if (is_word(name, "idle-timeout"))
        chosen.idle_timeout = flag_duration(name, value, AGAIN_MS(100), DAY);
    else
        chosen.drain_timeout = flag_duration(name, value, 0, DAY);
}

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

/* Sorted and without repeats, so that however they are spelled, a caller has the same scope. */
static void add_scope_header(reading *read, const char *value)
{
    buffer trimmed = {0};
    fields_add(&trimmed, value, "");
    for (char *at = trimmed.data; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!is_token(trimmed.data) || read->scope_header_count == MOST_SCOPE_HEADERS)
        die("--scope-header needs one header's name, and can be given %d times",
            MOST_SCOPE_HEADERS);
    if (field_is_among((field){trimmed.data, ""}, chosen.scope_headers))
        buffer_clear(&trimmed);
    else
        chosen.scope_headers[read->scope_header_count++] = trimmed.data;
    qsort(chosen.scope_headers, read->scope_header_count, sizeof(char *), by_name);
}

static void take_key_setting(void *into, const char *name, const char *value)
{
    reading *read = into;
    read->needs_store = name;
    if (is_word(name, "scope-header"))
        add_scope_header(read, value);
    else if (is_word(name, "release-on"))
        read->release_on = value;
    else if (is_word(name, "key-wait"))
        chosen.key_wait = flag_duration(name, value, 0, DAY);
    else if (is_word(name, "lease"))
        chosen.keys.lease = flag_duration(name, value, AGAIN_MS(100), DAY);
    else
        chosen.keys.retention = flag_duration(name, value, AGAIN_MS(100), AGAIN_UNLIMITED);
}

static const flag flags[] = {
    {"upstream", 0, true, take_place},
    {"listen", 0, true, take_place},
    {"admin", 0, true, take_place},
    {"cacert", 0, true, take_path},
    {"budget", 0, true, take_path},
    {"store", 0, true, take_path},
    {"access-log", 0, true, take_path},
    {"preserve-host", 0, false, take_switch},
    {"breaker", 0, false, take_switch},
    {"upstream-dedupes", 0, false, take_switch},
    {"require-key", 0, false, take_switch},
    {"policy", 'p', true, take_policy},
    {"budget-policy", 0, true, take_policy},
    {"scope-header", 0, true, take_key_setting},
    {"key-wait", 0, true, take_key_setting},
    {"lease", 0, true, take_key_setting},
    {"retention", 0, true, take_key_setting},
    {"release-on", 0, true, take_key_setting},
    {"workers", 0, true, take_limit},
    {"max-body", 0, true, take_limit},
    {"max-headers", 0, true, take_max_headers},
    {"max-connections", 0, true, take_limit},
    {"client-timeout", 0, true, take_limit},
    {"idle-timeout", 0, true, take_limit},
    {"drain-timeout", 0, true, take_limit},
    {NULL, 0, false, NULL},
};

static void choose_release_statuses(const char *list)
{
    static const char gaps[] = ", \t\r\n";
    if (!list)
        list = chosen.upstream_dedupes ? "401,403,408,409,429,503" : "401,403,408,429,503";
    if (is_word(list, "none"))
        return;
    const char *at = list + strspn(list, gaps);
    do {
        char *end;
        long status = strtol(at, &end, 10);
        if (status < 300 || status > 599 || !strchr(gaps, *end))
            die("--release-on needs statuses from 300 to 599, such as 429,503, or none; not \"%s\"",
                list);
        chosen.releases_on[status] = true;
        at = end + strspn(end, gaps);
    } while (*at);
}

static again_budget *choose_budget(const budget_choice *choice)
{
    static again_budget own;
    if (choice->place)
        return budget_open(choice);
    again_budget_init(&own, &choice->settings);
    return choice->off ? NULL : &own;
}

/* A request can need its client, a spool and the upstream. */
static void fit_descriptor_limit(void)
{
    enum { EACH_CONNECTION = 3, EACH_WORKER = 16, OTHERS = 400 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t fixed = OTHERS + (rlim_t)EACH_WORKER * chosen.workers;
    rlim_t spare = limit.rlim_cur > 2 * fixed ? limit.rlim_cur - fixed : limit.rlim_cur / 2;
    if (spare / EACH_CONNECTION >= chosen.max_connections)
        return;
    chosen.max_connections = (unsigned)(spare / EACH_CONNECTION);
    say("the limit on open files allows only %u connections; raise it for more",
        chosen.max_connections);
}

void options_read(int argc, char **argv)
{
    reading read = {0};
    if (*flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &read) || !chosen.upstream)
        die("give options only, and the service as --upstream URL; see again-proxy --help");
    if (!chosen.listen.size)
        chosen.listen = address_from_flag("listen", "8080");
    chosen.store = store_place(read.store);
    if (read.needs_store && !chosen.store)
        die("--%s needs --store or AGAIN_STORE", read.needs_store);
    if (chosen.require_key && !chosen.store && !chosen.upstream_dedupes)
        die("with --require-key, something must honour the keys: add --store or "
            "--upstream-dedupes");
    choose_release_statuses(read.release_on);
    chosen.guards.budget = choose_budget(&read.budget);
    fit_descriptor_limit();
}
