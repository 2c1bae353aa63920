/* A driver lets the Python tests call a library. It reads orders from stdin and answers each with
 * a line of JSON. An order is name=value items, each ended by a NUL, and then an empty one. */
#ifndef TESTS_ORDER_H
#define TESTS_ORDER_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 2048 };

static char *items[MOST_ITEMS];

static inline bool read_order(void)
{
    fflush(stdout);
    for (size_t i = 0; i < MOST_ITEMS; i++) {
        free(items[i]);
        items[i] = NULL;
    }
    for (size_t i = 0, room = 0; i + 1 < MOST_ITEMS; i++, room = 0) {
        ssize_t size = getdelim(&items[i], &room, '\0', stdin);
        if (size <= 1) {
            free(items[i]);
            items[i] = NULL;
            return size == 1;
        }
    }
    abort();
}

static inline const char *nth_item(const char *name, int nth)
{
    size_t length = strlen(name);
    for (char **at = items; *at; at++)
        if (strncmp(*at, name, length) == 0 && (*at)[length] == '=' && nth-- == 0)
            return *at + length + 1;
    return NULL;
}

static inline const char *item(const char *name)
{
    return nth_item(name, 0);
}

static inline unsigned long long number(const char *name)
{
    return item(name) ? strtoull(item(name), NULL, 10) : 0;
}

/* One character for each byte. */
static inline void print_json_text(const void *bytes, size_t size)
{
    putchar('"');
    for (const unsigned char *at = bytes; size > 0; size--, at++)
        printf(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    putchar('"');
}

#endif
