/* The flags, the variables and the file are first read into entries, which are only text. These are
 * applied in layers: the defaults, the file's top level, the variables, and then the flags. Each
 * service or route starts from the result. Last come the checks that concern several settings. A
 * reload takes the same steps as the start. */
#include "config/load.h"

#include "config/environment.h"
#include "config/services.h"
#include "config/table.h"
#include "route/header_pattern.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

enum { LONGEST_NAME = 64 };

/* ---- Flags ---- */

typedef struct flag_reader {
    settings *owner;
    entry_list flags;
} flag_reader;

static void take_flag(void *into, const char *name, const char *value)
{
    flag_reader *self = into;
    const setting *row = setting_find(name);
    if (is_word(name, "config") && entry_find(self->flags.first, name))
        die("there can be only one --%s", name);
    if (!entry_add(&self->flags, self->owner, (entry){.row = row, .value = value}))
        die("out of memory");
}

static const entry *read_flags(int argc, char **argv, settings *owner)
{
    flag_reader self = {.owner = owner};
    flag flags[MOST_FLAGS + 1] = {0}, *next = flags;
    for (const setting *row = setting_table; row->name; row++) {
        assert(next < flags + MOST_FLAGS);
        *next++ = (flag){row->name, row->letter, row->argument != NULL, take_flag};
    }
    char *help = settings_help();
    char **operands = flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &self);
    free(help);
    if (*operands)
        die("give options only, such as --upstream URL or --config FILE; see again-proxy --help");
    return self.flags.first;
}

/* ---- Layers ---- */

/* The flags, the variables, the file's top level, or one route. */
typedef struct layer {
    settings *owner;
    const entry *entries;
    route *rules;
    char *why;
} layer;

static bool apply_row(const layer *self, const setting *row)
{
    const char *path = self->owner->config;
    char *base = row->level == FOR_ROUTE ? (char *)self->rules : (char *)self->owner;
    bool is_first = true;
    for (const entry *one = self->entries; one; one = one->next) {
        if (one->row != row)
            continue;
        char cause[WHY_SIZE];
        assignment given = {.row = row,
                            .value = one->value,
                            .file = one->line ? path : NULL,
                            .is_first = is_first,
                            .is_alone = is_first && !entry_find(one->next, row->name),
                            .is_hidden = one->variable != NULL,
                            .owner = self->owner,
                            .rules = self->rules,
                            .field = base + row->offset,
                            .why = cause};
        if (row->needs_store)
            self->rules->needs_store = row->name;
        if (!row->kind->parse(&given))
            return refuse_entry(self->why, path, one, cause);
        is_first = false;
    }
    return true;
}

static bool apply_policy_fields(const layer *self)
{
    for (const setting *row = setting_table; row->name; row++)
        if (row->kind == &policy_field_kind && !apply_row(self, row))
            return false;
    return true;
}

/* Settings are applied in the table's order, so the order of the keys means nothing. A policy's
 * text may be valid only together with its separate fields, as in "-p max-delay=100ms --delay
 * 10ms". So if the text fails, the fields are applied and the text is tried again. */
static bool apply_layer(const layer *self)
{
    for (const setting *row = setting_table; row->name; row++)
        if (!apply_row(self, row) &&
            !(row->kind == &policy_kind && apply_policy_fields(self) && apply_row(self, row)))
            return false;
    return true;
}

/* ---- Routes ---- */

static bool is_name(const char *text)
{
    const char *at = text;
    while (isalnum((unsigned char)*at) || (*at && strchr("-_.", *at)))
        at++;
    return !*at && at - text <= LONGEST_NAME;
}

static bool name_route(settings *self, const file_route *given, route *rules, char *why)
{
    const entry *name = given->name.first;
    if (!name)
        return refuse_line(why, self->config, given->line,
                           "this route needs a name, for the log and the metrics");
    if (!is_name(name->value))
        return refuse_line(why, self->config, name->line,
                           "a route's name has up to %d letters, digits, '-', '_' and '.'",
                           LONGEST_NAME);
    if (is_word(name->value, self->default_route.name))
        return refuse_line(why, self->config, name->line,
                           "the name %s is kept for requests that match no route; their settings "
                           "go at the top level",
                           self->default_route.name);
    for (const route *earlier = self->routes; earlier < rules; earlier++)
        if (strcasecmp(earlier->name, name->value) == 0)
            return refuse_line(why, self->config, name->line,
                               "the name %s is repeated from the route on line %zu", name->value,
                               earlier->line);
    rules->name = name->value;
    rules->line = given->line;
    rules->hides_header = given->header.first && given->header.first->variable;
    return true;
}

/* *out is left NULL if the route needs no header. */
static bool keep_header_pattern(settings *self, const entry *given, const char **out, char *why)
{
    if (!given)
        return true;
    char cause[WHY_SIZE], *text = settings_keep(self, given->value, strlen(given->value));
    if (!text)
        return refuse_value(why, "out of memory");
    *out = text;
    return read_header_pattern(text, cause) || refuse_entry(why, self->config, given, cause);
}

static bool add_patterns(settings *self, const file_route *given, const route *rules, char *why)
{
    const entry *first = given->patterns.first;
    if (!first || !first->value)
        return refuse_line(why, self->config, given->line,
                           "route %s needs a match, such as \"match: %s\"", rules->name,
                           given->header.first ? "/*" : "POST /orders/*");
    const char *header = NULL;
    if (!keep_header_pattern(self, given->header.first, &header, why))
        return false;
    size_t earlier_count = self->pattern_count;
    const pattern *shadow = NULL;
    bool can_match = false;
    for (const entry *one = first; one; one = one->next) {
        char cause[WHY_SIZE], *text = settings_keep(self, one->value, strlen(one->value));
        pattern *added = &self->patterns[self->pattern_count++];
        if (!text)
            return refuse_value(why, "out of memory");
        if (!read_pattern(text, added, cause))
            return refuse_entry(why, self->config, one, cause);
        added->header = header;
        added->route = (size_t)(rules - self->routes);
        shadow = can_match ? NULL : pattern_find_shadow(self->patterns, earlier_count, added);
        can_match = !shadow;
    }
    if (can_match)
        return true;
    const route *winner = &self->routes[shadow->route];
    return refuse_line(why, self->config, first->line,
                       "route %s can never match, since earlier routes take all its requests; put "
                       "it before %s, on line %zu",
                       rules->name, winner->name, winner->line);
}

/* A route that sets a guard gets one of its own, and otherwise shares the default route's. */
static void separate_guards(route *rules, const entry *entries)
{
    rules->has_own_breaker =
        entry_find(entries, "breaker") || entry_find(entries, "breaker-policy");
    rules->has_own_concurrency = entry_find(entries, "concurrency");
    rules->has_own_rate = entry_find(entries, "rate");
    rules->has_own_hedge = entry_find(entries, "hedge");
    rules->has_own_budget = entry_find(entries, "budget") || entry_find(entries, "budget-policy");
    if (rules->has_own_budget) {
        rules->budget.place = NULL;
        rules->budget.has_settings &= !rules->budget.off;
        rules->budget.off = false;
    }
}

static bool add_routes(settings *self, const config_file *file, char *why)
{
    self->routes = settings_allocate(self, file->route_count * sizeof *self->routes);
    self->patterns = settings_allocate(self, file->pattern_count * sizeof *self->patterns);
    if (!self->routes || !self->patterns)
        return refuse_value(why, "out of memory");
    for (const file_route *given = file->routes; given; given = given->next) {
        route *rules = &self->routes[self->route_count++];
        *rules = self->default_route;
        separate_guards(rules, given->entries.first);
        if (!name_route(self, given, rules, why) || !add_patterns(self, given, rules, why) ||
            !apply_layer(&(layer){self, given->entries.first, rules, why}))
            return false;
    }
    return true;
}

/* The variables, the flags or a service. A named budget contradicts a budget-policy of off, so if
 * this layer gives one of them, it undoes the other in the layers below. */
static bool apply_overrides(settings *self, const entry *entries, char *why)
{
    route *rules = &self->default_route;
    const entry *policy = entry_find(entries, "budget-policy");
    if (policy && is_word(policy->value, "off"))
        rules->budget.place = NULL;
    if (rules->budget.off && entry_find(entries, "budget"))
        rules->budget = (budget_choice){0};
    return apply_layer(&(layer){self, entries, rules, why});
}

static bool apply_layers(settings *self, const config_file *file, char *why)
{
    return apply_layer(&(layer){self, file->top_level.first, &self->default_route, why}) &&
           apply_overrides(self, self->variables, why) && apply_overrides(self, self->flags, why) &&
           (!file->routes || add_routes(self, file, why));
}

/* ---- Mistakes that involve several settings ---- */

static bool is_about(const entry *one, const char *name)
{
    return strcmp(one->row->name, name) == 0 ||
           (one->row->kind == &policy_field_kind && strcmp(name, "policy") == 0);
}

static const entry *last_about(const entry *first, const char *name)
{
    const entry *found = NULL;
    for (const entry *one = first; one; one = one->next)
        found = is_about(one, name) ? one : found;
    return found;
}

/* settings_finish, but its message gives the line at fault if the file has one. `own` is the
 * part of the file that has these settings: all of it, or a service. */
static bool finish(settings *self, const config_file *file, const config_file *own, char *why)
{
    char cause[WHY_SIZE];
    if (settings_finish(self, cause))
        return true;
    const char *name = self->at_fault.name ? self->at_fault.name : "";
    const route *rules = self->routes;
    for (const file_route *given = own->routes; given; given = given->next, rules++) {
        const entry *found = last_about(given->entries.first, name);
        if (rules == self->at_fault.rules)
            return refuse_line(why, self->config, found ? found->line : given->line,
                               "in route %s, %s", rules->name, cause);
    }
    const entry *found = last_about(own->top_level.first, name);
    if (own != file) {
        found = found ? found : last_about(file->top_level.first, name);
        return refuse_line(why, self->config, found ? found->line : own->line, "in service %s, %s",
                           self->name, cause);
    }
    const entry *variable = last_about(self->variables, name);
    if (variable && !last_about(self->flags, name))
        return refuse_value(why, "%s: %s", variable->variable, cause);
    if (found && !last_about(self->flags, name))
        return refuse_line(why, self->config, found->line, "%s", cause);
    return refuse_value(why, "%s", cause);
}

/* ---- Services ---- */

/* Each starts from the top level with its flags, so its own settings win over both. */
static bool add_services(settings *top, const config_file *file, char *why)
{
    if (!settings_fill_in(top, why))
        return false;
    for (const config_file *given = file->services; given; given = given->next) {
        settings *self = services_add(top, file, given, why);
        if (!self || !apply_overrides(self, given->top_level.first, why))
            return false;
        if (self->upstreams.count == 0)
            return refuse_line(why, top->config, given->line, "service %s needs an upstream",
                               self->name);
        if ((given->routes && !add_routes(self, given, why)) || !finish(self, file, given, why) ||
            !services_finish_last(top, given, why))
            return false;
    }
    return services_check_inheritance(top, file, why);
}

/* ---- Settings that need a restart ---- */

static const void *field_of(const settings *self, const setting *row)
{
    return (const char *)self + row->offset;
}

static bool differs(const settings *self, const settings *running, const setting *row)
{
    const void *wanted = field_of(self, row), *current = field_of(running, row);
    if (row->reload != TEXT_NEEDS_RESTART)
        return memcmp(wanted, current, row->size) != 0;
    const char *a = *(const char *const *)wanted, *b = *(const char *const *)current;
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static bool copy_field(settings *self, const settings *running, const setting *row)
{
    void *place = (char *)self + row->offset;
    memcpy(place, field_of(running, row), row->size);
    const char **text = place;
    if (row->reload != TEXT_NEEDS_RESTART || !*text)
        return true;
    *text = settings_keep(self, *text, strlen(*text));
    return *text != NULL;
}

/* `kept` has WHY_SIZE bytes, and gets the names of those that were to change. */
static bool keep_running_values(settings *self, const settings *running, char *kept, char *why)
{
    if (!settings_fill_in(self, why))
        return false;
    for (const setting *row = setting_table; row->name; row++) {
        bool is_for_services = running->service_count > 0 && !setting_is_for_process(row);
        if (row->reload == RELOADS || is_for_services || !differs(self, running, row))
            continue;
        size_t size = strlen(kept);
        (void)snprintf(kept + size, WHY_SIZE - size, "%s%s", size ? ", " : "", row->name);
        if (!copy_field(self, running, row))
            return refuse_value(why, "out of memory");
    }
    return true;
}

/* ---- Loading ---- */

bool settings_apply(settings *self, const config_file *file, const settings *running, char *why)
{
    char kept[WHY_SIZE] = "", cause[WHY_SIZE];
    if (file->services && file->routes)
        return refuse_line(
            why, self->config, file->routes->line,
            "a file with services has its routes in each service, not at the top level");
    if (running && (running->service_count > 0) != (file->services != NULL))
        return refuse_value(why, "a restart is needed to begin or stop using services");
    if (!apply_layers(self, file, why) ||
        (running && !keep_running_values(self, running, kept, why)))
        return false;
    if (!(file->services ? add_services(self, file, cause) : finish(self, file, file, cause)))
        return refuse_value(why, "%s%s%s", cause, *kept ? "; a restart is needed to change " : "",
                            kept);
    if (*kept)
        say("a restart is needed to change %s", kept);
    return true;
}

/* For each client this plans for its own connection, one to the upstream, a spool file, and an idle
 * connection in a pool. A hedge or a second spool file is rare, and borrows from the rest. */
static void fit_descriptor_limit(settings *self, const settings *running)
{
    enum { EACH_CONNECTION = 4, EACH_WORKER = 16, OTHERS = 400 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t fixed = OTHERS + (rlim_t)EACH_WORKER * self->workers;
    rlim_t spare = limit.rlim_cur > 2 * fixed ? limit.rlim_cur - fixed : limit.rlim_cur / 2;
    if (spare / EACH_CONNECTION >= self->limits.max_connections)
        return;
    self->limits.max_connections = (unsigned)(spare / EACH_CONNECTION);
    if (!running || running->limits.max_connections != self->limits.max_connections)
        say("the limit on open files allows only %u connections; raise it for more",
            self->limits.max_connections);
}

/* The flags' values are in argv, which outlives all settings. */
static bool copy_flags(settings *self, const settings *running)
{
    entry_list flags = {0};
    for (const entry *one = running->flags; one; one = one->next)
        if (!entry_add(&flags, self, *one))
            return false;
    self->flags = flags.first;
    return true;
}

static bool load(settings *self, const settings *running, char *why)
{
    config_file file = {0};
    if (!environment_read(self, !running, why))
        return false;
    const entry *config = entry_find(self->flags, "config");
    config = config ? config : entry_find(self->variables, "config");
    self->config = config ? config->value : NULL;
    if ((config && !config_file_read(config->value, self, &file, why)) ||
        !settings_apply(self, &file, running, why))
        return false;
    fit_descriptor_limit(self, running);
    return services_divide_limits(self, &file, why) &&
           (!running || services_remember_removed_hosts(self, running, why));
}

settings *settings_read(int argc, char **argv)
{
    char why[WHY_SIZE];
    settings *self = allocated(settings_new());
    self->flags = read_flags(argc, argv, self);
    if (!load(self, NULL, why))
        die("%s", why);
    return self;
}

settings *settings_reread(const settings *running, char *why)
{
    settings *self = settings_new();
    if (!self || !copy_flags(self, running))
        refuse_value(why, "out of memory");
    else if (load(self, running, why))
        return self;
    settings_free(self);
    return NULL;
}
