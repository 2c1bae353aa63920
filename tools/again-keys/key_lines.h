/* Keys on standard input. A line is a row of `list`, or SCOPE tab KEY, or a key alone, with \xNN
 * for a byte as `list` writes it. Blank lines and the heading of `list` are skipped. */
#ifndef KEYS_TOOL_KEY_LINES_H
#define KEYS_TOOL_KEY_LINES_H

#include "locate.h"

typedef struct key_lines {
    char *text; /* the whole input */
    char *rest;
    size_t number; /* of the line that was given last */
} key_lines;

typedef struct key_line {
    const char *mistake; /* or NULL, and then the others are set */
    key_choice choice;
    const char *row;   /* its start, if the line is a row of `list` */
    const char *cause; /* if the row has one */
} key_line;

/* Reads to the end first, so that a `list` in the same pipeline has let go of the store before
 * anything is written. Ends the program if the input is not text. */
key_lines key_lines_read(void);
/* False after the last. The texts last until key_lines_free. */
bool key_lines_next(key_lines *lines, key_line *out);
/* Whether the record is still as the line describes it. */
bool key_line_fits(const key_line *line, const again_key_info *info);
void key_lines_free(key_lines *lines);

#endif
