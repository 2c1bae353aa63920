/* A value with a reference count. The last holder to release it destroys it, on any thread. */
#ifndef PROXY_SHARED_H
#define PROXY_SHARED_H

#include <stdatomic.h>
#include <stdlib.h>

typedef struct shared {
    atomic_int holders;
    void *value;
    void (*destroy)(void *value);
} shared;

/* Takes over `value`, even if it fails. NULL if `value` is NULL or memory runs out. */
static inline shared *shared_new(void *value, void (*destroy)(void *))
{
    shared *self = value ? malloc(sizeof *self) : NULL;
    if (self)
        *self = (shared){1, value, destroy};
    else if (value)
        destroy(value);
    return self;
}

/* These three accept NULL. */
static inline void *shared_value(const shared *self)
{
    return self ? self->value : NULL;
}

static inline shared *shared_hold(shared *self)
{
    if (self)
        self->holders++;
    return self;
}

static inline void shared_release(shared *self)
{
    if (!self || --self->holders > 0)
        return;
    self->destroy(self->value);
    free(self);
}

#endif
