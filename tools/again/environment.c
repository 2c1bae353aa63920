#include "environment.h"

#include "say.h"

#include <again/again.h>
#include <again/keys.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* setenv keeps a copy of every value for good. putenv uses ours, so memory stays flat. */
typedef struct variable {
    const char *name;
    char entry[sizeof "AGAIN_KEY=" + AGAIN_KEY_MAX];
} variable;

static variable key = {.name = "AGAIN_KEY"}, attempt = {.name = "AGAIN_ATTEMPT"},
                limit = {.name = "AGAIN_ATTEMPTS"}, last_status = {.name = "AGAIN_LAST_STATUS"};

static void set_text(variable *one, const char *value)
{
    snprintf(one->entry, sizeof one->entry, "%s=%s", one->name, value);
    if (putenv(one->entry) != 0)
        die("cannot set %s: %s", one->name, strerror(errno));
}

static void set_number(variable *one, int64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, number);
    set_text(one, number == AGAIN_UNLIMITED ? "unlimited" : digits);
}

void environment_begin(int64_t attempts, const char *chosen_key)
{
    char uuid[AGAIN_KEY_SIZE];
    int error = chosen_key ? 0 : again_key_make(uuid);
    if (error)
        die("cannot make %s: %s", key.name, strerror(-error));
    set_text(&key, chosen_key ? chosen_key : uuid);
    set_number(&limit, attempts);
    unsetenv(last_status.name);
}

void environment_set_attempt(int64_t number)
{
    set_number(&attempt, number);
}

void environment_set_last_status(int status)
{
    set_number(&last_status, status);
}
