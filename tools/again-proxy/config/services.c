#include "config/services.h"

#include "config/lists.h"
#include "config/table.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_FLEET_NAME = 64, LEAST_MEMORY_SHARE = 1 << 20 };

/* The line of the service's key, or else of the service. */
static size_t line_of(const config_file *given, const char *name)
{
    const entry *found = entry_find(given->own.first, name);
    if (!found)
        found = entry_find(given->top_level.first, name);
    return found ? found->line : given->line;
}

#define REFUSE(self, given, name, ...)                                                             \
    refuse_line(why, (self)->config, line_of(given, name), __VA_ARGS__)

static bool has_only(const char *text, size_t size, const char *besides_letters_and_digits)
{
    for (size_t i = 0; i < size; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr(besides_letters_and_digits, text[i]))
            return false;
    return size > 0;
}

/* ---- Hosts ---- */

/* Without the port, and without the dot that ends a full name. */
static size_t host_size(const char *host)
{
    const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    size_t size = bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
    return size - (size > 0 && host[size - 1] == '.');
}

static bool has_host(const char *const *hosts, const char *header)
{
    size_t size = host_size(header);
    for (; hosts && *hosts; hosts++)
        if (strncasecmp(*hosts, header, size) == 0 && !(*hosts)[size])
            return true;
    return false;
}

bool service_names_host(const settings *self, const char *header)
{
    return has_host(self->hosts, header);
}

bool service_takes_unnamed_host(const settings *self, const char *header)
{
    return !self->hosts &&
           !(self->removed_hosts && header && has_host(self->removed_hosts, header));
}

static bool is_host(const char *text)
{
    size_t size = host_size(text);
    if (text[size] && strcmp(text + size, ".") != 0)
        return false;
    if (*text == '[')
        return size > 2 && text[size - 1] == ']' && has_only(text + 1, size - 2, ":.");
    return has_only(text, size, "-_.");
}

static bool take_hosts(settings *self, const config_file *given, char *why)
{
    enum { MOST_HOSTS = 32 };
    size_t count = 0;
    for (const entry *one = given->own.first; one; one = one->next) {
        if (!is_word(one->row->name, "host"))
            continue;
        if (!one->value || !is_host(one->value))
            return refuse_line(why, self->config, one->line,
                               "host needs a name such as payments.internal, with no scheme, port "
                               "or *; leave it out for any Host");
        if (count == MOST_HOSTS)
            return refuse_line(why, self->config, one->line, "a service can have at most %d hosts",
                               MOST_HOSTS);
        if (!self->hosts)
            self->hosts = settings_allocate(self, (MOST_HOSTS + 1) * sizeof *self->hosts);
        const char *kept = settings_keep(self, one->value, host_size(one->value));
        if (!self->hosts || !kept)
            return refuse_value(why, "out of memory");
        self->hosts[count++] = kept;
    }
    return true;
}

/* ---- Hosts that a reload removes ---- */

static bool is_named_on_listener(const settings *self, const char *host)
{
    for (size_t i = 0; i < self->top->service_count; i++) {
        const settings *other = self->top->services[i];
        if (address_equals(&other->listen, &self->listen) && service_names_host(other, host))
            return true;
    }
    return false;
}

static bool add_removed_host(settings *self, const char *host, char *why)
{
    enum { MOST_REMOVED_HOSTS = 1024 };
    if (!self->removed_hosts)
        self->removed_hosts =
            settings_allocate(self, (MOST_REMOVED_HOSTS + 1) * sizeof *self->removed_hosts);
    const char *kept = settings_keep(self, host, strlen(host));
    if (!self->removed_hosts || !kept)
        return refuse_value(why, "out of memory");
    size_t count = 0;
    while (self->removed_hosts[count])
        count++;
    if (count == MOST_REMOVED_HOSTS)
        return refuse_value(why, "a restart is needed to remove over %d hosts beside service %s",
                            MOST_REMOVED_HOSTS, self->name);
    self->removed_hosts[count] = kept;
    return true;
}

/* `old` was on the same listener. A service that drops its own `host` keeps its clients. */
static bool take_removed_hosts(settings *self, const settings *old, char *why)
{
    if (old->hosts && strcmp(old->name, self->name) == 0)
        return true;
    for (const char **host = old->hosts ? old->hosts : old->removed_hosts; host && *host; host++) {
        if (is_named_on_listener(self, *host))
            continue;
        if (!add_removed_host(self, *host, why))
            return false;
        if (old->hosts)
            say("without its service, the host %s gets 421; after a restart, service %s takes it",
                *host, self->name);
    }
    return true;
}

bool services_remember_removed_hosts(settings *top, const settings *running, char *why)
{
    for (size_t i = 0; i < top->service_count; i++) {
        settings *self = top->services[i];
        for (size_t j = 0; !self->hosts && j < running->service_count; j++)
            if (address_equals(&running->services[j]->listen, &self->listen) &&
                !take_removed_hosts(self, running->services[j], why))
                return false;
    }
    return true;
}

/* ---- Names ---- */

/* It has no dot, so that a service's name and a route's can be joined with one. */
static bool check_name(const settings *self, const entry *given, char *why)
{
    size_t size = strlen(given->value);
    return (size <= LONGEST_SERVICE_NAME && has_only(given->value, size, "-_")) ||
           refuse_line(why, self->config, given->line,
                       "a service's %s has up to %d letters, digits, '-' and '_'", given->row->name,
                       LONGEST_SERVICE_NAME);
}

/* Keys are stored under it, so it is in lower case: a new spelling must not make them run again. */
static bool take_key_space(settings *self, const config_file *given, char *why)
{
    const entry *named = entry_find(given->own.first, "key-space");
    if (named && is_word(named->value, "none"))
        return true;
    if (named && !check_name(self, named, why))
        return false;
    const char *name = named ? named->value : self->name;
    char *kept = settings_keep(self, name, strlen(name));
    for (char *at = kept; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    self->default_route.key_space = kept;
    return kept || refuse_value(why, "out of memory");
}

/* The top level's named budget would be one for all, so each service adds its name to it. */
static bool separate_budget(settings *self, char *why)
{
    budget_choice *budget = &self->default_route.budget;
    if (!budget->place || !*budget->place)
        return true;
    size_t size = strlen(budget->place) + strlen(self->name) + sizeof ".";
    char *place = settings_allocate(self, size);
    if (!place)
        return refuse_value(why, "out of memory");
    (void)snprintf(place, size, "%s.%s", budget->place, self->name);
    budget->place = place;
    return true;
}

/* ---- What the top level says of its upstream ---- */

/* Another upstream may be a stranger's. It must not get a write twice, or see a certificate or a
 * client's address, because of what is true of the top level's. */

static bool has_own_upstream(const config_file *given)
{
    return entry_find(given->top_level.first, "upstream");
}

static void *field_in(const settings *self, const setting *row)
{
    return (char *)(row->level == FOR_ROUTE ? (const void *)&self->default_route : self) +
           row->offset;
}

/* A value such as off or none is safe for any upstream. */
static bool is_only_for_own_upstream(const settings *top, const setting *row)
{
    if (!row->is_about_upstream)
        return false;
    if (row->kind == &auto_switch_kind)
        return *(const auto_switch *)field_in(top, row) == SWITCH_ON;
    const char *bytes = field_in(top, row);
    for (size_t i = 0; i < row->size; i++)
        if (bytes[i])
            return true;
    return false;
}

static void drop_what_is_not_inherited(settings *self, const config_file *given)
{
    if (entry_find(given->top_level.first, "upstream-cert"))
        self->upstream_key = NULL;
    if (!has_own_upstream(given))
        return;
    for (const setting *row = setting_table; row->name; row++) {
        if (!is_only_for_own_upstream(self->top, row))
            continue;
        memset(field_in(self, row), 0, row->size);
        if (row->kind == &release_on_kind)
            self->default_route.has_release_on = false;
    }
}

static bool refuse_unused(const settings *top, const config_file *file, const setting *row,
                          char *why)
{
    const entry *found = entry_find(top->flags, row->name);
    found = found ? found : entry_find(top->variables, row->name);
    found = found ? found : entry_find(file->top_level.first, row->name);
    char cause[WHY_SIZE];
    refuse_value(cause,
                 "%s is only for the top level's upstream, which no service uses; give it to each "
                 "service that needs it",
                 row->name);
    return refuse_entry(why, top->config, found, cause);
}

static void announce_what_is_not_inherited(const settings *self, const config_file *given)
{
    char names[WHY_SIZE] = "";
    for (const setting *row = setting_table; row->name; row++) {
        /* A key goes with its certificate, which is named. */
        if (!is_only_for_own_upstream(self->top, row) || is_word(row->name, "upstream-key") ||
            entry_find(given->top_level.first, row->name))
            continue;
        size_t size = strlen(names);
        (void)snprintf(names + size, sizeof names - size, "%s%s", size ? ", " : "", row->name);
    }
    if (*names)
        say("service %s has its own upstream, so it does not get the top level's %s", self->name,
            names);
}

bool services_check_inheritance(const settings *top, const config_file *file, char *why)
{
    bool is_upstream_used = false;
    for (const config_file *given = file->services; given; given = given->next)
        is_upstream_used |= !has_own_upstream(given);
    for (const setting *row = setting_table; !is_upstream_used && row->name; row++)
        if (is_only_for_own_upstream(top, row))
            return refuse_unused(top, file, row, why);
    settings *const *one = top->services;
    for (const config_file *given = file->services; given; given = given->next, one++)
        if (has_own_upstream(given))
            announce_what_is_not_inherited(*one, given);
    return true;
}

/* ---- Adding a service ---- */

settings *services_add(settings *top, const config_file *file, const config_file *given, char *why)
{
    const entry *name = entry_find(given->own.first, "name");
    if (!name) {
        REFUSE(top, given, "name", "this service needs a name, for its keys, log and metrics");
        return NULL;
    }
    if (!top->services)
        top->services = settings_allocate(top, file->service_count * sizeof(settings *));
    settings *self = top->services ? settings_allocate(top, sizeof *self) : NULL;
    if (!self) {
        refuse_value(why, "out of memory");
        return NULL;
    }
    memcpy(self, top, sizeof *self);
    self->blocks = NULL;
    self->services = NULL;
    self->service_count = 0;
    self->top = top;
    self->name = name->value;
    top->services[top->service_count++] = self;
    drop_what_is_not_inherited(self, given);
    bool is_sound = check_name(self, name, why) && take_hosts(self, given, why) &&
                    take_key_space(self, given, why) && separate_budget(self, why);
    return is_sound ? self : NULL;
}

/* ---- One service beside another ---- */

static bool is_same_text(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

/* These apply to a connection before any Host has been read. */
static const char *find_listener_difference(const settings *self, const settings *other)
{
    if (!is_same_text(self->tls_cert, other->tls_cert))
        return "tls-cert";
    if (!is_same_text(self->tls_key, other->tls_key))
        return "tls-key";
    if (self->limits.max_headers != other->limits.max_headers)
        return "max-headers";
    if (self->limits.client_timeout != other->limits.client_timeout)
        return "client-timeout";
    return self->limits.idle_timeout != other->limits.idle_timeout ? "idle-timeout" : NULL;
}

static bool check_shared_listener(const settings *self, const settings *other,
                                  const config_file *given, char *why)
{
    if (!self->hosts && !other->hosts)
        return REFUSE(self, given, "listen",
                      "services %s and %s both take every Host on %s; give one a host, or another "
                      "listen",
                      other->name, self->name, address_format(&self->listen).text);
    for (const char **host = self->hosts; host && *host; host++)
        if (service_names_host(other, *host))
            return REFUSE(self, given, "host", "service %s already has the host %s on %s",
                          other->name, *host, address_format(&self->listen).text);
    const char *differing = find_listener_difference(self, other);
    return !differing || REFUSE(self, given, differing,
                                "services %s and %s share a listener, so they need the same %s",
                                other->name, self->name, differing);
}

/* Of each route in turn, and at the index after the last, of the default route. */
static const char *budget_at(const settings *self, size_t index)
{
    return (index < self->route_count ? &self->routes[index] : &self->default_route)->budget.place;
}

static const char *find_shared_budget(const settings *self, const settings *other)
{
    for (size_t i = 0; i <= self->route_count; i++)
        for (size_t j = 0; budget_at(self, i) && j <= other->route_count; j++)
            if (is_same_text(budget_at(self, i), budget_at(other, j)))
                return budget_at(self, i);
    return NULL;
}

static bool check_pair(const settings *self, const settings *other, const config_file *given,
                       char *why)
{
    if (strcasecmp(self->name, other->name) == 0)
        return REFUSE(self, given, "name", "an earlier service has the name %s", other->name);
    if (is_same_text(self->default_route.key_space, other->default_route.key_space))
        return REFUSE(
            self, given, "key-space",
            "services %s and %s have the same key-space, so one could answer for the other",
            other->name, self->name);
    const char *budget = find_shared_budget(self, other);
    if (budget)
        return REFUSE(
            self, given, "budget",
            "service %s has the budget %s too, so one's outage would spend the other's retries",
            other->name, budget);
    return !address_equals(&self->listen, &other->listen) ||
           check_shared_listener(self, other, given, why);
}

/* The fleet knows a guard as SERVICE.ROUTE. */
static bool check_fleet_names(const settings *self, char *why)
{
    for (const route *one = self->routes;
         self->fleet && one && one < self->routes + self->route_count; one++)
        if (strlen(self->name) + strlen(".") + strlen(one->name) > LONGEST_FLEET_NAME)
            return refuse_line(
                why, self->config, one->line,
                "in a fleet, the names of a service and its route can have at most %d "
                "characters together",
                LONGEST_FLEET_NAME - 1);
    return true;
}

/* A sidecar's own service is on its machine, and is called from others. */
static bool seems_inbound(const settings *self)
{
    for (size_t i = 0; i < self->upstreams.count; i++) {
        const origin *one = self->upstreams.items[i];
        if (one->fixed.size ? address_reach_of(&one->fixed) != REACH_LOCAL
                            : !is_word(one->host, "localhost"))
            return false;
    }
    address_text host = address_host(&self->listen);
    return is_word(host.text, "0.0.0.0") || is_word(host.text, "::") ||
           address_reach_of(&self->listen) != REACH_LOCAL;
}

static bool take_inbound(settings *self, const config_file *given, char *why)
{
    const entry *said = entry_find(given->own.first, "inbound");
    self->is_inbound = seems_inbound(self);
    if (!said)
        return true;
    char cause[WHY_SIZE];
    assignment value = {.row = said->row,
                        .value = said->value,
                        .file = self->config,
                        .owner = self,
                        .field = &self->is_inbound,
                        .why = cause};
    return said->row->kind->parse(&value) || REFUSE(self, given, "inbound", "%s", cause);
}

bool services_finish_last(settings *top, const config_file *given, char *why)
{
    settings *self = top->services[top->service_count - 1];
    for (size_t i = 0; i + 1 < top->service_count; i++)
        if (!check_pair(self, top->services[i], given, why))
            return false;
    return check_fleet_names(self, why) && take_inbound(self, given, why);
}

/* ---- Shares ---- */

static int64_t limit_of(const settings *self, bool is_memory)
{
    return is_memory ? self->max_memory : self->limits.max_connections;
}

/* A service that sets the limit gets that much, and the others get equal parts of the rest. */
static bool divide(settings *top, const config_file *file, bool is_memory, char *why)
{
    const char *name = is_memory ? "max-memory" : "max-connections";
    int64_t least = is_memory ? LEAST_MEMORY_SHARE : 1, spare = limit_of(top, is_memory),
            takers = 0;
    settings **one = top->services;
    for (const config_file *given = file->services; given; given = given->next, one++) {
        bool is_set = entry_find(given->top_level.first, name);
        takers += !is_set;
        spare -= is_set ? limit_of(*one, is_memory) : least;
        if (spare < 0)
            return REFUSE(top, given, name,
                          "the whole proxy's %s of %" PRId64 " leaves too little for service %s; "
                          "raise it at the top level",
                          name, limit_of(top, is_memory), (*one)->name);
    }
    one = top->services;
    for (const config_file *given = file->services; given && takers; given = given->next, one++) {
        if (entry_find(given->top_level.first, name))
            continue;
        if (is_memory)
            (*one)->max_memory = least + spare / takers;
        else
            (*one)->limits.max_connections = (unsigned)(least + spare / takers);
    }
    return true;
}

bool services_divide_limits(settings *top, const config_file *file, char *why)
{
    return divide(top, file, false, why) && divide(top, file, true, why);
}
