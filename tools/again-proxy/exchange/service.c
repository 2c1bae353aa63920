#include "exchange/service.h"

#include <stdio.h>
#include <stdlib.h>

void shared_state_open(shared_state *self, settings *chosen)
{
    self->first = settings_hold(chosen);
    self->memory.limit = chosen->max_memory;
    self->metrics = allocated(metrics_new());
    if (chosen->access_log)
        self->log = access_log_open(chosen->access_log);
    self->tracer = tracer_open();
    if (chosen->store)
        self->store = key_store_start(chosen->store, &chosen->keys, &self->memory);
}

void shared_state_close(shared_state *self)
{
    if (self->store)
        key_store_stop(self->store);
    if (self->log)
        access_log_close(self->log);
    if (self->tracer)
        tracer_close(self->tracer);
    metrics_free(self->metrics);
    settings_free(self->first);
}

service *service_new(shared_state *shared, const char *name)
{
    service *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->holders = 1;
    self->shared = shared;
    (void)snprintf(self->name, sizeof self->name, "%s", name ? name : "");
    self->share.whole = &shared->memory;
    self->memory = name ? &self->share : &shared->memory;
    self->metrics = name ? metrics_new() : shared->metrics;
    self->balancer = balancer_new((uint64_t)again_now());
    if (self->metrics && self->balancer)
        return self;
    service_release(self);
    return NULL;
}

service *service_hold(service *self)
{
    self->holders++;
    return self;
}

void service_release(service *self)
{
    if (!self || --self->holders > 0)
        return;
    if (*self->name)
        metrics_free(self->metrics);
    balancer_free(self->balancer);
    free(self);
}
