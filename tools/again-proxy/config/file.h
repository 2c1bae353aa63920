/* The file of --config: its form and its keys. What the values mean is left to the caller. */
#ifndef PROXY_FILE_H
#define PROXY_FILE_H

#include "config/values.h"
#include "flags.h"

/* A flag, a variable, or a key of the file. A key with a list has an entry for each item. */
typedef struct entry {
    struct entry *next;
    const setting *row;
    const char *value;    /* NULL for a switch's flag, or an empty list */
    size_t line;          /* 0 for a flag or a variable */
    const char *variable; /* that gave the value or a part of it, which may be secret; or NULL */
} entry;

typedef struct entry_list {
    entry *first, *last;
} entry_list;

/* The list and the value must last as long as `owner`. False if memory runs out. */
bool entry_add(entry_list *list, settings *owner, entry added);
/* The last for the setting with that name, or NULL. */
const entry *entry_find(const entry *first, const char *name);

enum { LARGEST_FILE = 1 << 20, MOST_ROUTES = 1000, MOST_PATTERNS = 4000 };

typedef struct file_route {
    struct file_route *next;
    size_t line;
    entry_list name, patterns, header, entries;
} file_route;

/* The whole file, or one of its services. */
typedef struct config_file {
    entry_list top_level;
    file_route *routes;
    size_t route_count, pattern_count;
    struct config_file *services;
    size_t service_count;

    /* Only for a service. */
    struct config_file *next;
    size_t line;
    entry_list own; /* its name, host, inbound and key-space, which are no settings of the table */
} config_file;

/* The memory of *out belongs to `owner`. On failure `why`, of WHY_SIZE bytes, gets a message. */
bool config_file_read(const char *path, settings *owner, config_file *out, char *why);
/* The same for text in memory. The path is only for messages. */
bool config_file_parse(const char *path, const char *text, size_t size, settings *owner,
                       config_file *out, char *why);

/* Writes "PATH:LINE: " and the message to `why`, and returns false. */
PRINTF_LIKE(4) bool refuse_line(char *why, const char *path, size_t line, const char *format, ...);
/* The same for a parser's message about an entry's value. It says where the value came from, and
 * takes it out of `cause` if that was a variable. */
bool refuse_entry(char *why, const char *path, const entry *given, char *cause);
/* How many letters must be added, dropped, changed or swapped. */
size_t edit_distance(const char *a, const char *b);

#endif
