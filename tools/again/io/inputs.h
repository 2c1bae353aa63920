/* All that the command can read from us: stdin, and the other descriptors that we inherited. */
#ifndef TOOL_INPUTS_H
#define TOOL_INPUTS_H

#include "input.h"
#include "process/child.h"

typedef enum stdin_mode { STDIN_AUTO, STDIN_INHERIT, STDIN_NULL } stdin_mode;

typedef struct inputs {
    input *all; /* stdin comes first */
    size_t count;
} inputs;

inputs inputs_open(stdin_mode mode, char *const *command);
/* Fills in one redirection for each input. */
void inputs_begin(const inputs *in, redirection *given);
/* The name of an input that another attempt would not find as the first did, or NULL. */
const char *inputs_spent(const inputs *in);

#endif
