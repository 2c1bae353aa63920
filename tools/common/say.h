/* Messages for the person who runs a program. */
#ifndef TOOLS_SAY_H
#define TOOLS_SAY_H

#include <again/core.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* Each program defines these two. */
extern const char program_name[];
extern const int program_failure; /* its exit status for errors of its own */

/* Fills closed standard descriptors, so that no message goes to a file that took their number.
 * A child process still finds them closed. */
void reserve_standard_descriptors(void);
/* One line on stderr, in one write, with control characters escaped. */
PRINTF_LIKE(1) void say(const char *format, ...);
PRINTF_LIKE(1) _Noreturn void die(const char *format, ...);
/* From now on each message has this text in brackets. It must last, and have no controls. */
void say_set_label(const char *text);
/* From now on die exits with this status, in place of program_failure. */
void die_set_status(int status);
/* Exits with 0, unless what was printed on stdout could not be written. */
_Noreturn void exit_after_output(void);
/* Returns `memory`, or dies if it is NULL. */
void *allocated(void *memory);

/* A value, so that it can be made inside a call to printf. */
typedef struct short_text {
    char text[32];
} short_text;
short_text duration_text(again_ns duration);

static inline const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
