#include "shared_budget.h"

#include "flags.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool budget_read_policy(budget_choice *choice, const char *text, char *why)
{
    char cause[WHY_SIZE];
    choice->has_settings = true;
    choice->off = is_word(text, "off");
    if (!choice->off && again_budget_parse(&choice->settings, text, cause, sizeof cause) != 0)
        return refuse_value(why, "budget-policy: %s", cause);
    choice->has_reserve = choice->settings.reserve != 0 || choice->settings.reserve_time != 0;
    return true;
}

void budget_choose_policy(budget_choice *choice, const char *text)
{
    char why[WHY_SIZE];
    if (!budget_read_policy(choice, text, why))
        die("--%s", why);
}

const char *budget_mistake(const budget_choice *choice)
{
    if (choice->place && choice->off)
        return "--budget and --budget-policy off contradict each other; drop one";
    if (choice->place && !*choice->place)
        return "--budget needs a name or a path";
    return NULL;
}

budget_text budget_settings_text(const budget_choice *choice)
{
    budget_text result;
    again_budget_format(&choice->settings, result.text, sizeof result.text);
    return result;
}

static const char *home_directory(void)
{
    const char *home = getenv("HOME");
    if (home && *home == '/')
        return home;
    const struct passwd *user = getpwuid(geteuid());
    return user ? user->pw_dir : NULL;
}

static bool make_parents(char *path, char *why)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
            return refuse_value(why, "cannot create %s: %s", path, strerror(errno));
        *slash = '/';
    }
    return true;
}

static bool make_path(const char *name, char path[PATH_MAX], char *why)
{
    const char *state = getenv("XDG_STATE_HOME");
    bool has_state = state && *state == '/';
    const char *base = has_state ? state : home_directory();
    if (!base)
        return refuse_value(
            why,
            "there is no home directory for a named budget; set HOME, or give --budget a path");
    if (snprintf(path, PATH_MAX, "%s%s/again/%s" BUDGET_ENDING, base,
                 has_state ? "" : "/.local/state", name) >= PATH_MAX)
        return refuse_value(why, "the budget's name is too long");
    return make_parents(path, why);
}

bool budget_path(const budget_choice *choice, char path[PATH_MAX], char *why)
{
    const char *mistake = budget_mistake(choice);
    if (mistake)
        return refuse_value(why, "%s", mistake);
    if (!strchr(choice->place, '/'))
        return make_path(choice->place, path, why);
    return snprintf(path, PATH_MAX, "%s", choice->place) < PATH_MAX ||
           refuse_value(why, "the budget's path is too long");
}

bool refuse_guard_file(char *why, const char *kind, const char *path, int error,
                       const char *its_settings)
{
    if (its_settings)
        return refuse_value(why,
                            "%s has other settings (%s); use those, or delete it to change them",
                            path, its_settings);
    if (error == -EBADMSG)
        return refuse_value(
            why, "%s is not a %s file; choose another path, or delete it if it is damaged", path,
            kind);
    if (error == -EPROTO)
        return refuse_value(why,
                            "%s is a %s file from a newer release; upgrade, or choose another path",
                            path, kind);
    return refuse_value(why, "cannot open the %s %s: %s", kind, path, strerror(-error));
}

/* A file that exists keeps its settings, so it is enough that it has those that were asked for. */
static bool suits(const budget_choice *choice, const again_budget_settings *found)
{
    budget_choice wanted = *choice, existing = {.settings = *found};
    if (!choice->has_reserve) {
        wanted.settings.reserve = found->reserve;
        wanted.settings.reserve_time = found->reserve_time;
    }
    return !choice->has_settings ||
           strcmp(budget_settings_text(&wanted).text, budget_settings_text(&existing).text) == 0;
}

bool budget_try_open(const budget_choice *choice, again_budget **out, char *why)
{
    char path[PATH_MAX], settings[WHY_SIZE];
    if (!budget_path(choice, path, why))
        return false;
    again_budget *existing;
    int error = again_budget_map(path, &choice->settings, out);
    if (error != -EEXIST || again_budget_map(path, NULL, &existing) != 0)
        return !error || refuse_guard_file(why, "budget", path, error, NULL);
    again_budget_status found;
    again_budget_read(existing, again_now(), &found);
    if (suits(choice, &found.settings)) {
        *out = existing;
        return true;
    }
    again_budget_unmap(existing);
    again_budget_format(&found.settings, settings, sizeof settings);
    return refuse_guard_file(why, "budget", path, error, settings);
}

again_budget *budget_open(const budget_choice *choice)
{
    char why[WHY_SIZE];
    again_budget *budget = NULL;
    if (!budget_try_open(choice, &budget, why))
        die("%s", why);
    return budget;
}
