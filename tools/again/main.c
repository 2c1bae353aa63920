/* again: run a command until it succeeds. This file begins and ends a run; loop.c is its middle. */
#include "dry_run.h"
#include "environment.h"
#include "flags.h"
#include "loop.h"
#include "messages.h"
#include "process/descendants.h"
#include "process/signals.h"
#include "report.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char program_name[] = "again";
const int program_failure = EXIT_OWN_FAILURE;

/* Static, because the exit handler needs it. */
static run state;
static pid_t main_process;

static void clean_up(void)
{
    if (getpid() != main_process)
        return; /* one that stayed behind to serve a daemon has failed */
    child_abort();
    destination_discard_draft(&state.out.target);
    report_end(&state.series, AGAIN_STOP_LOCAL, EXIT_OWN_FAILURE);
}

static again_context open_context(const options *chosen)
{
    char why[WHY_SIZE];
    again_context context = {.seed = chosen->seed, .hook = chosen->quiet ? NULL : announce_wait};
    if (!chosen->budget.place)
        return context;
    context.budget = budget_open(&chosen->budget);
    if (!rate_try_open(&chosen->rate, &chosen->budget, &context.rate, why))
        die("%s", why);
    return context;
}

static _Noreturn void end_by_signal(int signal, again_reason reason)
{
    report_end(&state.series, reason, EXIT_SIGNAL_BASE + signal);
    clean_up();
    signals_die_by(signal);
    die("cannot write to %s: %s", state.out.target.name, strerror(EPIPE));
}

static int status_of_failed_run(void)
{
    if (state.series.attempts == 0)
        return EXIT_TIMED_OUT;
    /* The last attempt may have succeeded, and still have been short of --successes. */
    return state.last.judged.exit_status ? state.last.judged.exit_status : EXIT_FAILURE;
}

static int finish(void)
{
    again_reason reason = series_status(&state.series)->reason;
    bool succeeded = reason == AGAIN_SUCCEEDED;
    signals_interrupt_writes();
    bool delivered = output_deliver(&state.out, succeeded) && !loop_lost_reader(&state);
    if (signals_ending())
        end_by_signal(signals_ending(), succeeded ? AGAIN_SUCCEEDED : AGAIN_STOP_CANCELLED);
    if (!delivered)
        end_by_signal(SIGPIPE, AGAIN_STOP_LOCAL);

    int exit_status = succeeded ? EXIT_SUCCESS : status_of_failed_run();
    if (!succeeded)
        destination_show_unused(&state.out.target);
    if (!succeeded && reason != AGAIN_STOP_LOCAL)
        announce_giving_up(&state);
    return report_end(&state.series, reason, exit_status) ? exit_status : EXIT_OWN_FAILURE;
}

int main(int argc, char **argv)
{
    const options *chosen = &state.chosen;
    options_read(&state.chosen, argc, argv);
    if (chosen->dry_run) {
        print_schedule(chosen);
        exit_after_output();
    }
    reserve_standard_descriptors();
    main_process = getpid();
    atexit(clean_up);
    again_context context = open_context(chosen);
    if (chosen->report_path)
        report_open(chosen->report_path, chosen->label);
    environment_begin(chosen->policy.attempts, chosen->key);

    spool_set_limit(chosen->max_spool);
    state.in = inputs_open(chosen->stdin_mode, chosen->command);
    output_open(&state.out, chosen->stdout_mode, chosen->output_path, chosen->rules.patterns,
                chosen->stall != AGAIN_UNLIMITED);
    signals_catch();
    descendants_adopt();
    loop_run(&state, &context);
    return finish();
}
