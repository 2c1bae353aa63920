/* An attempt has three stages, and its input and output flow in all of them. The command runs until
 * it exits or passes a time limit. Its output then gets a moment to arrive, or for --output all the
 * time that is left. Last, unless the run has succeeded, whatever is still running is stopped. */
#include "attempt.h"

#include "process/descriptors.h"
#include "process/later.h"
#include "process/signals.h"

#include <stdlib.h>
#include <unistd.h>

/* After this, a wait for the end of the output would look like a hang. */
#define SILENT_WAIT AGAIN_SECONDS(5)

/* If nobody will read what is being held, the command should hear so now, as it would alone. */
static int held_for_pipe(const output *out)
{
    bool at_stake = out->out.held && out->out.held->size > 0 && out->out.from >= 0;
    return at_stake ? out->target.fd : -1;
}

/* Waits for the next event until `until`, and moves what bytes it can. True if a signal came. */
static bool move_bytes(const attempt *plan, const child *command, again_ns until)
{
    output *out = plan->out;
    enum { SIGNALS, OUT, ERR, READER, FIRST_INPUT };
    const inputs *in = plan->in;
    struct pollfd *watches = allocated(calloc(FIRST_INPUT + in->count, sizeof *watches));
    watches[OUT] = stream_watch(&out->out);
    watches[ERR] = stream_watch(&out->err);
    watches[READER].fd = held_for_pipe(out);
    for (size_t i = 0; i < in->count; i++)
        watches[FIRST_INPUT + i] = input_watch(&in->all[i]);

    bool was_signalled = signals_poll(watches, FIRST_INPUT + in->count, until, command->id);
    for (size_t i = 0; i < in->count; i++)
        input_advance(&in->all[i], watches[FIRST_INPUT + i].revents);
    stream_advance(&out->out, watches[OUT].revents);
    stream_advance(&out->err, watches[ERR].revents);
    if (watches[READER].revents) {
        out->out.lost_reader = true;
        close_descriptor(&out->out.from);
    }
    free(watches);
    return was_signalled;
}

static again_ns time_limit(const attempt *plan)
{
    if (plan->chosen->stall == AGAIN_UNLIMITED)
        return plan->finish_by;
    return earlier_of(plan->finish_by, later(output_quiet_since(plan->out), plan->chosen->stall));
}

/* False if the command passed a time limit first. */
static bool await_exit(const attempt *plan, child *command)
{
    for (again_ns limit = time_limit(plan); again_now() < limit; limit = time_limit(plan))
        if (move_bytes(plan, command, limit) && child_reap(command))
            return true;
    return child_reap(command);
}

static void await_late_output(const attempt *plan, const child *command)
{
    const output *out = plan->out;
    again_ns until = again_now() + OUTPUT_GRACE;
    while (!signals_ending() && (out->out.from >= 0 || out->err.from >= 0) && again_now() < until)
        move_bytes(plan, command, until);
}

/* Output that is going to be dropped is not worth a wait. */
static bool can_still_succeed(const attempt *plan, const child *command)
{
    return rules_accept_status(&plan->chosen->rules, command->end) &&
           !plan->out->found.matched[FAIL_IF] && !signals_ending();
}

/* False if a time limit passed first. */
static bool await_whole_output(const attempt *plan, const child *command)
{
    again_ns explain_at = again_now() + SILENT_WAIT;
    while (output_is_incomplete(plan->out) && can_still_succeed(plan, command)) {
        again_ns now = again_now(), limit = time_limit(plan);
        if (now >= limit)
            return false;
        if (now >= explain_at) {
            if (!plan->chosen->quiet)
                say("the command has ended; --output waits for a process that still has its "
                    "stdout");
            explain_at = AGAIN_UNLIMITED;
        }
        move_bytes(plan, command, earlier_of(limit, explain_at));
    }
    return true;
}

static void stop_everything(const attempt *plan, child *command)
{
    for (child_stop(command, plan->chosen->stop); child_is_dying(command); child_reap(command)) {
        again_ns until = again_now() + POLL_INTERVAL;
        for (bool was_signalled = false; !was_signalled && again_now() < until;)
            was_signalled = move_bytes(plan, command, until);
    }
}

static bool has_succeeded(const attempt *plan, const child *command)
{
    judgement judged = rules_judge(&plan->chosen->rules, command->end, &plan->out->found);
    return judged.outcome.verdict == AGAIN_OK;
}

/* The rules need all of the output before they can call it a success. */
static bool ends_the_run(const attempt *plan, const child *command)
{
    if (!plan->can_be_last || output_is_incomplete(plan->out) ||
        !rules_accept_status(&plan->chosen->rules, command->end))
        return false;
    output_drain(plan->out);
    return has_succeeded(plan, command);
}

static child *start_command(const attempt *plan)
{
    enum { OUT, ERR, FIRST_INPUT };
    size_t count = FIRST_INPUT + plan->in->count;
    redirection *given = allocated(calloc(count, sizeof *given));
    given[OUT].to = STDOUT_FILENO;
    given[ERR].to = STDERR_FILENO;
    inputs_begin(plan->in, &given[FIRST_INPUT]);
    output_begin(plan->out, &given[OUT].from, &given[ERR].from);
    child *command =
        child_start(plan->chosen->command, given, count, time_limit(plan) != AGAIN_UNLIMITED);
    command->shell_advice = "-c or sh -c";
    command->attempts_flag = "-a";
    free(given);
    return command;
}

ending attempt_run(const attempt *plan)
{
    child *command = start_command(plan);
    bool is_in_time = await_exit(plan, command) && await_whole_output(plan, command);
    bool has_stalled = !is_in_time && again_now() < plan->finish_by;
    if (is_in_time)
        await_late_output(plan, command);
    else
        child_time_out(command);
    if (!is_in_time || !ends_the_run(plan, command))
        stop_everything(plan, command);

    ending end = child_finish(command);
    end.stalled = has_stalled;
    for (size_t i = 0; i < plan->in->count; i++) {
        if (!command->is_stopping)
            input_hand_over(&plan->in->all[i]);
        input_end(&plan->in->all[i]);
    }
    if (command->is_stopping)
        output_drain(plan->out);
    return end;
}
