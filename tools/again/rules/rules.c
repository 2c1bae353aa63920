#include "rules.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

bool rules_accept_status(const rules *given, ending end)
{
    if (end.timed_out || end.start_error)
        return false;
    return given->success.is_given ? ending_list_has(&given->success, end) : end.status == 0;
}

static const char *rejection_of(const rules *given, const findings *found)
{
    if (found->matched[FAIL_IF])
        return "its output matches --fail-if";
    if (patterns_have(given->patterns, UNTIL) && !found->matched[UNTIL])
        return "its output does not match --until";
    return NULL;
}

static const char *objection_to(const rules *given, ending end, const findings *found)
{
    if (ending_list_has(&given->stop_on, end))
        return "it matches --stop-on";
    if (found->matched[STOP_IF])
        return "its output matches --stop-if";
    if (ending_list_has(&given->retry_on, end) || rules_accept_status(given, end))
        return NULL;
    if (end.signal == SIGINT || end.signal == SIGPIPE)
        return "it was told to stop";
    if (found->matched[RETRY_IF] || found->matched[FAIL_IF])
        return NULL;
    /* A program that is still being written can be run a moment later. */
    bool cannot_run = end.status == EXIT_CANNOT_RUN && end.start_error != ETXTBSY;
    if (cannot_run || end.status == EXIT_NOT_FOUND)
        return cannot_run ? "a command could not be run, or refused to" : "a command was not found";
    if (given->retry_on.is_given || patterns_have(given->patterns, RETRY_IF))
        return "it matches no --retry-on or --retry-if";
    return NULL;
}

static uint16_t flags_of(ending end, const findings *found)
{
    if (end.start_error == ETXTBSY)
        return AGAIN_HEALTH_UNKNOWN;
    bool overload = end.timed_out || found->retry_after > 0;
    return (uint16_t)((overload ? AGAIN_OVERLOAD : 0) |
                      (found->matched[RETRY_AFTER] ? AGAIN_THROTTLED : 0));
}

judgement rules_judge(const rules *given, ending end, const findings *found)
{
    judgement result = {.outcome = {.verdict = AGAIN_OK, .code = end.status}};
    if (rules_accept_status(given, end)) {
        result.rejection = rejection_of(given, found);
        if (!result.rejection)
            return result;
    }
    result.exit_status = end.status && !result.rejection ? end.status : EXIT_FAILURE;
    result.objection = objection_to(given, end, found);
    /* Failures are transient, not unsure: to run a command under again is to call it safe. */
    if (result.objection)
        result.outcome.verdict = AGAIN_PERMANENT;
    else
        result.outcome =
            (again_outcome){AGAIN_TRANSIENT, flags_of(end, found), end.status, found->retry_after};
    return result;
}
