#include "exchange/service.h"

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
    self->tracer = tracer_open();
    if (chosen->store)
        self->store = key_store_start(chosen->store, &chosen->keys, &self->memory);
    return self;
}

void service_configure(service *self, live_settings *next)
{
    live_settings_release(self->current);
    self->current = next;
    self->memory.limit = next->settings->max_memory;
}

void service_close(service *self)
{
    if (self->store)
        key_store_stop(self->store);
    if (self->log)
        access_log_close(self->log);
    if (self->tracer)
        tracer_close(self->tracer);
    live_settings_release(self->current);
    live_settings_release(self->first);
    balancer_free(self->balancer);
    metrics_free(self->metrics);
    free(self);
}
