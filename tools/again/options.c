#include "options.h"

#include "flags.h"

#include <stdlib.h>

static const char help[] =
    "Usage: again [OPTION...] [--] COMMAND [ARG...]\n"
    "Run COMMAND until it succeeds: by default 5 times at most, with random waits of\n"
    "up to 1, 2, 4 and 8 seconds between. COMMAND must be safe to repeat.\n"
    "\n"
    "  -a, --attempts N       the first included, or unlimited (5)\n"
    "  -d, --delay TIME       longest wait before the first retry (1s)\n"
    "      --max-delay TIME   longest wait before any retry (30s)\n"
    "  -b, --backoff KIND     exponential, fixed or linear (exponential)\n"
    "      --factor X         growth of exponential waits (2)\n"
    "  -j, --jitter KIND      full, equal, decorrelated or none (full; none if fixed)\n"
    "  -p, --policy TEXT      all these at once: attempts=3,delay=200ms; flags win\n"
    "      --budget NAME|PATH share a retry budget with other runs\n"
    "      --budget-policy TEXT   its settings: percent=10,reserve=50,hold=off\n"
    "      --seed N           make the random waits repeatable\n"
    "  -q, --quiet            no line for each retry\n"
    "      --dry-run          show the waits and run nothing\n"
    "  -h, --help             show this\n"
    "  -V, --version          show the version\n"
    "\n"
    "TIME is like 250ms, 1.5s, 2m, 1h30m, or a number of seconds.\n"
    "The exit status is the last attempt's; 125 if again itself failed; 126 or 127\n"
    "if COMMAND could not be run or found.\n";

typedef struct policy_flag {
    const char *name; /* NULL for --policy */
    const char *value;
} policy_flag;

typedef struct reading {
    options options;
    policy_flag *policy_flags;
    size_t policy_flag_count;
} reading;

static void take_policy_field(void *into, const char *name, const char *value)
{
    reading *read = into;
    read->policy_flags[read->policy_flag_count++] = (policy_flag){name, value};
}

static void take_policy(void *into, const char *name, const char *value)
{
    (void)name;
    take_policy_field(into, NULL, value);
}

static void take_seed(void *into, const char *name, const char *value)
{
    /* To the library 0 means no seed, but here it is a seed like any other. */
    uint64_t seed = flag_number(name, value, 0, UINT64_MAX);
    ((reading *)into)->options.seed = seed ? seed : UINT64_MAX;
}

static void take_budget(void *into, const char *name, const char *value)
{
    (void)name;
    ((reading *)into)->options.budget.place = value;
}

static void take_budget_policy(void *into, const char *name, const char *value)
{
    (void)name;
    budget_choose_policy(&((reading *)into)->options.budget, value);
}

static void take_quiet(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    ((reading *)into)->options.quiet = true;
}

static void take_dry_run(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    ((reading *)into)->options.dry_run = true;
}

static const flag flags[] = {
    {"attempts", 'a', true, take_policy_field},
    {"delay", 'd', true, take_policy_field},
    {"max-delay", 0, true, take_policy_field},
    {"backoff", 'b', true, take_policy_field},
    {"factor", 0, true, take_policy_field},
    {"jitter", 'j', true, take_policy_field},
    {"policy", 'p', true, take_policy},
    {"seed", 0, true, take_seed},
    {"quiet", 'q', false, take_quiet},
    {"dry-run", 0, false, take_dry_run},
    {"budget", 0, true, take_budget},
    {"budget-policy", 0, true, take_budget_policy},
    {NULL, 0, false, NULL},
};

static void set_policy_fields(again_policy *policy, const reading *read)
{
    char why[WHY_SIZE];
    for (size_t i = 0; i < read->policy_flag_count; i++) {
        const policy_flag *one = &read->policy_flags[i];
        if (one->name && again_policy_set(policy, one->name, one->value, why, sizeof why) != 0)
            die("%s", why);
    }
}

/* Flags win over --policy wherever they stand. The text may be sound only together with them,
 * as in "-p max-delay=100ms -d 10ms". */
static again_policy combine_policy(const reading *read)
{
    char why[WHY_SIZE];
    again_policy policy = {0};
    for (size_t i = 0; i < read->policy_flag_count; i++) {
        const policy_flag *one = &read->policy_flags[i];
        if (one->name || again_policy_parse(&policy, one->value, why, sizeof why) == 0)
            continue;
        set_policy_fields(&policy, read);
        if (again_policy_parse(&policy, one->value, NULL, 0) != 0)
            die("--policy: %s", why);
    }
    set_policy_fields(&policy, read);
    if (again_policy_check(&policy, why, sizeof why) != 0)
        die("%s", why);
    return again_policy_resolve(&policy);
}

options options_read(int argc, char **argv)
{
    reading read = {.policy_flags = allocated(calloc((size_t)argc + 1, sizeof(policy_flag)))};
    read.options.command = flags_read(argc, argv, flags, FLAGS_FIRST, help, &read);
    read.options.policy = combine_policy(&read);
    free(read.policy_flags);
    if (!read.options.command[0] && !read.options.dry_run)
        die("no command given; see again --help");
    const budget_choice *budget = &read.options.budget;
    if (budget->has_settings && !budget->off && !budget->place)
        die("--budget-policy needs --budget NAME, to say which budget it is for");
    return read.options;
}
