#include "flags.h"
#include "shared_budget.h"
#include "study.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CLIENTS = 100000, HIGHEST_RATE = 50000, MOST_RUNS = 10000, MOST_CALLS = 50000000 };
#define LONGEST_FAULT AGAIN_SECONDS(3600)

static const char help[] =
    "Usage: again-sim [OPTION...] SCENARIO\n"
    "Show what retry policies do to a struggling server. Without SCENARIO, list them.\n"
    "\n"
    "  -p, --policy TEXT         compare your own policy; repeat it for several\n"
    "      --budget-policy TEXT  each client's budget, for `default` and your own\n"
    "                            policies: percent=10,reserve=50, or off\n"
    "      --clients N           up to 100000\n"
    "      --rate N              calls a second from all clients, up to 50000\n"
    "      --capacity N          attempts a second that the server can take\n"
    "      --fault TIME          how long the fault lasts, up to 1h\n"
    "      --runs N              average over N runs, up to 10000\n"
    "      --seed N              the same seed gives the same output (1)\n"
    "      --format KIND         text, csv, svg or mermaid (text)\n"
    "  -h, --help                show this\n"
    "  -V, --version             show the version\n"
    "\n"
    "All runs of one policy together may make up to 50 million calls.\n";

typedef struct preset {
    const char *label, *policy;
    bool has_budget;
} preset;

static const preset usual_presets[] = {
    {"no retry", "attempts=1", false},
    {"immediate", "delay=0", false},
    {"fixed", "backoff=fixed", false},
    {"exponential", "jitter=none", false},
    {"equal jitter", "jitter=equal", false},
    {"full jitter", "jitter=full", false},
    {"default", "", true},
    {NULL, NULL, false},
};

static const preset contention_presets[] = {
    {"none", "delay=0", false},
    {"exponential", "jitter=none", false},
    {"equal", "jitter=equal", false},
    {"full", "jitter=full", false},
    {"decorrelated", "jitter=decorrelated,delay=5ms", false},
    {NULL, NULL, false},
};

typedef struct reading {
    study *work;
    scenario sizes; /* zero where no flag was given */
    budget_choice budget;
    preset own[MOST_CONTENDERS + 1];
    size_t own_count;
} reading;

static void take_policy(void *into, const char *name, const char *value)
{
    reading *read = into;
    if (read->own_count == MOST_CONTENDERS)
        die("--%s may be given %d times at most", name, MOST_CONTENDERS);
    read->own[read->own_count++] = (preset){value, value, true};
}

static void take_budget_policy(void *into, const char *name, const char *value)
{
    (void)name;
    budget_choose_policy(&((reading *)into)->budget, value);
}

static void take_clients(void *into, const char *name, const char *value)
{
    ((reading *)into)->sizes.clients = (int64_t)flag_number(name, value, 1, MOST_CLIENTS);
}

static void take_rate(void *into, const char *name, const char *value)
{
    ((reading *)into)->sizes.rate = (int64_t)flag_number(name, value, 1, HIGHEST_RATE);
}

static void take_capacity(void *into, const char *name, const char *value)
{
    ((reading *)into)->sizes.capacity = (int64_t)flag_number(name, value, 1, MOST_CALLS);
}

static void take_runs(void *into, const char *name, const char *value)
{
    ((reading *)into)->sizes.runs = (int64_t)flag_number(name, value, 1, MOST_RUNS);
}

static void take_fault(void *into, const char *name, const char *value)
{
    ((reading *)into)->sizes.fault = flag_duration(name, value, AGAIN_MS(1), LONGEST_FAULT);
}

static void take_seed(void *into, const char *name, const char *value)
{
    ((reading *)into)->work->seed = flag_number(name, value, 0, UINT64_MAX);
}

static void take_format(void *into, const char *name, const char *value)
{
    static void (*const printers[])(const study *) = {print_text, print_csv, print_svg,
                                                      print_mermaid};
    ((reading *)into)->work->print = printers[flag_choice(name, value, "text|csv|svg|mermaid")];
}

static const flag flags[] = {
    {"policy", 'p', true, take_policy},   {"budget-policy", 0, true, take_budget_policy},
    {"clients", 0, true, take_clients},   {"rate", 0, true, take_rate},
    {"capacity", 0, true, take_capacity}, {"fault", 0, true, take_fault},
    {"runs", 0, true, take_runs},         {"seed", 0, true, take_seed},
    {"format", 0, true, take_format},     {NULL, 0, false, NULL},
};

static scenario choose_scenario(char **operands)
{
    if (!operands[0]) {
        for (const scenario *scene = scenarios; scene->name; scene++)
            printf("%-11s %s\n", scene->name, scene->summary);
        exit_after_output();
    }
    if (operands[1])
        die("give one scenario at a time");
    for (const scenario *scene = scenarios; scene->name; scene++)
        if (is_word(operands[0], scene->name))
            return *scene;
    die("there is no scenario \"%s\"; run again-sim alone to list them", operands[0]);
}

static void adjust(const scenario *scene, const char *name, int64_t *size, int64_t given)
{
    if (given && !*size)
        die("--%s does not apply to %s", name, scene->name);
    if (given)
        *size = given;
}

static void resize(scenario *scene, const scenario *given)
{
    adjust(scene, "clients", &scene->clients, given->clients);
    adjust(scene, "rate", &scene->rate, given->rate);
    adjust(scene, "capacity", &scene->capacity, given->capacity);
    adjust(scene, "fault", &scene->fault, given->fault);
    adjust(scene, "runs", &scene->runs, given->runs);

    double calls = scene->rate ? (double)scene->rate * in_seconds(arrivals_end(scene))
                               : (double)scene->clients;
    if (scene->server == SERVER_VERSIONED) /* without backoff, about n * n / 4 writes */
        calls *= calls / 4;
    if (calls * (double)scene->runs > MOST_CALLS)
        die("that is about %.0f calls for each policy, and the limit is %d; use smaller sizes",
            calls * (double)scene->runs, MOST_CALLS);
}

/* Valid policy text is printable but for its white space and the micro sign. */
static char *label_for(const char *text)
{
    char *label = allocated(calloc(strlen(text) + sizeof "default", 1)), *end = label;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == 0xB5 || *at == 0xBC)
            *end++ = 'u';
        else if (*at > ' ' && *at <= '~')
            *end++ = (char)*at;
        else if (*at <= ' ' && end > label && end[-1] != ' ')
            *end++ = ' ';
    }
    if (end > label && end[-1] == ' ')
        end[-1] = '\0';
    return *label ? label : memcpy(label, "default", sizeof "default");
}

static void add_contenders(study *work, const reading *read)
{
    bool contention = work->scene.server == SERVER_VERSIONED;
    again_policy base = {.timeout = AGAIN_SECONDS(1)};
    if (contention)
        base = (again_policy){
            .attempts = AGAIN_UNLIMITED, .delay = AGAIN_MS(10), .max_delay = AGAIN_SECONDS(2)};
    bool budgets = !read->budget.off && (!contention || read->budget.has_settings);
    const preset *presets = contention ? contention_presets : usual_presets;

    for (const preset *one = read->own_count ? read->own : presets; one->label; one++) {
        char why[WHY_SIZE];
        contender *added = &work->contenders[work->count++];
        *added = (contender){label_for(one->label), base, one->has_budget && budgets, NULL};
        if (again_policy_parse(&added->policy, one->policy, why, sizeof why) != 0)
            die("--policy: %s", why);
    }
}

void study_from_arguments(study *work, int argc, char **argv)
{
    *work = (study){.seed = 1, .print = print_text};
    reading read = {.work = work};
    work->scene = choose_scenario(flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &read));
    work->budget = read.budget.settings;
    resize(&work->scene, &read.sizes);
    add_contenders(work, &read);
}
