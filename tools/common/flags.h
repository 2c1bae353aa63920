/* Reading command lines. Whatever is wrong with one ends the program with a message. */
#ifndef TOOLS_FLAGS_H
#define TOOLS_FLAGS_H

#include "say.h"

enum { WHY_SIZE = 512 };

/* A table ends with a NULL name. --help and --version come with every table. */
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

uint64_t flag_number(const char *name, const char *value, uint64_t least, uint64_t most);
again_ns flag_duration(const char *name, const char *value, again_ns least, again_ns most);
/* Bytes, such as "4096", "64M" or "1.5 GiB". Units are powers of 1024. */
int64_t flag_size(const char *name, const char *value);
/* The place of `value`, from 0, among choices such as "auto|hold|stream". */
int flag_choice(const char *name, const char *value, const char *choices);
/* Whether `value` is the word, apart from letter case and space around it. */
bool is_word(const char *value, const char *word);

#endif
