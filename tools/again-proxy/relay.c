#include "relay.h"

#include "call.h"
#include "say.h"

#include <stdlib.h>
#include <string.h>

enum { ENOUGH_WAITING = 128 << 10 };

struct relay {
    exchange *exchange;
    buffer waiting;
    size_t taken;
    enum { FLOWING, WHOLE, BROKEN } state;
};

relay *relay_new(exchange *owner)
{
    relay *self = allocated(calloc(1, sizeof *self));
    self->exchange = owner;
    return self;
}

void relay_free(relay *self)
{
    if (self)
        buffer_clear(&self->waiting);
    free(self);
}

static void wake_reader(relay *self)
{
    if (self->exchange->client && self->exchange->is_queued)
        client_wake(self->exchange->client);
}

void relay_write(relay *self, const void *data, size_t size)
{
    if (self->state != FLOWING)
        return;
    buffer_add(&self->waiting, data, size);
    if (self->waiting.size >= ENOUGH_WAITING)
        call_pause(self->exchange->call, true);
    wake_reader(self);
}

void relay_end(relay *self, bool is_whole)
{
    if (self->state == FLOWING)
        self->state = is_whole ? WHOLE : BROKEN;
    wake_reader(self);
}

ssize_t relay_read(void *source, uint64_t offset, char *into, size_t size)
{
    (void)offset;
    relay *self = source;
    size_t left = self->waiting.size - self->taken;
    if (left == 0 && self->state != FLOWING)
        return self->state == WHOLE ? MHD_CONTENT_READER_END_OF_STREAM
                                    : MHD_CONTENT_READER_END_WITH_ERROR;
    if (left == 0) {
        client_suspend(self->exchange->client);
        return 0;
    }
    size = size < left ? size : left;
    memcpy(into, self->waiting.data + self->taken, size);
    self->taken += size;
    if (size == left) {
        if (self->waiting.size > (size_t)2 * ENOUGH_WAITING) /* what was buffered at first */
            buffer_clear(&self->waiting);
        self->taken = self->waiting.size = 0;
        if (self->exchange->call)
            call_pause(self->exchange->call, false);
    }
    return (ssize_t)size;
}
