/* Reads many greetings at once from a TCP port on loopback, in one libuv loop and under one retry
 * budget. Usage: ask_many PORT COUNT
 *
 * Each job has a call, a socket and a timer. `step` asks the call what to do, and every event leads
 * back to it. The timer ends a wait, or else an attempt that takes too long. */
#include <again/again.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

enum { MOST_JOBS = 500 };

typedef struct job {
    again_call call;
    uv_timer_t timer;
    uv_tcp_t socket;
    uv_connect_t connecting;
    char greeting[256];
} job;

static struct sockaddr_in address;

static void step(job *self);

static void on_closed(uv_handle_t *socket)
{
    step(socket->data);
}

/* `error` is 0 or one of libuv's, which are negated errnos. */
static void end_attempt(job *self, int error)
{
    if (uv_is_closing((uv_handle_t *)&self->socket))
        return; /* closing cancels a connect, whose callback comes here too */
    again_report(&self->call, again_from_errno(error == UV_EOF ? UV_ECONNRESET : error),
                 again_now());
    uv_timer_stop(&self->timer);
    uv_close((uv_handle_t *)&self->socket, on_closed);
}

static void on_need_buffer(uv_handle_t *socket, size_t wanted, uv_buf_t *buffer)
{
    (void)wanted;
    job *self = socket->data;
    *buffer = uv_buf_init(self->greeting, sizeof self->greeting);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    if (size != 0)
        end_attempt(socket->data, size > 0 ? 0 : (int)size);
}

static void on_connected(uv_connect_t *connecting, int error)
{
    if (!error)
        error = uv_read_start(connecting->handle, on_need_buffer, on_read);
    if (error)
        end_attempt(connecting->handle->data, error);
}

static void on_attempt_too_long(uv_timer_t *timer)
{
    end_attempt(timer->data, UV_ETIMEDOUT);
}

/* libuv's clock has whole milliseconds, so this may come early. again_step then says to wait on. */
static void on_wait_over(uv_timer_t *timer)
{
    step(timer->data);
}

static void begin_attempt(job *self)
{
    uv_tcp_init(uv_default_loop(), &self->socket);
    self->socket.data = self;
    int error =
        uv_tcp_connect(&self->connecting, &self->socket, (struct sockaddr *)&address, on_connected);
    if (error)
        end_attempt(self, error);
}

static void step(job *self)
{
    again_ns now = again_now(), until;
    again_action action = again_step(&self->call, now, &until);
    if (action == AGAIN_STOP) {
        uv_close((uv_handle_t *)&self->timer, NULL);
        return;
    }
    if (until != AGAIN_UNLIMITED) {
        uv_update_time(uv_default_loop());
        uv_timer_start(&self->timer, action == AGAIN_WAIT ? on_wait_over : on_attempt_too_long,
                       (uint64_t)again_ms_until(until, now), 0);
    }
    if (action == AGAIN_GO)
        begin_attempt(self);
}

static long number_or_0(const char *text, long most)
{
    char *end;
    long number = strtol(text, &end, 10);
    return *end == '\0' && number > 0 && number <= most ? number : 0;
}

int main(int argc, char **argv)
{
    static job jobs[MOST_JOBS];
    static again_budget budget;
    long port = argc == 3 ? number_or_0(argv[1], 65535) : 0;
    long count = argc == 3 ? number_or_0(argv[2], MOST_JOBS) : 0;
    if (!port || !count) {
        fprintf(stderr, "usage: ask_many PORT COUNT, with a COUNT of at most %d\n", MOST_JOBS);
        return 2;
    }
    uv_ip4_addr("127.0.0.1", (int)port, &address);

    again_policy policy = {.attempts = 8, .delay = AGAIN_MS(50), .timeout = AGAIN_SECONDS(1)};
    again_context context = {.flags = AGAIN_READ_ONLY, .budget = &budget};
    for (job *one = jobs; one < jobs + count; one++) {
        again_init(&one->call, &policy, &context, again_now());
        uv_timer_init(uv_default_loop(), &one->timer);
        one->timer.data = one;
        step(one);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    uv_loop_close(uv_default_loop());

    long failures = 0;
    for (job *one = jobs; one < jobs + count; one++) {
        const again_status *status = again_status_of(&one->call);
        char line[200];
        again_status_format(status, line, sizeof line);
        puts(line);
        failures += status->reason != AGAIN_SUCCEEDED;
    }
    return failures > 0;
}
