/* How a key is shown. */
#ifndef KEYS_TOOL_SHOW_H
#define KEYS_TOOL_SHOW_H

#include <again/keys.h>
#include <stdio.h>

/* `result` may be NULL. The encrypted cookies of a reply are left out. */
void show_as_json(const again_key_info *info, const again_bytes *result);
void show_in_full(const again_key_info *info, const again_bytes *result);
void show_heading(void);
void show_as_row(const again_key_info *info);

const char *show_state_name(again_key_state state);
/* Each member begins with a comma, and one that is NULL or empty is left out. */
void show_json_member(FILE *out, const char *name, const char *text);
void show_note_as_json(FILE *out, const char *note);

/* These help --stdin to read back the output of `list`. */
#define ROW_FENCE_LABEL "fence="
#define ROW_CAUSE_LABEL "cause="
bool show_is_heading(const char *line);
/* How many bytes come before the scope, or 0 if the line is not a row. */
size_t show_row_prefix_size(const char *line);
/* Whether a row still has the right state and time of the claim for `info`. */
bool show_row_prefix_fits(const char *row, const again_key_info *info);

#endif
