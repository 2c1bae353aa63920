/* The closing lines: which variant did best, what that cost, and why the others lost. */
#ifndef SIM_VERDICT_H
#define SIM_VERDICT_H

#include "model/study.h"

/* Lines of printable ASCII, each with its newline, in which labels stand between two `quote`s.
 * The caller frees them. */
char *verdict_text(const study *work, char quote);

#endif
