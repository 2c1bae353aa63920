#include "route/caller_rates.h"

#include <again/again.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct caller_rates {
    again_callers callers;
    pthread_mutex_t mutex;
} caller_rates;

static void lock(void *mutex, bool is_locking)
{
    if (is_locking)
        pthread_mutex_lock(mutex);
    else
        pthread_mutex_unlock(mutex);
}

/* The table's pages take up memory only as callers come to use them. */
again_callers *caller_rates_new(void)
{
    caller_rates *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->mutex, NULL);
    again_callers_set_lock(&self->callers, lock, &self->mutex);
    return &self->callers;
}

void caller_rates_free(again_callers *callers)
{
    caller_rates *self = (caller_rates *)callers;
    pthread_mutex_destroy(&self->mutex);
    free(self);
}

void caller_rates_read(again_callers *callers, const again_rate *shared, again_callers_status *each,
                       again_rate_status *all)
{
    again_ns now = again_now();
    again_callers_read(callers, now, each);
    again_rate_read(shared, now, all);
    all->queued += each->queued;
    all->throttles += each->throttles;
    all->refused += each->refused;
    if (each->longest_pause > all->pause)
        all->pause = each->longest_pause;
}
