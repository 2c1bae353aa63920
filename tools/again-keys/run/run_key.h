/* What sets the key of a command apart from others in the store. */
#ifndef KEYS_TOOL_RUN_KEY_H
#define KEYS_TOOL_RUN_KEY_H

#include <again/keys.h>

/* It points into itself, so it must not be copied. */
typedef struct run_key {
    again_key key;
    again_key_details details;
    char *request;
    char note[AGAIN_KEY_NOTE_MAX + 1];
} run_key;

/* With a NULL `scope`, it is in the scope that commands have by default. Free `request` after. */
void run_key_make(run_key *out, const char *scope, const char *key, char *const *command);
bool is_run_key(const again_key_info *info);
/* Unless the user has set a time, such a key and its output never expire. */
again_keys_settings run_key_settings(again_keys_settings given);

#endif
