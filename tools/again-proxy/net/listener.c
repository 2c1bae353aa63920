/* A listener has one socket of its own, or any number of systemd's. How it closes depends on who
 * serves the next connection:
 *
 * - Nobody: it accepts what is queued, and closes.
 * - systemd keeps the socket open, so what is queued stays there for the next proxy.
 * - With --reuse-port a successor is listening. This one turns new connections away, and goes on
 *   accepting until those that were on their way have arrived. */
#include "net/listener.h"

#include "flags.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_PASSED_SOCKET = 3, PAUSE_MS = 100, HANDSHAKE_MS = 100, MOST_UNSENT = 128 << 10 };

typedef struct listening_socket {
    uv_poll_t poll;
    listener *listener;
    int fd;
    address name;
    bool has_older_connections; /* queued before the options were set, so they lack them */
} listening_socket;

struct listener {
    listener_role role;
    bool is_inherited, reuse_port;
    struct stat file;       /* that names our Unix socket, or zeroed */
    loop *main_loop, *loop; /* all handles belong to the second */
    task message;           /* from one of them to the other */
    uv_sem_t started;
    uv_timer_t pause, handover;
    size_t open_handles;
    warning cannot_accept;
    listener_accepted *on_accepted;
    void (*on_closed)(void *owner);
    void *owner;
    size_t count;
    listening_socket sockets[];
};

static bool is_tcp(const address *name)
{
    return name->any.sa_family == AF_INET || name->any.sa_family == AF_INET6;
}

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* Accepted connections inherit these options. Keep-alive detects a dead client while a stream is
 * quiet. The limit on unsent bytes keeps the kernel from buffering megabytes, during which a slow
 * reader would seem to have stalled. */
static bool set_tcp_options(int fd)
{
    return set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MOST_UNSENT);
}

static bool read_local_address(listening_socket *own)
{
    address name = {.size = sizeof name.local};
    if (getsockname(own->fd, &name.any, &name.size) != 0)
        return false;
    own->name = name;
    return true;
}

/* ---- A Unix socket's file ---- */

/* 0 if something listens there, and otherwise an errno. */
static int try_to_connect(const address *name)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    int error = connect(probe, &name->any, name->size) == 0 || errno == EAGAIN ? 0 : errno;
    close(probe);
    return error;
}

static const char *listen_at(int fd, const address *name)
{
    return bind(fd, &name->any, name->size) == 0 && listen(fd, SOMAXCONN) == 0 ? NULL
                                                                               : strerror(errno);
}

/* The socket listens under a temporary name and is then renamed, so a client never finds the name
 * without a listener. */
static const char *take_over(int fd, const address *name)
{
    const char *path = name->local.sun_path, *slash = strrchr(path, '/');
    address temporary = {.local.sun_family = AF_UNIX, .size = sizeof temporary.local};
    char *temporary_path = temporary.local.sun_path;
    int size = snprintf(temporary_path, sizeof temporary.local.sun_path, "%.*s.again-%x",
                        slash ? (int)(slash + 1 - path) : 0, path, (unsigned)getpid());
    if (size >= (int)sizeof temporary.local.sun_path)
        return "the directory's path leaves no room for the temporary name of --reuse-port";
    const char *cause = listen_at(fd, &temporary);
    if (!cause && rename(temporary_path, path) != 0) {
        cause = strerror(errno);
        unlink(temporary_path);
    }
    return cause;
}

static const char *replace(int fd, const address *name, bool may_take_over)
{
    int error = try_to_connect(name);
    if (error == 0)
        return may_take_over ? take_over(fd, name) : strerror(EADDRINUSE);
    if (error != ECONNREFUSED && error != ENOENT)
        return strerror(error);
    if (error == ECONNREFUSED && unlink(name->local.sun_path) != 0)
        return strerror(errno);
    return listen_at(fd, name);
}

/* Replaces a socket that nobody listens on, and a live one only with --reuse-port. */
static const char *listen_at_file(listener *self, int fd, const address *name)
{
    struct stat found;
    bool exists = lstat(name->local.sun_path, &found) == 0;
    if (exists && !S_ISSOCK(found.st_mode))
        return "a file that is not a socket has that name";
    const char *cause = exists ? replace(fd, name, self->reuse_port) : listen_at(fd, name);
    if (!cause && lstat(name->local.sun_path, &found) == 0)
        self->file = found;
    return cause;
}

/* Leaves the name alone if another socket has taken it. Our socket must still be open, as its
 * inode's number may be used again afterwards. */
static void remove_file(const listener *self)
{
    const char *path = self->sockets->name.local.sun_path;
    struct stat found;
    if (S_ISSOCK(self->file.st_mode) && lstat(path, &found) == 0 && S_ISSOCK(found.st_mode) &&
        found.st_dev == self->file.st_dev && found.st_ino == self->file.st_ino)
        unlink(path);
}

/* ---- systemd's sockets, as sd_listen_fds(3) describes them ---- */

/* -1 if the variable is unset or holds no count. */
static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    if (!text)
        return -1;
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || *end || number < 0 || number > INT_MAX ? -1 : (int)number;
}

static bool has_option(int fd, int option, int wanted)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 && value == wanted;
}

static int count_passed_sockets(void)
{
    if (number_in("LISTEN_PID") != getpid())
        return 0;
    int count = number_in("LISTEN_FDS");
    if (count < 0)
        die("LISTEN_PID names this process, but LISTEN_FDS is not a number of sockets");
    for (int i = 0; i < count; i++) {
        int fd = FIRST_PASSED_SOCKET + i;
        if (!has_option(fd, SO_TYPE, SOCK_STREAM) || !has_option(fd, SO_ACCEPTCONN, 1))
            die("descriptor %d of LISTEN_FDS is not a listening stream socket; a socket unit needs "
                "ListenStream and Accept=no",
                fd);
    }
    return count;
}

/* Whether the socket number `index`, from 0, has that FileDescriptorName. */
static bool passed_socket_is_named(int index, const char *name)
{
    const char *names = getenv("LISTEN_FDNAMES");
    for (; names && index > 0; index--) {
        const char *colon = strchr(names, ':');
        names = colon ? colon + 1 : NULL;
    }
    return names && strcspn(names, ":") == strlen(name) && strncmp(names, name, strlen(name)) == 0;
}

static void inherit(listening_socket *own, int fd)
{
    own->fd = fd;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0 || !read_local_address(own) ||
        (is_tcp(&own->name) && !set_tcp_options(fd)))
        die("cannot use descriptor %d of LISTEN_FDS: %s", fd, strerror(errno));
    own->has_older_connections = is_tcp(&own->name);
}

/* ---- Opening ---- */

/* Returns NULL, or why it could not. */
static const char *try_to_listen(listener *self, listening_socket *own)
{
    own->fd = socket(own->name.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (own->fd < 0)
        return strerror(errno);
    if (!is_tcp(&own->name))
        return listen_at_file(self, own->fd, &own->name);
    bool is_listening = set_option(own->fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                        (!self->reuse_port || set_option(own->fd, SOL_SOCKET, SO_REUSEPORT, 1)) &&
                        set_tcp_options(own->fd) &&
                        bind(own->fd, &own->name.any, own->name.size) == 0 &&
                        listen(own->fd, SOMAXCONN) == 0 && read_local_address(own);
    return is_listening ? NULL : strerror(errno);
}

static void listen_or_die(listener *self)
{
    const char *cause = try_to_listen(self, self->sockets);
    if (cause)
        die("cannot listen on %s: %s; see --%s", address_format(&self->sockets->name).text, cause,
            self->role == LISTENER_ADMIN ? "admin" : "listen");
}

listener *listener_open(listener_role role, const address *wanted, bool reuse_port)
{
    int passed = count_passed_sockets();
    listener *self =
        allocated(calloc(1, sizeof *self + ((size_t)passed + 1) * sizeof(listening_socket)));
    self->role = role;
    for (int i = 0; i < passed; i++)
        if (passed_socket_is_named(i, "admin") == (role == LISTENER_ADMIN))
            inherit(&self->sockets[self->count++], FIRST_PASSED_SOCKET + i);
    self->is_inherited = self->count > 0;
    if (self->is_inherited)
        return self;
    if (!wanted || !wanted->size) {
        free(self);
        return NULL;
    }
    self->sockets[self->count++] = (listening_socket){.fd = -1, .name = *wanted};
    self->reuse_port = reuse_port;
    /* A shared address is bound only at the start, so that a proxy which fails before then has
     * taken no connections from the one that is running. */
    if (!reuse_port)
        listen_or_die(self);
    return self;
}

/* -1 if systemd has passed none with that address. */
static int find_passed_socket(const address *wanted)
{
    for (int i = count_passed_sockets() - 1; i >= 0; i--) {
        listening_socket passed = {.fd = FIRST_PASSED_SOCKET + i};
        if (!passed_socket_is_named(i, "admin") && read_local_address(&passed) &&
            strcmp(address_format(&passed.name).text, address_format(wanted).text) == 0)
            return passed.fd;
    }
    return -1;
}

listener *listener_try_open(const address *wanted, bool reuse_port, bool may_inherit, char *why)
{
    listener *self = calloc(1, sizeof *self + sizeof(listening_socket));
    if (!self) {
        refuse_value(why, "cannot listen: out of memory");
        return NULL;
    }
    int passed = may_inherit ? find_passed_socket(wanted) : -1;
    self->count = 1;
    self->is_inherited = passed >= 0;
    if (self->is_inherited) {
        inherit(self->sockets, passed);
        return self;
    }
    self->sockets->name = *wanted;
    self->reuse_port = reuse_port;
    const char *cause = try_to_listen(self, self->sockets);
    if (!cause)
        return self;
    refuse_value(why, "cannot listen on %s: %s", address_format(wanted).text, cause);
    listener_discard(self);
    return NULL;
}

void listener_discard(listener *self)
{
    remove_file(self);
    if (self->sockets->fd >= 0)
        close(self->sockets->fd);
    free(self);
}

bool listener_is_inherited(const listener *self)
{
    return self->is_inherited;
}

/* ---- Accepting ---- */

/* False, with errno set, if the system has no room for another. */
static bool accept_queued(listening_socket *own)
{
    for (int count = 0; count <= SOMAXCONN; count++) {
        address peer = {.size = sizeof peer.local};
        int fd = accept4(own->fd, &peer.any, &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            if (own->has_older_connections)
                set_tcp_options(fd);
            own->listener->on_accepted(own->listener->owner, fd, &peer);
        } else if (errno == EAGAIN) {
            own->has_older_connections = false;
            return true;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            return false;
        }
    }
    return true;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void start_polling(uv_timer_t *pause)
{
    listener *self = pause->data;
    for (size_t i = 0; i < self->count; i++)
        uv_poll_start(&self->sockets[i].poll, UV_READABLE, on_ready);
}

/* After a failure the socket is still readable, so without a pause the loop would spin. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)events;
    listening_socket *own = CONTAINER_OF(poll, listening_socket, poll);
    int error = accept_queued(own) ? -status : errno;
    if (!error)
        return;
    if (warning_is_due(&own->listener->cannot_accept))
        say("cannot accept a connection: %s", strerror(error));
    uv_poll_stop(poll);
    uv_timer_start(&own->listener->pause, start_polling, PAUSE_MS, 0);
}

/* Takes the next step on `to`, which is one of the listener's two loops. */
static void continue_on(listener *self, loop *to, void (*step)(task *message))
{
    self->message.run = step;
    if (self->loop == self->main_loop)
        step(&self->message);
    else
        loop_post(to, &self->message);
}

static void begin_accepting(task *message)
{
    listener *self = CONTAINER_OF(message, listener, message);
    loop *on = self->loop;
    must(uv_timer_init(&on->uv, &self->pause));
    must(uv_timer_init(&on->uv, &self->handover));
    self->pause.data = self->handover.data = self;
    for (listening_socket *own = self->sockets; own < self->sockets + self->count; own++) {
        must(uv_poll_init(&on->uv, &own->poll, own->fd)); /* which makes it non-blocking */
        own->poll.data = own->listener = self;
        say("%s on %s", self->role == LISTENER_ADMIN ? "admin pages" : "listening",
            address_format(&own->name).text);
    }
    start_polling(&self->pause);
    uv_sem_post(&self->started);
}

void listener_start(listener *self, loop *main_loop, loop *on, listener_accepted *on_accepted,
                    void *owner)
{
    if (self->sockets->fd < 0)
        listen_or_die(self);
    self->main_loop = main_loop;
    self->loop = on;
    self->on_accepted = on_accepted;
    self->owner = owner;
    must(uv_sem_init(&self->started, 0));
    continue_on(self, on, begin_accepting);
    uv_sem_wait(&self->started);
}

/* ---- Closing ---- */

/* Linux gives each connection on a shared port to one listener when its SYN arrives, and resets it
 * if that listener closes before accepting it. So a listener first has to stop getting SYNs, and
 * then wait for the handshakes that have begun. A step that fails is skipped, as the listener must
 * close anyway. */
static void attach_filter(int fd, int option, struct sock_filter *code, unsigned short length)
{
    struct sock_fprog program = {.len = length, .filter = code};
    setsockopt(fd, SOL_SOCKET, option, &program, sizeof program);
}

/* The program returns an index into the port's listeners, in the order that they joined. In a
 * restart the second is the successor. If there is no second one, nothing changes. */
static void steer_away(int fd)
{
    struct sock_filter code[] = {BPF_STMT(BPF_RET | BPF_K, 1)};
    attach_filter(fd, SO_ATTACH_REUSEPORT_CBPF, code, COUNT_OF(code));
}

/* The program sees a segment from its TCP header on, and returns how many bytes to keep. A client
 * sends a dropped SYN again after a second. */
static void filter_out_syns(int fd)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    attach_filter(fd, SO_ATTACH_FILTER, code, COUNT_OF(code));
}

static void finish(task *message)
{
    listener *self = CONTAINER_OF(message, listener, message);
    if (self->on_closed)
        self->on_closed(self->owner);
    uv_sem_destroy(&self->started);
    free(self);
}

static void on_handle_closed(uv_handle_t *handle)
{
    listener *self = handle->data;
    if (--self->open_handles == 0)
        continue_on(self, self->main_loop, finish);
}

static void close_handle(listener *self, void *handle)
{
    self->open_handles++;
    uv_close(handle, on_handle_closed);
}

static void close_now(listener *self)
{
    for (listening_socket *own = self->sockets; own < self->sockets + self->count; own++) {
        close_handle(self, &own->poll);
        if (!self->is_inherited)
            accept_queued(own);
        /* The steering belongs to the port, and would outlast the listener. */
        if (self->reuse_port && is_tcp(&own->name))
            set_option(own->fd, SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0);
        close(own->fd);
    }
    close_handle(self, &self->pause);
    close_handle(self, &self->handover);
}

static void end_handover(uv_timer_t *handover)
{
    close_now(handover->data);
}

/* Steering has no effect if this listener is the port's only one, or its second. So SYNs that still
 * arrive are dropped as well. */
static void drop_syns(uv_timer_t *handover)
{
    listener *self = handover->data;
    filter_out_syns(self->sockets->fd);
    uv_timer_start(handover, end_handover, HANDSHAKE_MS, 0);
}

static void begin_closing(task *message)
{
    listener *self = CONTAINER_OF(message, listener, message);
    remove_file(self);
    if (!self->reuse_port) {
        close_now(self);
    } else if (is_tcp(&self->sockets->name)) {
        steer_away(self->sockets->fd);
        uv_timer_start(&self->handover, drop_syns, HANDSHAKE_MS, 0);
    } else {
        uv_timer_start(&self->handover, end_handover, HANDSHAKE_MS, 0);
    }
}

void listener_close(listener *self, void (*on_closed)(void *owner))
{
    assert(self->on_accepted);
    self->on_closed = on_closed;
    continue_on(self, self->loop, begin_closing);
}
