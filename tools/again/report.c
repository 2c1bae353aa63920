#include "report.h"

#include "json.h"
#include "process/descriptors.h"
#include "process/writing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LINE_SIZE = 256, NEW_FILE_MODE = 0666 };

static int report = -1;
static const char *run_label;
static bool failed; /* the command goes on without its report, and the exit status tells */

void report_open(const char *path, const char *label)
{
    run_label = label;
    bool is_stdout = strcmp(path, "-") == 0;
    if (is_stdout && was_closed(STDOUT_FILENO))
        die("cannot write the report to stdout: %s", strerror(EBADF));
    report = is_stdout ? STDOUT_FILENO : standard_stream_at(path);
    /* Runs with labels may share a report, so none of them may empty it. */
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | (label ? 0 : O_TRUNC);
    if (report < 0)
        report = open(path, flags, NEW_FILE_MODE);
    if (report < 0)
        die("cannot write the report to %s: %s", path, strerror(errno));
}

/* One write keeps the line whole among those of parallel runs. */
static bool write_line(const char *members, bool is_last)
{
    char *line = NULL;
    size_t size = 0;
    FILE *out = allocated(open_memstream(&line, &size));
    fprintf(out, "{%s", members);
    if (run_label) {
        fprintf(out, ",\"label\":");
        put_json_text(out, run_label, strlen(run_label));
    }
    fprintf(out, "}\n");
    bool written = fclose(out) == 0 && write_all(report, line, size);
    if (!written)
        say("cannot write the report: %s", strerror(errno));
    free(line);
    if (!written || is_last)
        report = -1;
    return written;
}

/* In UTC, as RFC 3339 writes it. */
static short_text time_of_day(void)
{
    short_text result;
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%S",
                             gmtime_r(&now.tv_sec, &parts));
    snprintf(result.text + length, sizeof result.text - length, ".%03dZ",
             (int)(now.tv_nsec / AGAIN_MS(1)));
    return result;
}

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

void report_attempt(const finished_attempt *made, again_ns wait)
{
    if (report < 0)
        return;
    char line[LINE_SIZE];
    snprintf(line, sizeof line,
             "\"attempt\":%" PRId64 ",\"status\":%d,\"signal\":%d,\"timed_out\":%s,"
             "\"elapsed\":%.6f,\"wait\":%.6f,\"succeeded\":%s,\"time\":\"%s\"",
             made->number, made->end.status, made->end.signal, boolean(made->end.timed_out),
             (double)made->elapsed / 1e9, (double)wait / 1e9,
             boolean(made->judged.outcome.verdict == AGAIN_OK), time_of_day().text);
    failed = !write_line(line, false);
}

bool report_end(const series *made, again_reason reason, int exit_status)
{
    if (report < 0)
        return !failed;
    char line[LINE_SIZE];
    snprintf(line, sizeof line,
             "\"reason\":\"%s\",\"attempts\":%" PRId64 ",\"status\":%d,\"elapsed\":%.6f,"
             "\"time\":\"%s\"",
             again_reason_name(reason), made->attempts, exit_status, (double)made->elapsed / 1e9,
             time_of_day().text);
    return write_line(line, true);
}
