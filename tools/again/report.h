/* The JSON lines of --report. Without report_open these do nothing. */
#ifndef TOOL_REPORT_H
#define TOOL_REPORT_H

#include "run.h"

/* Each line has the label, unless that is NULL. */
void report_open(const char *path, const char *label);
void report_attempt(const finished_attempt *made, again_ns wait);
/* Only the first call counts. False if the report could not be written. */
bool report_end(const series *made, again_reason reason, int exit_status);

#endif
