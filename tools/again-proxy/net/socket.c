/* libuv only says when the socket is ready, and the reads and writes are ours. That lets one
 * scratch buffer serve all connections, and shows exactly whether a byte was written.
 *
 * The socket stays watched for input between requests, because changing that costs system calls.
 * For the same reason a client's socket is read before it is watched, and one that carries a single
 * quick request is never watched at all.
 *
 * A short message may wait in `unsent` for the end of the loop's round. Sending wakes the peer and
 * runs much of the kernel, so it costs less when a round's messages go out one after another.
 *
 * Events that arise inside a call from the owner are saved in `to_report` for a deferred task. */
#include "net/socket.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TLS_RECORD_SIZE = 16 << 10, MOST_PARTS = 4, LARGEST_BATCHED = 4 << 10 };

static void on_poll(uv_poll_t *poll, int status, int ready);

static int begin_polling(net_socket *self)
{
    loop_cancel(self->loop, &self->watch);
    int error = self->is_polled ? 0 : uv_poll_init(&self->loop->uv, &self->poll, self->socket);
    self->is_polled = !error;
    return error;
}

static void update_watch(net_socket *self)
{
    bool needs_to_write = socket_is_stalled(self) || self->is_connecting ||
                          self->tls_needs_to_write || self->output == OUTPUT_ENDING;
    bool needs_to_read = self->is_reading && !self->is_connecting && !self->tls_needs_to_write;
    int wanted = (needs_to_read ? UV_READABLE : 0) | (needs_to_write ? UV_WRITABLE : 0) |
                 (self->has_hung_up ? 0 : UV_DISCONNECT);
    if (wanted == self->watched || self->is_closed || !(self->is_polled || needs_to_write))
        return;
    int error = begin_polling(self);
    if (error) {
        socket_fail(self, error);
        return;
    }
    self->watched = wanted;
    uv_poll_start(&self->poll, wanted, on_poll); /* no events stop it */
}

void socket_watch(net_socket *self)
{
    int error = self->is_polled || self->is_closed ? 0 : begin_polling(self);
    if (error)
        socket_fail(self, error);
    update_watch(self);
}

static void run_watch(task *watch)
{
    socket_watch(CONTAINER_OF(watch, net_socket, watch));
}

static void report_later(net_socket *self, int events)
{
    self->to_report |= events;
    if (!self->is_closed)
        loop_defer(self->loop, &self->report);
}

static void run_report(task *report)
{
    net_socket *self = CONTAINER_OF(report, net_socket, report);
    int events = self->to_report;
    self->to_report = 0;
    self->handler(self, events);
}

void socket_fail(net_socket *self, int error)
{
    self->error = error;
    backlog_clear(&self->unsent, self->loop->memory);
    report_later(self, SOCKET_BROKEN);
}

static ssize_t system_result(ssize_t count)
{
    return count >= 0 ? count : errno == EINTR ? -EAGAIN : -errno;
}

/* What a TLS call that did not succeed means: 0 for the end, -EAGAIN, or another error. */
static int tls_result(net_socket *self, int returned)
{
    int system_error = errno, kind = SSL_get_error(self->tls, returned);
    unsigned long cause = ERR_peek_error();
    if (ERR_GET_LIB(cause) == ERR_LIB_SSL && ERR_GET_REASON(cause) > SSL_AD_REASON_OFFSET)
        self->tls_alert = ERR_GET_REASON(cause) - SSL_AD_REASON_OFFSET;
    ERR_clear_error();
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return -EAGAIN;
    if (kind == SSL_ERROR_SYSCALL)
        return system_error && system_error != EAGAIN ? -system_error : -ECONNRESET;
    return kind == SSL_ERROR_ZERO_RETURN ? 0 : -EPROTO;
}

/* ---- Writing ---- */

static void skip_bytes(span *parts, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        size -= span_take(&parts[i], size < parts[i].size ? size : parts[i].size).size;
}

static int send_plain(net_socket *self, span *parts, size_t count)
{
    struct iovec vector[MOST_PARTS];
    for (size_t i = 0; i < count; i++)
        vector[i] = (struct iovec){(void *)parts[i].data, parts[i].size};
    struct msghdr message = {.msg_iov = vector, .msg_iovlen = count};
    ssize_t sent = system_result(count == 1 /* which send takes for less */
                                     ? send(self->socket, parts->data, parts->size, MSG_NOSIGNAL)
                                     : sendmsg(self->socket, &message, MSG_NOSIGNAL));
    if (sent < 0)
        return (int)sent;
    self->has_written |= sent > 0;
    skip_bytes(parts, count, (size_t)sent);
    return 0;
}

/* Small parts share a record. OpenSSL wants a write that has to wait offered again with the same
 * first bytes, which holds because they stay at the front of the backlog. */
static int send_tls(net_socket *self, span *parts, size_t count)
{
    for (;;) {
        char record[TLS_RECORD_SIZE];
        size_t size = 0;
        for (size_t i = 0; i < count; i++) {
            size_t share =
                parts[i].size < sizeof record - size ? parts[i].size : sizeof record - size;
            if (share > 0)
                memcpy(record + size, parts[i].data, share);
            size += share;
        }
        if (size == 0)
            return 0;
        self->has_written = true; /* part of a record may go out even if the call fails */
        int sent = SSL_write(self->tls, record, (int)size);
        if (sent <= 0)
            return tls_result(self, sent) == -EAGAIN && SSL_want_write(self->tls) ? -EAGAIN
                                                                                  : -EPIPE;
        skip_bytes(parts, count, (size_t)sent);
    }
}

/* Leaves in `parts` what could not be sent. */
static void send_parts(net_socket *self, span *parts, size_t count)
{
    int error = self->tls ? send_tls(self, parts, count) : send_plain(self, parts, count);
    if (error && error != -EAGAIN)
        socket_fail(self, error);
}

void socket_write(net_socket *self, const span *parts, size_t count)
{
    assert(count <= MOST_PARTS && !self->is_closed);
    span rest[MOST_PARTS];
    memcpy(rest, parts, count * sizeof *parts);
    if (!socket_is_full(self) && !self->batch.is_deferred)
        send_parts(self, rest, count);
    if (!self->error && !backlog_add_all(&self->unsent, self->loop->memory, rest, count))
        socket_fail(self, -ENOMEM);
    update_watch(self);
}

static int flush(net_socket *self)
{
    span whole = backlog_span(&self->unsent), rest = whole;
    send_parts(self, &rest, 1);
    if (self->error || rest.size == whole.size)
        return 0;
    backlog_take(&self->unsent, self->loop->memory, whole.size - rest.size);
    return SOCKET_WROTE;
}

void socket_batch(net_socket *self, size_t size)
{
    if (size <= LARGEST_BATCHED && !socket_is_full(self))
        loop_defer(self->loop, &self->batch);
}

static void run_batch(task *batch)
{
    net_socket *self = CONTAINER_OF(batch, net_socket, batch);
    if (backlog_is_empty(&self->unsent))
        return;
    flush(self);
    if (!self->error)
        self->handler(self, SOCKET_WROTE);
    update_watch(self);
}

void socket_send_batched(net_socket *self)
{
    if (self->batch.is_deferred && !backlog_is_empty(&self->unsent))
        flush(self);
}

/* False if it has to be called again when there is room. OpenSSL forbids a shutdown during the
 * handshake and after a fatal error, and in both cases the handshake counts as unfinished. */
static bool send_close_notify(net_socket *self)
{
    if (!self->tls || !SSL_is_init_finished(self->tls))
        return true;
    int returned = SSL_shutdown(self->tls);
    return returned >= 0 || tls_result(self, returned) != -EAGAIN || !SSL_want_write(self->tls);
}

void socket_end_output(net_socket *self)
{
    assert(backlog_is_empty(&self->unsent));
    if (self->output == OUTPUT_ENDED)
        return;
    self->output = send_close_notify(self) ? OUTPUT_ENDED : OUTPUT_ENDING;
    if (self->output == OUTPUT_ENDED)
        shutdown(self->socket, SHUT_WR);
    update_watch(self);
}

void socket_notify_close(net_socket *self)
{
    if (self->output == OUTPUT_OPEN && !socket_is_full(self))
        send_close_notify(self);
}

void socket_reset_on_close(net_socket *self, bool is_on)
{
    struct linger choice = {.l_onoff = is_on};
    setsockopt(self->socket, SOL_SOCKET, SO_LINGER, &choice, sizeof choice);
}

/* ---- Reading ---- */

/* OpenSSL reads ahead, and the socket says nothing of the bytes that it holds. */
static void wake_for_buffered_input(net_socket *self)
{
    if (self->tls && SSL_has_pending(self->tls))
        report_later(self, SOCKET_READABLE);
}

static ssize_t read_tls(net_socket *self, size_t most)
{
    size_t size = 0;
    do {
        int count = SSL_read(self->tls, self->loop->input + size, (int)(most - size));
        if (count <= 0) {
            int result = tls_result(self, count);
            self->tls_needs_to_write = result == -EAGAIN && SSL_want_write(self->tls);
            update_watch(self);
            if (size > 0 && result != -EAGAIN) /* the next read meets the end or the error again */
                report_later(self, SOCKET_READABLE);
            if (size > 0 && result != -EAGAIN && result != 0)
                socket_fail(self, result);
            return size > 0 ? (ssize_t)size : result;
        }
        size += (size_t)count;
    } while (size < most && (SSL_has_pending(self->tls) || size >= TLS_RECORD_SIZE));
    wake_for_buffered_input(self);
    return (ssize_t)size;
}

ssize_t socket_read(net_socket *self, size_t most)
{
    assert(most > 0 && most <= sizeof self->loop->input);
    ssize_t count = self->tls ? read_tls(self, most)
                              : system_result(recv(self->socket, self->loop->input, most, 0));
    /* The system reports a reset only once, so after a failed write it looks like a clean end. */
    return count == 0 ? self->error : count;
}

void socket_set_reading(net_socket *self, bool is_on)
{
    if (is_on == self->is_reading || self->is_closed)
        return;
    self->is_reading = is_on;
    update_watch(self);
    if (is_on)
        wake_for_buffered_input(self);
}

void socket_wake(net_socket *self)
{
    report_later(self, SOCKET_READABLE);
}

bool socket_has_no_input(const net_socket *self)
{
    char byte;
    return system_result(recv(self->socket, &byte, 1, MSG_PEEK)) == -EAGAIN;
}

/* OpenSSL stops reading at a close_notify, so it meets the socket's end only if there was none. */
bool socket_lacks_close_notify(const net_socket *self)
{
    return self->tls && BIO_eof(SSL_get_rbio(self->tls));
}

/* ---- Connecting, events and closing ---- */

/* Returns 0 once the connection is ready, -EAGAIN until then, or why it failed. */
static int continue_connecting(net_socket *self)
{
    int error = 0;
    if (self->is_connecting &&
        getsockopt(self->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) != 0)
        error = errno;
    self->is_connecting = false;
    if (error || !self->tls)
        return -error;
    int returned = SSL_connect(self->tls);
    error = returned == 1 ? 0 : tls_result(self, returned);
    self->is_shaking_hands = error == -EAGAIN;
    self->tls_needs_to_write = self->is_shaking_hands && SSL_want_write(self->tls);
    return returned == 1 || error ? error : -ECONNRESET;
}

static int take_connecting_step(net_socket *self)
{
    int result = continue_connecting(self);
    if (result == -EAGAIN)
        return 0;
    self->error = result;
    return SOCKET_CONNECTED;
}

static int events_for(net_socket *self, int ready)
{
    int events = ready & UV_READABLE ? SOCKET_READABLE : 0;
    if ((ready & UV_WRITABLE) && self->tls_needs_to_write) {
        self->tls_needs_to_write = false;
        events |= SOCKET_READABLE;
    }
    if ((ready & UV_WRITABLE) && !backlog_is_empty(&self->unsent))
        events |= flush(self);
    if ((ready & UV_WRITABLE) && self->output == OUTPUT_ENDING) {
        socket_end_output(self);
        events |= self->output == OUTPUT_ENDED ? SOCKET_WROTE : 0;
    }
    if ((ready & UV_DISCONNECT) && !self->has_hung_up) {
        self->has_hung_up = true;
        events |= SOCKET_HUNG_UP;
    }
    return events;
}

static void on_poll(uv_poll_t *poll, int status, int ready)
{
    net_socket *self = (net_socket *)poll;
    int events = 0;
    if (status < 0) { /* the socket has an error, and libuv has stopped watching it */
        self->watched = 0;
        ready = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
        events = SOCKET_BROKEN;
    }
    events = self->is_connecting || self->is_shaking_hands ? take_connecting_step(self)
                                                           : events | events_for(self, ready);
    if (events)
        self->handler(self, events);
    update_watch(self);
}

static void on_deadline(timer *deadline)
{
    net_socket *self = CONTAINER_OF(deadline, net_socket, deadline);
    self->handler(self, SOCKET_TIMED_OUT);
}

int socket_open(net_socket *self, loop *on, int socket, socket_origin origin, SSL *tls,
                socket_handler *handler)
{
    *self = (net_socket){.report.run = run_report,
                         .watch.run = run_watch,
                         .batch.run = run_batch,
                         .loop = on,
                         .handler = handler,
                         .socket = socket,
                         .tls = tls,
                         .is_connecting = origin == SOCKET_OUTGOING,
                         .is_reading = true};
    int error = tls && !SSL_set_fd(tls, socket) ? -ENOMEM
                : origin == SOCKET_OUTGOING     ? begin_polling(self)
                                                : 0;
    if (error) {
        SSL_free(tls);
        ERR_clear_error();
        close(socket);
        return error;
    }
    timer_init(&self->deadline, on, on_deadline);
    if (origin == SOCKET_ACCEPTED) {
        socket_wake(self);
        loop_postpone(on, &self->watch);
    }
    update_watch(self);
    return 0;
}

static void on_timer_closed(timer *deadline)
{
    net_socket *self = CONTAINER_OF(deadline, net_socket, deadline);
    self->on_closed(self);
}

static void on_poll_closed(uv_handle_t *poll)
{
    timer_close(&((net_socket *)poll)->deadline, on_timer_closed);
}

void socket_close(net_socket *self, void (*on_closed)(net_socket *))
{
    assert(!self->is_closed);
    self->is_closed = true;
    self->on_closed = on_closed;
    loop_cancel(self->loop, &self->report);
    loop_cancel(self->loop, &self->watch);
    loop_cancel(self->loop, &self->batch);
    timer_set(&self->deadline, AGAIN_UNLIMITED);
    backlog_clear(&self->unsent, self->loop->memory);
    if (self->is_polled)
        uv_close((uv_handle_t *)&self->poll, on_poll_closed);
    else
        timer_close(&self->deadline, on_timer_closed);
    if (self->tls) /* or OpenSSL would refuse to resume its session */
        SSL_set_shutdown(self->tls, SSL_SENT_SHUTDOWN);
    SSL_free(self->tls);
    self->tls = NULL;
    close(self->socket);
}
