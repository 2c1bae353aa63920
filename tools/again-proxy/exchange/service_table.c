#include "exchange/service_table.h"

#include "flags.h"

#include <stdlib.h>

binding *binding_hold(binding *self)
{
    self->holders++;
    return self;
}

void binding_release(binding *self)
{
    if (self && --self->holders == 0)
        free(self);
}

static const service_entry *find_name(const service_table *self, const char *name)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (strcmp(self->entries[i].service->name, name ? name : "") == 0)
            return &self->entries[i];
    return NULL;
}

static binding *find_address(const service_table *self, const address *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (address_equals(&self->entries[i].live->settings->listen, wanted))
            return self->entries[i].binding;
    return NULL;
}

/* NULL if memory runs out. */
static binding *take_binding(const service_table *self, const service_table *previous,
                             const address *wanted)
{
    binding *found = find_address(self, wanted);
    if (!found)
        found = find_address(previous, wanted);
    if (!found)
        found = calloc(1, sizeof *found);
    return found ? binding_hold(found) : NULL;
}

static bool add_entry(service_table *self, shared_state *shared, settings *chosen,
                      const service_table *previous, char *why)
{
    char cause[WHY_SIZE];
    const service_entry *old = find_name(previous, chosen->name);
    live_settings *live = live_settings_new(settings_hold(chosen), old ? old->live : NULL, cause);
    if (!live)
        return chosen->name ? refuse_value(why, "in service %s, %s", chosen->name, cause)
                            : refuse_value(why, "%s", cause);
    binding *at = take_binding(self, previous, &chosen->listen);
    service *running = old ? service_hold(old->service) : service_new(shared, chosen->name);
    self->entries[self->count++] = (service_entry){running, live, at};
    return (at && running) || refuse_value(why, "out of memory");
}

static void service_table_free(service_table *self)
{
    for (const service_entry *one = self->entries; one < self->entries + self->count; one++) {
        live_settings_release(one->live);
        service_release(one->service);
        binding_release(one->binding);
    }
    settings_free(self->top);
    free(self);
}

service_table *service_table_new(shared_state *shared, settings *chosen,
                                 const service_table *previous, char *why)
{
    size_t count = chosen->service_count ? chosen->service_count : 1;
    settings **each = chosen->service_count ? chosen->services : &chosen;
    service_table *self = calloc(1, sizeof *self + count * sizeof(service_entry));
    if (!self) {
        settings_free(chosen);
        refuse_value(why, "out of memory");
        return NULL;
    }
    self->holders = 1;
    self->top = chosen;
    for (size_t i = 0; i < count; i++) {
        if (!add_entry(self, shared, each[i], previous, why)) {
            service_table_free(self);
            return NULL;
        }
    }
    return self;
}

void service_table_activate(const service_table *self)
{
    self->entries->service->shared->memory.limit = self->top->max_memory;
    for (const service_entry *one = self->entries; one < self->entries + self->count; one++) {
        one->service->memory->limit = one->live->settings->max_memory;
        live_settings_activate(one->live);
    }
}

service_table *service_table_hold(service_table *self)
{
    self->holders++;
    return self;
}

void service_table_release(service_table *self)
{
    if (self && --self->holders == 0)
        service_table_free(self);
}

const service_entry *service_table_find(const service_table *self, const service *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (self->entries[i].service == wanted)
            return &self->entries[i];
    return NULL;
}

const service_entry *service_table_find_binding(const service_table *self, const binding *wanted)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (self->entries[i].binding == wanted)
            return &self->entries[i];
    return NULL;
}

atomic_int *service_entry_connections(const service_entry *self)
{
    return *self->service->name ? &self->binding->connections : &self->service->connections;
}
