/* How a call went, in words. */
#include "arithmetic.h"
#include "sqlstate.h"
#include "text/duration.h"

#include <inttypes.h>

typedef struct reason_words {
    const char *name;
    const char *text;
} reason_words;

static reason_words words_for(again_reason reason)
{
    static const reason_words words[] = {
        [AGAIN_SUCCEEDED] = {"succeeded", "succeeded"},
        [AGAIN_STOP_PERMANENT] = {"permanent", "the failure is permanent"},
        [AGAIN_STOP_UNSAFE] = {"unsafe", "unsafe to repeat"},
        [AGAIN_STOP_ATTEMPTS] = {"attempts", "out of attempts"},
        [AGAIN_STOP_NESTED] = {"nested", "retrying is left to another layer"},
        [AGAIN_STOP_RETRY_AFTER] = {"retry-after", "asked to wait longer than max-retry-after"},
        [AGAIN_STOP_DEADLINE] = {"deadline", "no time left before the deadline"},
        [AGAIN_STOP_BREAKER] = {"breaker", "the circuit breaker is open"},
        [AGAIN_STOP_BUDGET] = {"budget", "the retry budget is spent"},
        [AGAIN_STOP_DOWN] = {"down", "the dependency is still down"},
        [AGAIN_STOP_CANCELLED] = {"cancelled", "cancelled"},
        [AGAIN_STOP_LOCAL] = {"local", "a local failure"},
        [AGAIN_STOP_INVALID] = {"invalid", "invalid settings or use"},
        [AGAIN_STOP_TOO_LARGE] = {"too-large", "the answer is too large"},
        [AGAIN_STOP_CHANGED] = {"changed", "the partly delivered answer cannot be continued"},
        [AGAIN_STOP_OVERLOADED] = {"overloaded", "too many requests are in flight"},
        [AGAIN_STOP_RATE] = {"rate", "the rate limit leaves no turn in time"},
    };
    if (reason == AGAIN_RUNNING)
        return (reason_words){"running", "still running"};
    if (reason < 0 || (size_t)reason >= COUNT_OF(words))
        return (reason_words){"unknown", "an unknown reason"};
    return words[reason];
}

const char *again_reason_name(again_reason reason)
{
    return words_for(reason).name;
}

const char *again_reason_text(again_reason reason)
{
    return words_for(reason).text;
}

static void write_code(again_writer *line, again_outcome outcome)
{
    if (outcome.flags & AGAIN_SQLSTATE)
        again_write_sqlstate(line, outcome.code);
    else if ((outcome.flags & AGAIN_GRPC) && again_grpc_status_name(outcome.code))
        again_write(line, "%s", again_grpc_status_name(outcome.code));
    else
        again_write(line, "%" PRId32, outcome.code);
}

static bool awaits_retry(const again_status *status)
{
    return status->reason == AGAIN_RUNNING && status->in_flight == 0 && status->last.verdict != 0;
}

static void write_retry(again_writer *line, const again_status *status)
{
    again_write(line, "attempt %" PRId64 " failed (code ", status->attempts);
    write_code(line, status->last);
    again_write(line, "); retrying in ");
    again_write_rounded_duration(line, status->wait);
}

size_t again_status_format(const again_status *status, char *text, size_t size)
{
    again_writer line = writer_into(text, size);
    if (awaits_retry(status)) {
        write_retry(&line, status);
        return line.length;
    }
    bool gave_up = status->reason != AGAIN_SUCCEEDED && status->reason != AGAIN_RUNNING;
    again_write(&line, "%s after %" PRId64 " attempt%s in ",
                gave_up ? "gave up" : again_reason_text(status->reason), status->attempts,
                status->attempts == 1 ? "" : "s");
    again_write_rounded_duration(&line, status->elapsed);
    if (!gave_up)
        return line.length;

    again_write(&line, ": %s", again_reason_text(status->reason));
    if (status->reason == AGAIN_STOP_RETRY_AFTER) {
        again_write(&line, ", for ");
        again_write_rounded_duration(&line, status->last.retry_after);
    }
    if (status->reason == AGAIN_STOP_RATE) {
        again_write(&line, "; the next is in ");
        again_write_rounded_duration(&line, status->wait);
    }
    if (status->last.verdict != 0) {
        again_write(&line, " (last code ");
        write_code(&line, status->last);
        again_write(&line, ")");
    }
    if (status->flags & AGAIN_MAYBE_APPLIED)
        again_write(&line, "; it may have taken effect");
    return line.length;
}
