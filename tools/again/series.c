#include "series.h"

#include "process/later.h"

/* A failure is retried only while enough attempts are left for a whole streak of successes. */
static void begin_call(series *run, again_ns now)
{
    again_policy policy = run->chosen->policy;
    if (policy.attempts != AGAIN_UNLIMITED) {
        int64_t spare = policy.attempts - run->counted - run->chosen->successes;
        policy.attempts = spare > 0 ? spare + 1 : 1;
    }
    again_init(&run->call, &policy, &run->context, now);
}

void series_begin(series *run, const options *chosen, const again_context *context, again_ns now)
{
    *run = (series){.chosen = chosen, .context = *context, .began = now};
    run->context.not_after = later(now, chosen->policy.deadline);
    begin_call(run, now);
}

again_action series_step(series *run, again_ns now, again_ns *until)
{
    run->elapsed = now - run->began;
    if (series_status(run)->reason == AGAIN_RUNNING && now < run->not_before) {
        *until = run->not_before;
        return AGAIN_WAIT;
    }
    again_action action = again_step(&run->call, now, until);
    if (action == AGAIN_GO) {
        run->counted++;
        run->wait = 0;
        if (run->attempts++ == 0)
            run->first = run->call;
    }
    return action;
}

void series_restart_wait(series *run, again_ns now)
{
    run->not_before = later(now, run->wait);
    if (run->not_before >= run->context.not_after)
        series_abandon(run, AGAIN_STOP_DEADLINE, now);
}

/* Decorrelated jitter would make the first window three times as long. */
again_ns series_repeat_wait(again_policy policy)
{
    policy.jitter = AGAIN_JITTER_NONE;
    return again_policy_window(&policy, 1);
}

void series_report(series *run, again_outcome outcome, again_ns ran_for, again_ns now)
{
    run->was_reset = ran_for >= run->chosen->reset_after && run->counted > 1;
    if (run->was_reset) {
        run->call = run->first;
        run->counted = 1;
    }
    again_report(&run->call, outcome, now);
    run->streak = outcome.verdict == AGAIN_OK ? run->streak + 1 : 0;
    if (run->streak > 0 && run->streak < run->chosen->successes) {
        begin_call(run, now);
        run->wait = series_repeat_wait(run->chosen->policy);
        series_restart_wait(run, now);
    } else if (series_status(run)->reason == AGAIN_RUNNING) {
        run->wait = series_status(run)->wait;
    }
}

void series_abandon(series *run, again_reason reason, again_ns now)
{
    again_abandon(&run->call, reason, now);
    run->wait = 0;
}
