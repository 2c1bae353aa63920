#include "messages.h"

#include <inttypes.h>
#include <stdio.h>

/* A batch waits for every turn, and a line for each would bury its output. */
#define NOTICEABLE_WAIT AGAIN_SECONDS(10)

typedef struct phrase {
    char text[128];
} phrase;

void announce_wait(int event, const again_status *status, void *unused)
{
    (void)unused;
    if (event == AGAIN_EVENT_QUEUE && status->wait >= NOTICEABLE_WAIT)
        say("waiting about %s for a turn under the rate", duration_text(status->wait).text);
    if (event == AGAIN_EVENT_HOLD)
        say("retry held, as all runs on this budget are failing; looking again in %s",
            duration_text(status->wait).text);
}

static phrase how_it_went(const run *state)
{
    phrase result;
    const char *rejection = state->last.judged.rejection;
    if (state->series.streak > 0)
        snprintf(result.text, sizeof result.text, "%" PRId64 " of %" PRId64 " in a row",
                 state->series.streak, state->chosen.successes);
    else if (state->last.end.stalled)
        snprintf(result.text, sizeof result.text, "timed out: no output for %s",
                 duration_text(state->chosen.stall).text);
    else
        snprintf(result.text, sizeof result.text, "%s%s%s", ending_text(state->last.end).text,
                 rejection ? ", but " : "", rejection ? rejection : "");
    return result;
}

static phrase dropped_output(const run *state)
{
    phrase result = {""};
    int64_t held = state->out.target.held.size;
    bool was_asked_for = state->chosen.output_path || state->chosen.stdout_mode == STDOUT_HOLD;
    if (held > 0)
        snprintf(result.text, sizeof result.text, ", dropped %" PRId64 " byte%s of output%s", held,
                 plural(held), was_asked_for ? "" : " (--stdout stream shows it)");
    return result;
}

void announce_next_attempt(const run *state)
{
    phrase reset = {""};
    bool succeeded = state->series.streak > 0;
    if (state->series.was_reset)
        snprintf(reset.text, sizeof reset.text, " after %s, so it counts as attempt 1",
                 duration_text(state->last.elapsed).text);
    say("attempt %" PRId64 " %s (%s)%s%s; %s in %s", state->last.number,
        succeeded ? "succeeded" : "failed", how_it_went(state).text, reset.text,
        dropped_output(state).text, succeeded ? "repeating" : "retrying",
        duration_text(state->series.wait).text);
}

static phrase why_it_gave_up(const run *state)
{
    phrase result;
    const again_status *status = series_status(&state->series);
    const char *reason = again_reason_text(status->reason);
    if (status->reason == AGAIN_STOP_PERMANENT)
        reason = state->last.judged.objection;
    snprintf(result.text, sizeof result.text, "%s", reason);
    if (status->reason == AGAIN_STOP_RETRY_AFTER)
        snprintf(result.text, sizeof result.text, "%s, for %s", reason,
                 duration_text(status->last.retry_after).text);
    if (status->reason == AGAIN_STOP_RATE)
        snprintf(result.text, sizeof result.text, "%s; the next is in %s", reason,
                 duration_text(status->wait).text);
    if (status->reason == AGAIN_STOP_ATTEMPTS && state->chosen.successes > 1)
        snprintf(result.text, sizeof result.text,
                 "too few attempts are left for %" PRId64 " successes in a row",
                 state->chosen.successes);
    return result;
}

void announce_giving_up(const run *state)
{
    const series *made = &state->series;
    again_ns now = again_now(), deadline = made->context.not_after;
    bool has_time_left = series_status(made)->reason == AGAIN_STOP_ATTEMPTS &&
                         !state->chosen.has_attempts && deadline != AGAIN_UNLIMITED &&
                         now < deadline;
    if (made->attempts == 0)
        say("gave up before the first attempt: %s", why_it_gave_up(state).text);
    else
        say("gave up after %" PRId64 " attempt%s in %s: %s (%s)%s", made->attempts,
            plural(made->attempts), duration_text(made->elapsed).text, why_it_gave_up(state).text,
            how_it_went(state).text,
            has_time_left ? "; to go on until the deadline, add -a unlimited" : "");
}

void warn_of_unreadable_wait(const findings *found)
{
    static bool has_warned;
    if (has_warned || !found->matched[RETRY_AFTER] || found->has_retry_after)
        return;
    has_warned = true;
    say("--retry-after found \"%s\", which is not seconds, a duration or a time; ignoring it",
        found->unreadable.text);
}
