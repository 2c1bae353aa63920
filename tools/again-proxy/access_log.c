#include "access_log.h"

#include "complain.h"
#include "json.h"
#include "metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* So that a line fits the room that a writable pipe is sure to have. */
enum { LONGEST_MEMBER = PIPE_BUF / 4, PATIENCE_MS = 100 };

static int log_file = -1;

bool access_log_open(void)
{
    const char *path = config->access_log;
    if (!path)
        return true;
    int opened = strcmp(path, "-") == 0 ? dup(STDOUT_FILENO)
                                        : open(path, O_WRONLY | O_CREAT | O_APPEND, 0640);
    if (opened < 0) {
        say("cannot open the access log %s: %s", path, strerror(errno));
    } else if (log_file < 0) {
        log_file = opened;
    } else {
        dup2(opened, log_file); /* at once, under the workers' hands */
        close(opened);
    }
    return opened >= 0;
}

static void put_member(FILE *out, const char *name, const char *text, size_t size)
{
    fprintf(out, ",\"%s\":", name);
    put_json_text(out, text, size < LONGEST_MEMBER ? size : LONGEST_MEMBER);
}

static void put_member_if_any(FILE *out, const char *name, const char *text)
{
    if (text && *text)
        put_member(out, name, text, strlen(text));
}

/* No query and no header but the key, since any of them may be a credential. */
static void put_line(FILE *out, const exchange *done)
{
    const request *asked = &done->request;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    fprintf(out, "{\"time\":\"%s\"",
            timestamp_text(AGAIN_SECONDS(wall.tv_sec) + wall.tv_nsec).text);
    put_member_if_any(out, "client", done->client_host.text);
    put_member_if_any(out, "method", asked->method);
    if (*asked->target == '/')
        put_member(out, "path", asked->target, strcspn(asked->target, "?#"));
    fprintf(out, ",\"status\":%d,\"seconds\":%.6f,\"attempts\":%" PRId64, done->status,
            (double)(again_now() - done->began) / 1e9, done->attempts);
    put_member_if_any(out, "reason", done->stop_reason);
    put_member_if_any(out, "problem", problem_name(done->problem));
    put_member_if_any(out, "scope", asked->identity.scope);
    put_member_if_any(out, "key", asked->identity.key);
    put_member_if_any(out, "key_state", done->key_state);
    fputs("}\n", out);
}

/* A reader that has stalled loses lines, as waiting for it would stop all traffic. */
static bool write_line(const buffer *line)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static complaint failure;
    static bool is_stalled;
    pthread_mutex_lock(&lock);
    struct pollfd room = {.fd = log_file, .events = POLLOUT};
    is_stalled = poll(&room, 1, is_stalled ? 0 : PATIENCE_MS) == 0;
    bool is_written = !is_stalled && write(log_file, line->data, line->size) >= 0;
    if (!is_stalled && !is_written && is_due(&failure))
        say("cannot write the access log: %s", strerror(errno));
    pthread_mutex_unlock(&lock);
    return is_written;
}

void access_log_write(const exchange *done)
{
    if (log_file < 0)
        return;
    buffer line = {0};
    FILE *out = allocated(open_memstream(&line.data, &line.size));
    put_line(out, done);
    fclose(out);
    if (!write_line(&line))
        metrics_count_lost_line();
    buffer_clear(&line);
}
