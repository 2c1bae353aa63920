#include "dry_run.h"
#include "options.h"
#include "say.h"

#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

const char program_name[] = "again";
const int program_failure = 125;

static int run_command(char **command)
{
    pid_t child;
    int error = posix_spawnp(&child, command[0], NULL, NULL, command, environ);
    if (error) {
        say("cannot run %s: %s", command[0], strerror(error));
        return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    int status;
    if (waitpid(child, &status, 0) < 0)
        die("cannot wait for the command: %s", strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static again_outcome attempt(const again_call *call, void *command)
{
    (void)call;
    int status = run_command(command);
    again_outcome outcome = {.verdict = status == 0 ? AGAIN_OK : AGAIN_TRANSIENT, .code = status};
    if (status == EXIT_CANNOT_RUN || status == EXIT_NOT_FOUND)
        outcome.verdict = AGAIN_PERMANENT;
    return outcome;
}

static void announce(int event, const again_status *status, void *user)
{
    (void)user;
    if (event == AGAIN_EVENT_RETRY)
        say("attempt %" PRId64 " failed (exit %d); retrying in %s", status->attempts,
            status->last.code, duration_text(status->wait).text);
    if (event == AGAIN_EVENT_HOLD)
        say("retry held, as all runs on this budget are failing; looking again in %s",
            duration_text(status->wait).text);
}

int main(int argc, char **argv)
{
    options chosen = options_read(argc, argv);
    if (chosen.dry_run) {
        print_schedule(&chosen.policy);
        exit_after_output();
    }
    again_context context = {.seed = chosen.seed, .hook = chosen.quiet ? NULL : announce};
    if (chosen.budget.place)
        context.budget = budget_open(&chosen.budget);
    again_status status;
    if (again_run(&chosen.policy, &context, attempt, chosen.command, &status) != AGAIN_SUCCEEDED) {
        char line[256];
        again_status_format(&status, line, sizeof line);
        say("%s", line);
    }
    return status.last.code;
}
