#include "signals.h"

#include "descriptors.h"
#include "ending.h"
#include "say.h"

#include <again/again.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* macOS deprecates vfork. */
#ifdef __APPLE__
#define FORK_SHARED fork
#else
#define FORK_SHARED vfork
#endif

typedef enum signal_use { END_RUN, PASS_ON, WAKE, AS_ERRNO } signal_use;

static struct handled_signal {
    int number;
    signal_use use;
    bool was_ignored;
} handled[] = {
    {SIGINT, END_RUN, false},  {SIGTERM, END_RUN, false},  {SIGHUP, END_RUN, false},
    {SIGQUIT, END_RUN, false}, {SIGUSR1, PASS_ON, false},  {SIGUSR2, PASS_ON, false},
    {SIGCHLD, WAKE, false},    {SIGPIPE, AS_ERRNO, false}, {SIGXFSZ, AS_ERRNO, false},
};

typedef struct notice {
    int number;
    bool from_terminal;
} notice;

static sigset_t first_mask;
static int notices[2];
static volatile sig_atomic_t ending_signal, is_finishing;

/* Its only work is to interrupt a write, and to do so again. */
static void on_alarm(int number)
{
    (void)number;
    alarm(1);
}

static void start_alarms(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    alarm(1);
}

static void on_signal(int number, siginfo_t *about, void *unused)
{
    (void)unused;
    int saved = errno;
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        if (handled[i].number == number && handled[i].use == END_RUN && !ending_signal)
            ending_signal = number;
    if (ending_signal && is_finishing)
        start_alarms();
    notice news = {number, about->si_code != SI_USER && about->si_pid == 0};
    (void)!write(notices[WRITE_END], &news, sizeof news); /* a full pipe wakes us all the same */
    errno = saved;
}

/* No SA_RESTART, so that a blocked write notices. */
static void install_handler(int number, struct sigaction *before)
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NOCLDSTOP};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, before);
}

static void unblock(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
}

void signals_catch(void)
{
    make_pipe(notices, READ_END);
    fcntl(notices[WRITE_END], F_SETFL, O_NONBLOCK);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &first_mask);
    for (struct handled_signal *one = handled; one < handled + COUNT_OF(handled); one++) {
        struct sigaction before;
        install_handler(one->number, &before);
        one->was_ignored = before.sa_handler == SIG_IGN;
        if (one->use == AS_ERRNO || (one->was_ignored && one->use != WAKE))
            signal(one->number, SIG_IGN);
    }
    sigprocmask(SIG_SETMASK, &first_mask, NULL);
    unblock(SIGCHLD);
}

static void restore_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        signal(handled[i].number, handled[i].was_ignored ? SIG_IGN : SIG_DFL);
    sigprocmask(SIG_SETMASK, &first_mask, NULL);
}

pid_t signals_spawn(sharing memory, child_body *body, void *argument)
{
    is_finishing = false;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    /* posix_spawn cannot tie the child to our life. No handler of ours can run in the child. */
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    pid_t child = memory == SHARED_UNTIL_EXEC ? FORK_SHARED() : fork();
    if (child == 0) {
        restore_signals();
        _exit(body(argument));
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    int error = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (child < 0)
        die("cannot start a process: %s", strerror(error));
    return child;
}

/* A terminal signals its whole foreground group, but for a hang-up only the session's leader. */
static bool has_reached(pid_t child, notice news)
{
    return news.from_terminal && getpgid(child) == getpgrp() &&
           !(news.number == SIGHUP && getsid(0) == getpid());
}

static int milliseconds_until(again_ns until)
{
    again_ns left = until - again_now();
    if (left <= 0)
        return 0;
    return left > AGAIN_SECONDS(3600) ? 3600 * 1000 : (int)((left - 1) / AGAIN_MS(1) + 1);
}

bool signals_poll(struct pollfd *watches, size_t count, again_ns until, pid_t child)
{
    watches[0] = (struct pollfd){.fd = notices[READ_END], .events = POLLIN};
    int ready = poll(watches, (nfds_t)count, milliseconds_until(until));
    if (ready < 0 && errno != EINTR)
        die("cannot wait: %s", strerror(errno));
    if (ready >= 0 && !watches[0].revents)
        return false;
    for (notice news; read(notices[READ_END], &news, sizeof news) == sizeof news;)
        if (child && news.number != SIGCHLD && !has_reached(child, news))
            kill(child, news.number);
    return true;
}

void signals_sleep_until(again_ns until)
{
    struct pollfd watch;
    while (!ending_signal && again_now() < until)
        signals_poll(&watch, 1, until, 0);
}

int signals_ending(void)
{
    return (int)ending_signal;
}

void signals_interrupt_writes(void)
{
    is_finishing = true;
    if (ending_signal)
        start_alarms();
}

void signals_die_by(int signal)
{
    /* After SIGQUIT the core file worth having is the command's. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    restore_signals();
    raise(signal);
    if (getpid() == 1)
        _exit(EXIT_SIGNAL_BASE + signal);
}
