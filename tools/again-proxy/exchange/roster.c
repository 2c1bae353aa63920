#include "exchange/roster.h"

#include "flags.h"

#include <stdlib.h>

entrance *entrance_hold(entrance *self)
{
    self->holders++;
    return self;
}

void entrance_release(entrance *self)
{
    if (self && --self->holders == 0)
        free(self);
}

static const roster_entry *find_name(const roster *self, const char *name)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (strcmp(self->entries[i].service->name, name ? name : "") == 0)
            return &self->entries[i];
    return NULL;
}

static entrance *find_address(const roster *self, const address *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (address_equals(&self->entries[i].live->settings->listen, wanted))
            return self->entries[i].entrance;
    return NULL;
}

/* NULL if memory runs out. */
static entrance *take_entrance(const roster *self, const roster *previous, const address *wanted)
{
    static uint64_t last_id;
    entrance *found = find_address(self, wanted);
    if (!found)
        found = find_address(previous, wanted);
    if (!found && (found = calloc(1, sizeof *found)))
        found->id = ++last_id;
    return found ? entrance_hold(found) : NULL;
}

static bool add_entry(roster *self, commons *shared, settings *chosen, const roster *previous,
                      char *why)
{
    char cause[WHY_SIZE];
    const roster_entry *old = find_name(previous, chosen->name);
    live_settings *live = live_settings_new(settings_hold(chosen), old ? old->live : NULL, cause);
    if (!live)
        return chosen->name ? refuse_value(why, "in service %s, %s", chosen->name, cause)
                            : refuse_value(why, "%s", cause);
    entrance *at = take_entrance(self, previous, &chosen->listen);
    if (!at) {
        live_settings_release(live);
        return refuse_value(why, "out of memory");
    }
    service *running = old ? service_hold(old->service) : service_new(shared, chosen->name);
    self->entries[self->count++] = (roster_entry){running, live, at};
    return true;
}

static void roster_free(roster *self)
{
    for (const roster_entry *one = self->entries; one < self->entries + self->count; one++) {
        live_settings_release(one->live);
        service_release(one->service);
        entrance_release(one->entrance);
    }
    settings_free(self->top);
    free(self);
}

roster *roster_new(commons *shared, settings *chosen, const roster *previous, char *why)
{
    size_t count = chosen->service_count ? chosen->service_count : 1;
    settings **each = chosen->service_count ? chosen->services : &chosen;
    roster *self = calloc(1, sizeof *self + count * sizeof(roster_entry));
    if (!self) {
        settings_free(chosen);
        refuse_value(why, "out of memory");
        return NULL;
    }
    self->holders = 1;
    self->top = chosen;
    for (size_t i = 0; i < count; i++) {
        if (!add_entry(self, shared, each[i], previous, why)) {
            roster_free(self);
            return NULL;
        }
    }
    return self;
}

void roster_activate(const roster *self)
{
    self->entries->service->commons->memory.limit = self->top->max_memory;
    for (const roster_entry *one = self->entries; one < self->entries + self->count; one++) {
        one->service->memory->limit = one->live->settings->max_memory;
        live_settings_activate(one->live);
    }
}

roster *roster_hold(roster *self)
{
    self->holders++;
    return self;
}

void roster_release(roster *self)
{
    if (self && --self->holders == 0)
        roster_free(self);
}

const roster_entry *roster_find_service(const roster *self, const service *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (self->entries[i].service == wanted)
            return &self->entries[i];
    return NULL;
}

const roster_entry *roster_find_entrance(const roster *self, const entrance *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (self->entries[i].entrance == wanted)
            return &self->entries[i];
    return NULL;
}

atomic_int *roster_entry_connections(const roster_entry *self)
{
    return *self->service->name ? &self->entrance->connections : &self->service->connections;
}
