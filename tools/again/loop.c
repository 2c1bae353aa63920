#include "loop.h"

#include "environment.h"
#include "messages.h"
#include "process/attempt.h"
#include "process/between.h"
#include "process/descriptors.h"
#include "process/later.h"
#include "process/signals.h"
#include "report.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

/* A random time up to a limit is just what full jitter draws. */
static void stagger(const options *chosen)
{
    again_call draw;
    again_ns now = again_now();
    again_init(&draw, &(again_policy){.delay = chosen->stagger},
               &(again_context){.seed = chosen->seed}, now);
    again_step(&draw, now, NULL);
    again_report(&draw, (again_outcome){.verdict = AGAIN_TRANSIENT}, now);
    signals_sleep_until(now + again_status_of(&draw)->wait);
}

static bool goes_on(const run *state)
{
    return series_status(&state->series)->reason == AGAIN_RUNNING && !signals_ending();
}

bool loop_lost_reader(const run *state)
{
    return state->out.out.lost_reader ||
           (state->last.end.signal == SIGPIPE && reader_is_gone(STDOUT_FILENO));
}

/* A fault on this side says nothing about the service, so the guards do not hear of it. */
static void report_outcome(run *state, again_ns now)
{
    const finished_attempt *last = &state->last;
    again_outcome outcome = last->judged.outcome;
    /* A command that is told to stop may exit with 0 half-way, and that must not replace a file. */
    if (signals_ending() && (outcome.verdict != AGAIN_OK || state->chosen.output_path))
        series_abandon(&state->series, AGAIN_STOP_CANCELLED, now);
    else if (loop_lost_reader(state) || (last->end.start_error && last->judged.objection))
        series_abandon(&state->series, AGAIN_STOP_LOCAL, now);
    else
        series_report(&state->series, outcome, last->elapsed, now);
}

/* An attempt that finds its input empty could well succeed, with a wrong result. */
static void check_inputs(run *state, again_ns now)
{
    const char *spent = inputs_spent(&state->in);
    if (!spent)
        return;
    say("no retry after attempt %" PRId64
        " (%s): %s has been read and cannot be replayed; use a file or stdin",
        state->last.number, ending_text(state->last.end).text, spent);
    series_abandon(&state->series, AGAIN_STOP_LOCAL, now);
}

static void make_attempt(run *state, again_ns finish_by)
{
    const options *chosen = &state->chosen;
    again_ns began = again_now();
    environment_set_attempt(state->series.counted);
    ending end = attempt_run(&(attempt){chosen, &state->in, &state->out, finish_by,
                                        state->series.streak + 1 == chosen->successes});

    again_ns now = again_now();
    state->last = (finished_attempt){state->series.counted, now - began, end,
                                     rules_judge(&chosen->rules, end, &state->out.found)};
    if (state->last.judged.outcome.verdict == AGAIN_TRANSIENT)
        warn_of_unreadable_wait(&state->out.found);
    report_outcome(state, now);
    if (goes_on(state))
        check_inputs(state, now);
    if (goes_on(state) && !chosen->quiet)
        announce_next_attempt(state);
    report_attempt(&state->last, state->series.wait);
}

/* Attempts must not overlap. What we could not end gets as long again as an attempt may take. */
static void await_survivors(run *state)
{
    if (!child_survivor())
        return;
    output_close(&state->out); /* nobody reads them now, and a full pipe would block it for good */
    const options *chosen = &state->chosen;
    again_ns limit = earlier_of(chosen->policy.timeout, chosen->stall);
    again_ns until = earlier_of(later(again_now(), limit), state->series.context.not_after);
    say("waiting for it to end before the next attempt");
    while (child_survivor() && !signals_ending() && again_now() < until)
        signals_sleep_until(earlier_of(until, again_now() + POLL_INTERVAL));
    if (child_survivor() && !signals_ending()) {
        say("gave up, since another attempt would overlap process %d", (int)child_survivor());
        series_abandon(&state->series, AGAIN_STOP_LOCAL, again_now());
    }
}

/* The wait follows the clean-up, as it would in a shell loop. */
static void run_between(run *state)
{
    series *attempts = &state->series;
    ending end =
        between_run(state->chosen.between, state->chosen.stop, attempts->context.not_after);
    if (end.status == 0) {
        series_restart_wait(attempts, again_now());
    } else if (!signals_ending()) {
        say("--between failed (%s), so there is no retry", ending_text(end).text);
        series_abandon(attempts, end.timed_out ? AGAIN_STOP_DEADLINE : AGAIN_STOP_LOCAL,
                       again_now());
    }
}

static void prepare_next_attempt(run *state)
{
    environment_set_last_status(state->last.judged.exit_status);
    await_survivors(state);
    if (goes_on(state) && state->chosen.between[0] && state->series.streak == 0)
        run_between(state);
}

void loop_run(run *state, const again_context *context)
{
    if (state->chosen.stagger > 0)
        stagger(&state->chosen);
    series_begin(&state->series, &state->chosen, context, again_now());
    for (;;) {
        if (signals_ending())
            series_abandon(&state->series, AGAIN_STOP_CANCELLED, again_now());
        again_ns until;
        again_action action = series_step(&state->series, again_now(), &until);
        if (action == AGAIN_STOP)
            return;
        if (action == AGAIN_WAIT) {
            signals_sleep_until(until);
            continue;
        }
        make_attempt(state, until);
        if (goes_on(state))
            prepare_next_attempt(state);
    }
}
