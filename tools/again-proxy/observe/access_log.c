/* Workers append lines to one buffer while the log's thread writes out another, and the two are
 * swapped under a lock. Neither grows: a line that does not fit is lost. Only the log's thread
 * touches the file, so only it can be held up by a reader or a disk. */
#include "observe/access_log.h"

#include "http/fields.h"
#include "json.h"
#include "net/loop.h"
#include "observe/history.h"
#include "observe/json_text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BATCH_SIZE = 1 << 20, GATHER_MS = 5, CLOSE_TIMEOUT_MS = 500 };

typedef struct batch {
    buffer lines;
    bool reopens;
    size_t size_before_reopening;
    bool is_last;
} batch;

struct access_log {
    char *path; /* NULL for stdout */
    pthread_t thread;
    _Atomic int64_t lines_lost;

    uv_mutex_t lock;
    uv_cond_t has_work, has_ended;
    batch waiting;
    bool is_ended, is_abandoned;

    /* These belong to the log's thread. */
    batch writing;
    int fd;
    size_t largest_write;
    bool ends_mid_line;
    warning cannot_write;
};

/* ---- A request's line ---- */

static void add_name(buffer *out, const char *name)
{
    buffer_add_text(out, ",\"");
    buffer_add_text(out, name);
    buffer_add_text(out, "\":");
}

static void add_span(buffer *out, const char *name, span text)
{
    add_name(out, name);
    json_add_text(out, text);
}

static void add_text_if_any(buffer *out, const char *name, const char *text)
{
    if (text && *text)
        add_span(out, name, span_of(text));
}

static void add_number(buffer *out, const char *name, int64_t number)
{
    add_name(out, name);
    buffer_add_number(out, (uint64_t)number);
}

/* To the microsecond. */
static void add_duration(buffer *out, again_ns duration)
{
    buffer_add_number(out, (uint64_t)(duration / AGAIN_SECONDS(1)));
    buffer_add_text(out, ".");
    for (again_ns unit = AGAIN_MS(100); unit >= 1000; unit /= 10)
        buffer_add_number(out, (uint64_t)(duration / unit % 10));
}

static void add_seconds(buffer *out, const char *name, again_ns duration)
{
    add_name(out, name);
    add_duration(out, duration);
}

/* The names are tokens, so they need no escapes. */
static void add_names_if_any(buffer *out, const char *name, span names)
{
    if (names.size == 0)
        return;
    add_name(out, name);
    for (const char *at = names.data; at < names.data + names.size; at += strlen(at) + 1)
        buffer_printf(out, "%c\"%s\"", at == names.data ? '[' : ',', at);
    buffer_add_text(out, "]");
}

static void add_failures_if_any(buffer *out, const history *all)
{
    const past_attempt *one;
    size_t start = out->size;
    for (size_t i = 0; (one = history_attempt(all, i)); i++) {
        if (!one->failure)
            continue;
        buffer_add_text(out, out->size == start ? ",\"failures\":[" : ",");
        json_add_text(out, span_of(cause_label(one->failure).text));
    }
    if (out->size > start)
        buffer_add_text(out, "]");
}

static void add_tries_if_any(buffer *out, const history *all, again_ns began)
{
    const past_attempt *one;
    for (size_t i = 0; (one = history_attempt(all, i)); i++) {
        buffer_add_text(out, i == 0 ? ",\"tries\":[{\"result\":" : ",{\"result\":");
        json_add_text(out, span_of(past_attempt_result(one).text));
        add_text_if_any(out, "endpoint", one->endpoint ? health_name(one->endpoint->health) : NULL);
        add_seconds(out, "at", one->began - began);
        add_seconds(out, "seconds", one->ended - one->began);
        buffer_add_text(out, history_attempt(all, i + 1) ? "}" : "}]");
    }
}

static void add_waits_if_any(buffer *out, const history *all)
{
    again_ns total = 0;
    for (wait_reason reason = 0; reason < WAIT_REASONS; reason++)
        total += all->waited[reason];
    if (total == 0)
        return;
    buffer_add_text(out, ",\"waits\":{\"total\":");
    add_duration(out, total);
    for (wait_reason reason = 0; reason < WAIT_REASONS; reason++)
        if (all->waited[reason] > 0)
            add_seconds(out, wait_reason_name(reason), all->waited[reason]);
    buffer_add_text(out, "}");
}

static void add_ids_if_any(buffer *out, const forwarded_request *from)
{
    const fields *all = &from->request->fields;
    add_text_if_any(out, "request_id", fields_find(all, "X-Request-Id", 0));
    span trace_id = from->trace ? span_of(from->trace->trace_id) : trace_id_of(all);
    if (trace_id.size > 0)
        add_span(out, "trace_id", trace_id);
}

/* The line has no query, and no header but the key and the two ids, since anything else may be a
 * credential. */
static void format_line(const request_record *ended, buffer *out)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    short_text time = timestamp_text(AGAIN_SECONDS(wall.tv_sec) + wall.tv_nsec);
    buffer_add_text(out, "{\"time\":\"");
    buffer_add_text(out, time.text);
    buffer_add_text(out, "\"");
    add_text_if_any(out, "client", ended->client);
    add_text_if_any(out, "method", ended->method);
    if (ended->target && *ended->target == '/')
        add_span(out, "path", (span){ended->target, strcspn(ended->target, "?#")});
    add_number(out, "status", ended->status);
    add_text_if_any(out, "grpc_status", again_grpc_status_name(ended->grpc_status));
    add_seconds(out, "seconds", ended->ended - ended->began);
    if (ended->waited > 0) {
        add_seconds(out, "waited", ended->waited);
        add_text_if_any(out, "waited_for", wait_cause_name(ended->waited_for));
    }
    add_number(out, "attempts", ended->call ? ended->call->attempts : 0);
    add_text_if_any(out, "reason", ended->call ? again_reason_name(ended->call->reason) : NULL);
    add_text_if_any(out, "problem", problem_name(ended->problem));
    add_text_if_any(out, "scope", ended->scope);
    add_text_if_any(out, "key", ended->key);
    add_text_if_any(out, "key_state", key_state_name(ended->key_state));
    add_names_if_any(out, "differing_headers", ended->differing_headers);
    add_text_if_any(out, "service", ended->service);
    add_text_if_any(out, "route", ended->route);
    add_text_if_any(out, "endpoint", ended->endpoint);
    add_ids_if_any(out, ended->forwarded);
    add_waits_if_any(out, ended->history);
    add_tries_if_any(out, ended->history, ended->began);
    add_failures_if_any(out, ended->history);
    buffer_add_text(out, "}\n");
}

/* ---- The log's thread ---- */

/* A pipe keeps a write in one piece only up to PIPE_BUF, and it may have other writers. */
static void use_file(access_log *self, int fd)
{
    struct stat about;
    self->fd = fd;
    self->largest_write = fstat(fd, &about) == 0 && S_ISREG(about.st_mode) ? BATCH_SIZE : PIPE_BUF;
}

static int open_file(const char *path, int flags)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | flags, 0640);
    if (fd < 0)
        say("cannot open the access log %s: %s", path, strerror(errno));
    return fd;
}

/* On failure the old file stays in use. Without O_NONBLOCK, a FIFO would wait for a reader. */
static void reopen(access_log *self)
{
    int fd = open_file(self->path, O_NONBLOCK);
    if (fd < 0)
        return;
    close(self->fd);
    use_file(self, fd);
}

/* Takes what it has written off *text. False, with errno set, if that is not all. */
static bool write_all(access_log *self, span *text)
{
    while (text->size > 0) {
        size_t size = text->size < self->largest_write ? text->size : self->largest_write;
        const char *last_newline = memrchr(text->data, '\n', size);
        if (last_newline)
            size = (size_t)(last_newline + 1 - text->data);
        ssize_t written = write(self->fd, text->data, size);
        if (written > 0) {
            self->ends_mid_line = text->data[written - 1] != '\n';
            span_take(text, (size_t)written);
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = self->fd, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

static void write_lines(access_log *self, span lines)
{
    /* A line that a full disk has cut short must not spoil the next one too. */
    span line_end = {"\n", self->ends_mid_line};
    if (lines.size == 0 || (write_all(self, &line_end) && write_all(self, &lines)))
        return;
    int error = errno;
    int64_t lost = 0;
    for (size_t i = 0; i < lines.size; i++)
        lost += lines.data[i] == '\n';
    self->lines_lost += lost;
    if (warning_is_due(&self->cannot_write))
        say("cannot write the access log: %s", strerror(error));
}

static void take_batch(access_log *self)
{
    batch empty = {.lines = self->writing.lines};
    empty.lines.size = 0;
    uv_mutex_lock(&self->lock);
    while (self->waiting.lines.size == 0 && !self->waiting.reopens && !self->waiting.is_last)
        uv_cond_wait(&self->has_work, &self->lock);
    self->writing = self->waiting;
    self->waiting = empty;
    uv_mutex_unlock(&self->lock);
}

static void write_batch(access_log *self)
{
    span lines = buffer_span(&self->writing.lines);
    if (self->writing.reopens) {
        write_lines(self, span_take(&lines, self->writing.size_before_reopening));
        reopen(self);
    }
    write_lines(self, lines);
}

static void free_log(access_log *self)
{
    if (self->path)
        close(self->fd);
    buffer_clear(&self->waiting.lines);
    buffer_clear(&self->writing.lines);
    uv_cond_destroy(&self->has_work);
    uv_cond_destroy(&self->has_ended);
    uv_mutex_destroy(&self->lock);
    free(self->path);
    free(self);
}

static void *run(void *log)
{
    access_log *self = log;
    for (;;) {
        take_batch(self);
        write_batch(self);
        if (self->writing.is_last)
            break;
        uv_sleep(GATHER_MS); /* so that under load no worker has to wake this thread */
    }
    uv_mutex_lock(&self->lock);
    self->is_ended = true;
    bool is_abandoned = self->is_abandoned;
    uv_cond_signal(&self->has_ended);
    uv_mutex_unlock(&self->lock);
    if (is_abandoned)
        free_log(self);
    return NULL;
}

/* ---- For the other threads ---- */

access_log *access_log_open(const char *path)
{
    bool is_stdout = strcmp(path, "-") == 0;
    int fd = is_stdout ? STDOUT_FILENO : open_file(path, 0);
    if (fd < 0)
        exit(program_failure);
    access_log *self = allocated(calloc(1, sizeof *self));
    self->path = is_stdout ? NULL : allocated(strdup(path));
    use_file(self, fd);
    self->waiting.lines = (buffer){.data = allocated(malloc(BATCH_SIZE)), .room = BATCH_SIZE};
    self->writing.lines = (buffer){.data = allocated(malloc(BATCH_SIZE)), .room = BATCH_SIZE};
    must(uv_mutex_init(&self->lock));
    must(uv_cond_init(&self->has_work));
    must(uv_cond_init(&self->has_ended));
    must(-pthread_create(&self->thread, NULL, run, self));
    return self;
}

void access_log_reopen(access_log *self)
{
    if (!self->path)
        return;
    uv_mutex_lock(&self->lock);
    if (!self->waiting.reopens)
        self->waiting.size_before_reopening = self->waiting.lines.size;
    self->waiting.reopens = true;
    uv_cond_signal(&self->has_work);
    uv_mutex_unlock(&self->lock);
}

static bool enqueue(access_log *self, span line)
{
    uv_mutex_lock(&self->lock);
    buffer *lines = &self->waiting.lines;
    bool is_first = lines->size == 0, fits = line.size <= lines->room - lines->size;
    if (fits)
        buffer_add(lines, line.data, line.size);
    uv_mutex_unlock(&self->lock);
    if (is_first)
        uv_cond_signal(&self->has_work);
    return fits;
}

void access_log_write(access_log *self, const request_record *ended)
{
    buffer line = {0};
    format_line(ended, &line);
    if (line.has_failed || !enqueue(self, buffer_span(&line)))
        self->lines_lost++;
    buffer_clear(&line);
}

int64_t access_log_lines_lost(const access_log *self)
{
    return self->lines_lost;
}

/* A thread that is stuck in a write is left behind, and frees the log itself if it ever ends. */
void access_log_close(access_log *self)
{
    pthread_t thread = self->thread;
    again_ns deadline = again_now() + AGAIN_MS(CLOSE_TIMEOUT_MS);
    uv_mutex_lock(&self->lock);
    self->waiting.is_last = true;
    uv_cond_signal(&self->has_work);
    for (again_ns now; !self->is_ended && (now = again_now()) < deadline;)
        (void)uv_cond_timedwait(&self->has_ended, &self->lock, (uint64_t)(deadline - now));
    bool is_abandoned = !self->is_ended;
    self->is_abandoned = is_abandoned;
    uv_mutex_unlock(&self->lock);
    if (is_abandoned) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        free_log(self);
    }
}
