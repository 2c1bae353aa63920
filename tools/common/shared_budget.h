/* --budget and --budget-policy. */
#ifndef TOOLS_SHARED_BUDGET_H
#define TOOLS_SHARED_BUDGET_H

#include <again/again.h>
#include <limits.h>

#define BUDGET_ENDING ".budget" /* of the file for a name */
/* The default reserve of again-proxy, which again-sim also models. */
#define PROXY_RESERVE_TIME AGAIN_SECONDS(10)

typedef struct budget_choice {
    const char *place; /* a name, a path with a '/', or NULL */
    again_budget_settings settings;
    bool has_settings;
    bool has_reserve; /* the user gave one, so it is not the program's default */
    bool off;
} budget_choice;

/* Takes settings as text, or "off". It fails as the read functions of flags.h do. */
bool budget_read_policy(budget_choice *choice, const char *text, char *why);
/* The same, but it dies. */
void budget_choose_policy(budget_choice *choice, const char *text);
/* What is wrong with the choice as a whole, or NULL. It touches no file. */
const char *budget_mistake(const budget_choice *choice);
typedef struct budget_text {
    char text[256];
} budget_text;
/* Its settings, with the defaults filled in. */
budget_text budget_settings_text(const budget_choice *choice);
/* The file for choice->place, whose directory is made if that is a name. On failure `why`, which
 * has WHY_SIZE bytes, gets a message. */
bool budget_path(const budget_choice *choice, char path[PATH_MAX], char *why);
/* Writes the message for an error in mapping a "budget" or a "rate", and returns false. */
bool refuse_guard_file(char *why, const char *kind, const char *path, int error,
                       const char *its_settings);
/* Maps that file, and fails as budget_path does. */
bool budget_try_open(const budget_choice *choice, again_budget **out, char *why);
/* The same, but it dies. */
again_budget *budget_open(const budget_choice *choice);

#endif
