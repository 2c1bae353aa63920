/* The commands of again-keys, and what the command line asks of them. */
#ifndef KEYS_TOOL_COMMANDS_H
#define KEYS_TOOL_COMMANDS_H

#include "filter.h"
#include "locate.h"
#include "process/ending.h"

typedef struct invocation {
    const char *place; /* of the store */
    again_keys_settings settings;
    again_keys *keys;
    bool is_postgres;
    const char *operand; /* the key, or the file of a backup */
    const char *scope;   /* or NULL */
    uint64_t fence;      /* or 0 */
    filter filter;
    bool as_json;
    bool reads_stdin;
    bool reopens;
    bool has_headers;
    int32_t code;
    again_bytes result; /* its data is NULL if there is none */
    char **command;     /* to run */
    ending_list release_on;
} invocation;

/* Each prints its answer, or ends the program with a message. */
void command_list(const invocation *given);
void command_show(const invocation *given);
void command_release(const invocation *given);
void command_complete(const invocation *given);
void command_create(const invocation *given);
void command_backup(const invocation *given);
void command_purge(const invocation *given);
void command_stats(const invocation *given);

#endif
