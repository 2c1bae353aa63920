/* Finding the one key that an operator means. */
#ifndef KEYS_TOOL_LOCATE_H
#define KEYS_TOOL_LOCATE_H

#include <again/keys.h>

enum { EXIT_REFUSED = 1, EXIT_TROUBLE = 2 };

/* Why something could not be done. Zeroed, it was done. */
typedef struct failure {
    int status;      /* to exit with */
    const char *why; /* lasts until the store is next used */
} failure;

typedef struct key_choice {
    const char *scope; /* or NULL for any */
    const char *key;
    uint64_t fence; /* or 0 for any */
} key_choice;

/* It points into itself, so it must not be copied. */
typedef struct located {
    again_key_info info;
    again_claim *claim;        /* the caller frees it */
    const again_bytes *result; /* or NULL */
    again_bytes kept;
    char scope[AGAIN_KEY_MAX + 1];
    char note[AGAIN_KEY_NOTE_MAX + 1];
    char cause[AGAIN_KEY_CAUSE_MAX + 1];
} located;

/* Turns the return value of a library function into a failure. */
failure failure_of(const again_keys *keys, int outcome);
/* Says why, and ends the program, unless it is zeroed. */
void exit_on_failure(failure failed);
/* The choice must fit exactly one record. */
failure locate(again_keys *keys, key_choice choice, located *found);

#endif
