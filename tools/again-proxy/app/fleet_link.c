/* The fleet knows a guard by the name of a route, or as SERVICE.ROUTE. At a reload, the guards that
 * only the old settings have are removed from the fleet, and those that only the new ones have are
 * added. */
#include "app/fleet_link.h"

#include "flags.h"

#include <inttypes.h>

#ifdef HAS_FLEET

typedef enum guard_kind { BUDGET, RATE, CALLERS, GUARD_KINDS } guard_kind;

static void *guard_of(const live_route *one, guard_kind kind)
{
    if (kind == CALLERS)
        return one->callers;
    return kind == BUDGET ? (void *)one->budget : (void *)one->rate;
}

static const char *file_of(const live_route *one, guard_kind kind)
{
    if (kind == CALLERS)
        return "";
    return kind == BUDGET ? route_budget_file(one->configured) : route_rate_file(one->configured);
}

/* The default route comes first, since the others may share its guards. */
static const live_route *route_at(const live_settings *self, size_t index)
{
    return index == 0 ? live_settings_default_route(self) : &self->routes[index - 1];
}

/* Several routes may share a guard, or its file. It is then named after the first of them. Returns
 * the guard if this route is that first one, and otherwise NULL. */
static void *guard_named_by(const live_settings *self, size_t index, guard_kind kind)
{
    const live_route *own = route_at(self, index);
    const char *file = file_of(own, kind);
    for (size_t earlier = 0; earlier < index; earlier++) {
        const live_route *other = route_at(self, earlier);
        if (guard_of(other, kind) == guard_of(own, kind) ||
            (*file && guard_of(other, kind) && strcmp(file, file_of(other, kind)) == 0))
            return NULL;
    }
    return guard_of(own, kind);
}

/* Whether `other`, which may be NULL, shares the same guard under the same name. */
static bool is_also_in(const live_settings *other, const char *name, guard_kind kind, void *guard)
{
    for (size_t index = 0; other && index <= other->settings->route_count; index++)
        if (strcmp(route_at(other, index)->configured->name, name) == 0)
            return guard_named_by(other, index, kind) == guard;
    return false;
}

typedef void guard_action(again_fleet *fleet, const char *name, guard_kind kind, void *guard);

static void add_guard(again_fleet *fleet, const char *name, guard_kind kind, void *guard)
{
    int error = kind == BUDGET ? again_fleet_add_budget(fleet, name, guard)
                : kind == RATE ? again_fleet_add_rate(fleet, name, guard)
                               : again_fleet_add_callers(fleet, name, guard);
    if (error)
        say("route %s cannot join the fleet: %s", name, strerror(-error));
}

static void remove_guard(again_fleet *fleet, const char *name, guard_kind kind, void *guard)
{
    (void)name, (void)kind;
    again_fleet_remove(fleet, guard);
}

static void for_guards_only_in(again_fleet *fleet, const live_settings *self,
                               const live_settings *other, guard_action *act)
{
    for (size_t index = 0; index <= self->settings->route_count; index++) {
        const char *name = route_at(self, index)->configured->name, *within = self->settings->name;
        char whole_name[WHY_SIZE];
        (void)snprintf(whole_name, sizeof whole_name, "%s%s%s", within ? within : "",
                       within ? "." : "", name);
        for (guard_kind kind = 0; kind < GUARD_KINDS; kind++) {
            void *guard = guard_named_by(self, index, kind);
            if (guard && !is_also_in(other, name, kind, guard))
                act(fleet, whole_name, kind, guard);
        }
    }
}

static void for_each_service(again_fleet *fleet, const service_table *self,
                             const service_table *other, guard_action *act)
{
    for (const service_entry *one = self->entries; one < self->entries + self->count; one++) {
        const service_entry *same = service_table_find(other, one->service);
        for_guards_only_in(fleet, one->live, same ? same->live : NULL, act);
    }
}

static void say_change(const again_fleet_status *status, void *arg)
{
    (void)arg;
    if (status->is_connected)
        say("the fleet's server is up, so the budget and the rate are shared");
    else if (status->hosts > 1)
        say("the fleet's server is away (%s), so this host keeps to an equal share, 1 of %" PRId64,
            status->why, status->hosts);
    else
        say("the fleet's server is away (%s), and no other host is known, so this one goes on "
            "alone",
            status->why);
}

again_fleet *fleet_link_open(const service_table *current)
{
    const settings *chosen = current->top;
    again_fleet_settings wanted = {
        .url = chosen->fleet, .name = chosen->fleet_name, .on_change = say_change};
    again_fleet *fleet = NULL;
    char why[WHY_SIZE];
    if (chosen->fleet && again_fleet_open(&wanted, &fleet, why, sizeof why) != 0)
        die("cannot join the fleet: %s", why);
    fleet_link_reload(fleet, NULL, current);
    return fleet;
}

void fleet_link_reload(again_fleet *fleet, const service_table *old, const service_table *next)
{
    if (fleet && old)
        for_each_service(fleet, old, next, remove_guard);
    if (fleet)
        for_each_service(fleet, next, old, add_guard);
}

again_fleet_status fleet_link_read(again_fleet *fleet)
{
    again_fleet_status status = {0};
    if (fleet)
        again_fleet_read(fleet, &status);
    return status;
}

void fleet_link_close(again_fleet *fleet)
{
    again_fleet_close(fleet);
}

#else /* Without hiredis the settings refuse --fleet, so there is never a fleet. */

again_fleet *fleet_link_open(const service_table *current)
{
    (void)current;
    return NULL;
}

void fleet_link_reload(again_fleet *fleet, const service_table *old, const service_table *next)
{
    (void)fleet, (void)old, (void)next;
}

again_fleet_status fleet_link_read(again_fleet *fleet)
{
    (void)fleet;
    return (again_fleet_status){0};
}

void fleet_link_close(again_fleet *fleet)
{
    (void)fleet;
}

#endif
