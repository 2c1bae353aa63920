#include "app/ports.h"

#include "flags.h"

#include <stdlib.h>

typedef enum port_state { PORT_BOUND, PORT_ACCEPTING, PORT_CLOSING } port_state;

typedef struct port {
    LIST_ENTRY(port) link;
    ports *home;
    binding *binding;
    listener *listener;
    port_state state;
} port;

static void on_accepted(void *arg, int socket, const address *peer)
{
    port *self = arg;
    self->home->on_client(self->home->owner, self->binding, socket, peer);
}

static void free_port(port *self)
{
    LIST_REMOVE(self, link);
    binding_release(self->binding);
    free(self);
}

static void on_closed(void *arg)
{
    port *self = arg;
    ports *home = self->home;
    self->binding->is_closed = true;
    free_port(self);
    home->on_closed(home->owner);
}

static void close_port(port *self)
{
    if (self->state == PORT_ACCEPTING)
        listener_close(self->listener, on_closed);
    self->state = PORT_CLOSING;
}

void ports_open_only(ports *self, const settings *chosen)
{
    port *only = allocated(calloc(1, sizeof *only));
    only->home = self;
    only->listener = listener_open(LISTENER_CLIENTS, &chosen->listen, chosen->reuse_port);
    LIST_INSERT_HEAD(&self->all, only, link);
}

static bool open_port(ports *self, const service_entry *wanted, bool is_first, char *why)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        if (!one->binding) /* it is from ports_open_only, so this is the only service */
            one->binding = binding_hold(wanted->binding);
        if (one->binding == wanted->binding)
            return true;
    }
    const settings *chosen = wanted->live->settings;
    char cause[WHY_SIZE] = "cannot listen: out of memory";
    port *added = calloc(1, sizeof *added);
    if (added)
        added->listener = listener_try_open(&chosen->listen, chosen->reuse_port, is_first, cause);
    if (!added || !added->listener) {
        free(added);
        return refuse_value(why, "service %s %s", chosen->name, cause);
    }
    added->home = self;
    added->binding = binding_hold(wanted->binding);
    LIST_INSERT_HEAD(&self->all, added, link);
    return true;
}

bool ports_prepare(ports *self, const service_table *next, bool is_first, char *why)
{
    size_t count = 0;
    while (count < next->count && open_port(self, &next->entries[count], is_first, why))
        count++;
    if (count == next->count)
        return true;
    for (port *one = LIST_FIRST(&self->all), *following; one; one = following) {
        following = LIST_NEXT(one, link);
        if (one->state != PORT_BOUND)
            continue;
        listener_discard(one->listener);
        free_port(one);
    }
    return false;
}

void ports_switch(ports *self, const service_table *next)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        if (one->state == PORT_BOUND) {
            one->state = PORT_ACCEPTING;
            listener_start(one->listener, self->main_loop, self->accepting_loop, on_accepted, one);
        } else if (!service_table_find_binding(next, one->binding)) {
            close_port(one);
        }
    }
}

bool ports_close_inbound(ports *self, const service_table *current)
{
    bool has_closed = false;
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link)) {
        bool is_inbound = one->state == PORT_ACCEPTING;
        for (size_t i = 0; i < current->count; i++)
            if (current->entries[i].binding == one->binding)
                is_inbound &= current->entries[i].live->settings->is_inbound;
        if (is_inbound)
            close_port(one);
        has_closed |= is_inbound;
    }
    return has_closed;
}

/* A connection stops counting as `arriving` only after it has taken its slot, so the order matters.
 */
static bool has_work(const service_entry *one)
{
    return one->binding->arriving > 0 || one->binding->connections > 0 ||
           one->service->connections > 0;
}

bool ports_have_drained(const ports *self, const service_table *current)
{
    for (const port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        if (one->state == PORT_CLOSING)
            return false;
    for (const service_entry *one = current->entries; one < current->entries + current->count;
         one++)
        if (one->binding->is_closed && has_work(one))
            return false;
    return true;
}

void ports_close_all(ports *self)
{
    for (port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        close_port(one);
}

bool ports_are_closed(const ports *self)
{
    return LIST_EMPTY(&self->all);
}

bool ports_are_inherited(const ports *self)
{
    for (const port *one = LIST_FIRST(&self->all); one; one = LIST_NEXT(one, link))
        if (listener_is_inherited(one->listener))
            return true;
    return false;
}
