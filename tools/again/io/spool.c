#include "spool.h"

#include "pipes.h"
#include "process/descriptors.h"
#include "process/writing.h"
#include "say.h"
#include "scratch.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { COPY_SIZE = 1 << 18, MOVE_SIZE = 1 << 20 };

static int64_t limit, used;
static char copied[COPY_SIZE];

void spool_set_limit(int64_t bytes)
{
    limit = bytes;
}

static void ensure_file(spool *kept)
{
    if (kept->fd >= 0)
        return;
    kept->fd = scratch_file();
    if (kept->fd < 0)
        die("cannot spool %s in %s: %s; set TMPDIR to another directory", kept->what,
            scratch_directory(), strerror(errno));
}

void spool_append(spool *kept, const void *bytes, size_t size)
{
    ensure_file(kept);
    used += (int64_t)size;
    if (used > limit)
        die("%s passed --max-spool (%" PRId64 " bytes); raise that, or see --stdin and --stdout",
            kept->what, limit);
    if (lseek(kept->fd, kept->size, SEEK_SET) < 0 || !write_all(kept->fd, bytes, size))
        die("cannot spool %s: %s", kept->what, strerror(errno));
    kept->size += (off_t)size;
}

/* A plain copy: splice holds the pipe's lock while it writes, and took half as long again. */
ssize_t spool_take(spool *kept, int from, size_t most)
{
    ssize_t size = read(from, copied, most < sizeof copied ? most : sizeof copied);
    if (size > 0)
        spool_append(kept, copied, (size_t)size);
    return size;
}

ssize_t spool_give(const spool *kept, off_t offset, int to)
{
    size_t most = kept->size - offset < MOVE_SIZE ? (size_t)(kept->size - offset) : MOVE_SIZE;
    ssize_t size = move_from_file(kept->fd, offset, to, most);
    if (size > 0 || (size < 0 && (should_try_later() || errno == EPIPE)))
        return size;
    size = pread(kept->fd, copied, most < sizeof copied ? most : sizeof copied, offset);
    if (size <= 0)
        die("cannot read %s back from its spool: %s", kept->what, strerror(size ? errno : EIO));
    return write(to, copied, (size_t)size);
}

bool spool_give_all(const spool *kept, int to)
{
    if (kept->size > MOVE_SIZE)
        pipe_widen(to);
    for (off_t done = 0; done < kept->size;) {
        ssize_t written = spool_give(kept, done, to);
        if (written >= 0)
            done += written;
        else if (!await_writable(to))
            return false;
    }
    return true;
}

void spool_empty(spool *kept)
{
    if (kept->size > 0 && ftruncate(kept->fd, 0) != 0)
        die("cannot empty the spool of %s: %s", kept->what, strerror(errno));
    used -= kept->size;
    kept->size = 0;
}
