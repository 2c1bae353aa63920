#include "http/body.h"

#include "net/loop.h"
#include "scratch.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

bool body_add_in_memory(body *self, memory_total *total, span data)
{
    buffer *kept = &self->memory;
    if (self->is_on_disk)
        return false;
    if (data.size > kept->room - kept->size) {
        size_t growth = data.size > kept->room / 2 ? data.size : kept->room / 2;
        if (!memory_take(total, growth))
            return false;
        if (!buffer_resize(kept, kept->room + growth)) {
            memory_release(total, growth);
            return false;
        }
        self->total = total;
    }
    buffer_add(kept, data.data, data.size);
    self->size += data.size;
    return true;
}

static void free_memory(body *self)
{
    if (self->total)
        memory_release(self->total, self->memory.room);
    self->total = NULL;
    buffer_clear(&self->memory);
}

static bool write_whole(int file, span data)
{
    for (ssize_t count; data.size > 0; span_take(&data, (size_t)count))
        if ((count = write(file, data.data, data.size)) < 0)
            return false;
    return true;
}

static bool move_to_disk(body *self)
{
    self->file = scratch_file();
    self->is_on_disk = self->file >= 0;
    if (!self->is_on_disk || !write_whole(self->file, buffer_span(&self->memory)))
        return false;
    free_memory(self);
    return true;
}

bool body_add(body *self, memory_total *total, span data, size_t most_in_memory)
{
    static warning no_room;
    if (self->size + data.size <= most_in_memory && body_add_in_memory(self, total, data))
        return true;
    if ((self->is_on_disk || move_to_disk(self)) && write_whole(self->file, data)) {
        self->size += data.size;
        return true;
    }
    if (warning_is_due(&no_room))
        say("cannot spool a body in %s: %s", scratch_directory(), strerror(errno));
    return false;
}

body body_from_buffer(buffer *text)
{
    body made = {.memory = *text, .size = text->size};
    *text = (buffer){0};
    return made;
}

span body_read(const body *self, uint64_t offset, size_t size, char *scratch)
{
    assert(offset < self->size);
    if (size > self->size - offset)
        size = (size_t)(self->size - offset);
    if (!self->is_on_disk)
        return (span){self->memory.data + offset, size};
    ssize_t count = pread(self->file, scratch, size, (off_t)offset);
    return (span){scratch, count > 0 ? (size_t)count : 0};
}

void body_clear(body *self)
{
    free_memory(self);
    if (self->is_on_disk)
        close(self->file);
    *self = (body){0};
}
