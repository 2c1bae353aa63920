#include "body.h"

#include "bounds.h"
#include "complain.h"
#include "options.h"
#include "scratch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static bool write_whole(int file, const char *data, size_t size)
{
    for (ssize_t count; size > 0; data += count, size -= (size_t)count)
        if ((count = write(file, data, size)) < 0)
            return false;
    return true;
}

static bool move_to_disk(body *kept)
{
    kept->file = scratch_file();
    kept->is_on_disk = kept->file >= 0;
    return kept->is_on_disk && write_whole(kept->file, kept->memory.data, kept->memory.size);
}

problem body_add(body *kept, const char *data, size_t size)
{
    static complaint no_room;
    kept->size += size;
    if (kept->size > (uint64_t)config->max_body)
        return BODY_TOO_LARGE;
    if (kept->size <= MOST_BODY_IN_MEMORY) {
        buffer_add(&kept->memory, data, size);
        return NO_PROBLEM;
    }
    if ((kept->is_on_disk || move_to_disk(kept)) && write_whole(kept->file, data, size)) {
        buffer_clear(&kept->memory);
        return NO_PROBLEM;
    }
    if (is_due(&no_room))
        say("cannot spool a body in %s: %s", scratch_directory(), strerror(errno));
    return SPOOL_FAILED;
}

int64_t body_read(const body *kept, void *into, size_t size, uint64_t offset)
{
    return pread(kept->file, into, size, (off_t)offset);
}

void body_clear(body *kept)
{
    buffer_clear(&kept->memory);
    if (kept->is_on_disk)
        close(kept->file);
    *kept = (body){0};
}
