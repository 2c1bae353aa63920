#ifndef KEYS_TOOL_COMMANDS_H
#define KEYS_TOOL_COMMANDS_H

#include <again/keys.h>

enum { EXIT_REFUSED = 1, EXIT_TROUBLE = 2 };

typedef struct order {
    again_keys *keys;
    const char *key;
    const char *scope; /* or NULL */
    bool in_doubt_only;
    bool as_json;
    int32_t code;
    again_bytes result; /* its data is NULL if there is none */
} order;

/* Each prints its answer, or ends the program with a message. */
void command_list(const order *given);
void command_show(const order *given);
void command_release(const order *given);
void command_complete(const order *given);
void command_purge(const order *given);
void command_stats(const order *given);

#endif
