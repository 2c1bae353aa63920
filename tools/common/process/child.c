#include "child.h"

#include "descendants.h"
#include "descriptors.h"
#include "later.h"
#include "signals.h"

#include <again/again.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ABORT_ROUNDS = 1000 };

/* Static, because the exit handler needs them. */
static child current;
static bool is_watched;

typedef struct launch {
    char *const *command;
    const redirection *given;
    size_t count;
    int errors;
} launch;

static int become_command(void *argument)
{
    const launch *plan = argument;
    descendants_tie_to_parent();
    for (size_t i = 0; i < plan->count; i++)
        if (plan->given[i].from >= 0)
            dup2(plan->given[i].from, plan->given[i].to);
    execvp(plan->command[0], plan->command);
    int error = errno;
    (void)!write(plan->errors, &error, sizeof error);
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

child *child_start(char *const *command, redirection *given, size_t count, bool has_time_limit)
{
    int errors[2];
    make_pipe(errors, READ_END);
    descendants_spare_present();
    launch plan = {command, given, count, errors[WRITE_END]};
    /* An exec can hang on a network file system, and a time limit must hold then too. */
    sharing memory = has_time_limit ? COPIED : SHARED_UNTIL_EXEC;
    current = (child){.id = signals_spawn(memory, become_command, &plan),
                      .name = command[0],
                      .shell_advice = "sh -c",
                      .start_errors = errors[READ_END]};
    is_watched = true;
    close(errors[WRITE_END]);
    for (size_t i = 0; i < count; i++)
        close_descriptor(&given[i].from);
    return &current;
}

/* A command quoted as one word by mistake has its arguments in its name, so cut it short. */
static void explain_start_error(const child *process)
{
    const char *name = process->name;
    int error = process->end.start_error;
    int shown = (int)strcspn(name, " \t\n=");
    if (name[shown])
        say("cannot run %.*s...: %s (no shell is involved; for one, use %s)", shown, name,
            strerror(error), process->shell_advice);
    else if (process->attempts_flag && *name && !name[strspn(name, "0123456789")])
        say("cannot run %s: %s (for that many attempts, use %s %s)", name, strerror(error),
            process->attempts_flag, name);
    else if (error == ENOENT && strchr(name, '/') && access(name, X_OK) == 0)
        say("cannot run %s: its interpreter is missing (look at its #! line, and for CRLF line "
            "ends)",
            name);
    else
        say("cannot run %s: %s", name, strerror(error));
}

static void note_end(child *process, int status)
{
    process->id = 0;
    if (process->end.timed_out)
        return;
    ending *end = &process->end;
    end->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    end->status = end->signal ? EXIT_SIGNAL_BASE + end->signal : WEXITSTATUS(status);
    if (read(process->start_errors, &end->start_error, sizeof end->start_error) > 0)
        explain_start_error(process);
}

bool child_reap(child *process)
{
    bool was_running = process->id != 0;
    int status;
    for (pid_t dead; (dead = waitpid(-1, &status, WNOHANG)) > 0;)
        if (dead == process->id)
            note_end(process, status);
    return was_running && process->id == 0;
}

void child_time_out(child *process)
{
    process->end = (ending){.status = EXIT_TIMED_OUT, .timed_out = true};
}

void child_stop(child *process, stop_method method)
{
    if (process->id)
        child_time_out(process);
    process->is_stopping = true;
    process->kill_at = later(again_now(), method.kill_after);
    if (descendants_signal(process->id, method.signal).any_reached)
        descendants_signal(process->id, SIGCONT); /* a stopped process must see it too */
}

bool child_is_dying(child *process)
{
    bool is_due = again_now() >= process->kill_at;
    delivery sent = descendants_signal(process->id, is_due ? SIGKILL : 0);
    /* One that we cannot signal may have been told by its parent, as sudo does. */
    if (sent.any_reached || (sent.out_of_reach && !is_due && !signals_ending()))
        return true;
    if (sent.out_of_reach)
        say("cannot signal process %d, which runs as another user, so it is still running",
            (int)sent.out_of_reach);
    return false;
}

ending child_finish(child *process)
{
    child_reap(process);
    is_watched = false;
    close_descriptor(&process->start_errors);
    return process->end;
}

pid_t child_survivor(void)
{
    if (!current.is_stopping)
        return 0;
    child_reap(&current);
    /* A survivor may have started more, and those that we can reach have had their time. */
    return descendants_signal(current.id, SIGKILL).out_of_reach;
}

void child_abort(void)
{
    for (int round = 0; is_watched && round < ABORT_ROUNDS; round++) {
        is_watched = descendants_signal(current.id, SIGKILL).any_reached;
        poll(NULL, 0, 1);
        child_reap(&current);
    }
}
