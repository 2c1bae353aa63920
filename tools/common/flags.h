/* Reading command lines and their values. The flag functions end the program with a message if
 * anything is wrong. The read functions leave that to their caller. */
#ifndef TOOLS_FLAGS_H
#define TOOLS_FLAGS_H

#include "say.h"

enum { WHY_SIZE = 1024, MOST_FLAGS = 96 };

/* A table has up to MOST_FLAGS rows, and then a NULL name. --help and --version come with every
 * table. */
typedef struct flag {
    const char *name;
    char letter; /* or 0 */
    bool has_value;
    void (*take)(void *options, const char *name, const char *value);
} flag;

typedef enum flag_order { FLAGS_FIRST, FLAGS_ANYWHERE } flag_order;

/* Returns the operands, which end with NULL. */
char **flags_read(int argc, char **argv, const flag *flags, flag_order order, const char *help,
                  void *options);

/* Advice for an option that the program lacks, such as "--retries". A table ends with NULL. */
typedef struct flag_hint {
    const char *option, *advice;
} flag_hint;
char **flags_read_with_hints(int argc, char **argv, const flag *flags, const flag_hint *hints,
                             flag_order order, const char *help, void *options);

uint64_t flag_number(const char *name, const char *value, uint64_t least, uint64_t most);
again_ns flag_duration(const char *name, const char *value, again_ns least, again_ns most);
/* Bytes, such as "4096", "64M" or "1.5 GiB". Units are powers of 1024. */
int64_t flag_size(const char *name, const char *value);
/* The place of `value`, from 0, among choices such as "auto|hold|stream". */
int flag_choice(const char *name, const char *value, const char *choices);
/* An idempotency key, less any space around it. You own the copy. `what` names it in a message. */
char *flag_key(const char *what, const char *value);
/* Whether `value` is the word, apart from letter case and space around it. */
bool is_word(const char *value, const char *word);
/* Moves *value past any space, and returns its size without the space at its end. */
size_t trim_space(const char **value);

/* Each returns false if the value is wrong, and leaves *out as it was. `why` has WHY_SIZE bytes,
 * and gets a message that begins with `name`. */
bool read_number(const char *name, const char *value, uint64_t least, uint64_t most, uint64_t *out,
                 char *why);
bool read_duration(const char *name, const char *value, again_ns least, again_ns most,
                   again_ns *out, char *why);
/* These two read "off" as AGAIN_UNLIMITED, and "auto" as 0. */
bool read_concurrency(const char *name, const char *value, int64_t most, int64_t *out, char *why);
bool read_hedge_delay(const char *name, const char *value, again_ns least, again_ns most,
                      again_ns *out, char *why);
bool read_size(const char *name, const char *value, int64_t *out, char *why);
bool read_choice(const char *name, const char *value, const char *choices, int *out, char *why);
/* Writes the message to `why`, and returns false. */
PRINTF_LIKE(2) bool refuse_value(char *why, const char *format, ...);

#endif
