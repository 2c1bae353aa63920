#include "exchange/service.h"

#include "app/fleet_link.h"
#include "flags.h"

service *service_open(settings *chosen)
{
    char why[WHY_SIZE];
    service *self = allocated(calloc(1, sizeof *self));
    self->current = live_settings_new(chosen, NULL, why);
    if (!self->current)
        die("%s", why);
    self->first = live_settings_hold(self->current);
    self->memory.limit = chosen->max_memory;
    self->metrics = metrics_new();
    self->balancer = balancer_new((uint64_t)again_now());
    if (chosen->access_log)
        self->log = access_log_open(chosen->access_log);
    if (chosen->store)
        self->store = key_store_start(chosen->store, &chosen->keys, &self->memory);
    self->fleet = fleet_link_open(self->current);
    return self;
}

bool service_reload(service *self)
{
    char why[WHY_SIZE];
    settings *chosen = settings_reread(self->current->settings, why);
    live_settings *next = chosen ? live_settings_new(chosen, self->current, why) : NULL;
    self->reloads++;
    self->last_reload_failed = !next;
    if (!next) {
        say("cannot reload, so nothing has changed: %s", why);
        return false;
    }
    fleet_link_reload(self->fleet, self->current, next);
    live_settings_release(self->current);
    self->current = next;
    self->memory.limit = chosen->max_memory;
    return true;
}

void service_close(service *self)
{
    fleet_link_close(self->fleet);
    if (self->store)
        key_store_stop(self->store);
    if (self->log)
        access_log_close(self->log);
    live_settings_release(self->current);
    live_settings_release(self->first);
    balancer_free(self->balancer);
    metrics_free(self->metrics);
    free(self);
}

int service_store_up(const service *self)
{
    return self->store ? key_store_is_up(self->store) : -1;
}

void service_write_metrics(const service *self, buffer *out)
{
    const live_route *default_route = live_settings_default_route(self->current);
    again_fleet_status fleet = fleet_link_read(self->fleet);
    gauges now = {.connections = self->connections,
                  .buffered_bytes = self->memory.used,
                  .budget = default_route->budget,
                  .breaker = default_route->breaker,
                  .log_lines_lost = self->log ? access_log_lines_lost(self->log) : -1,
                  .store_up = service_store_up(self),
                  .keys_in_doubt = self->store ? key_store_keys_in_doubt(self->store) : -1,
                  .fleet_hosts = fleet.hosts,
                  .is_fleet_up = fleet.is_connected,
                  .reloads = self->reloads,
                  .last_reload_ok = !self->last_reload_failed};
    metrics_write(self->metrics, &now, out);
    live_settings_write_metrics(self->current, out);
}
