#include "options.h"

#include "flags.h"
#include "model/sizes.h"
#include "variants.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RUNS = 10000 };
#define LONGEST_FAULT AGAIN_SECONDS(3600)
#define SHORTEST_REQUEST (AGAIN_MS(1) / 100)
#define LONGEST_REQUEST AGAIN_SECONDS(60)

static const char help[] =
    "Usage: again-sim [OPTION...] [SCENARIO]\n"
    "Compare retry policies and load guards on a simulated server, and say which did\n"
    "best. Describe your own case with options, or start from a SCENARIO.\n"
    "With no arguments, list the scenarios to start with.\n"
    "\n"
    "  again-sim --rate 300 --capacity 400 --time 50ms --fault 10s --fault-time 200ms\n"
    "\n"
    "What to compare. Repeat each for several, up to 32 combinations:\n"
    "  -p, --policy TEXT         such as attempts=3,delay=100ms\n"
    "      --budget-policy TEXT  such as percent=10,reserve=50; or on, or off\n"
    "      --breaker-policy TEXT  such as failures=5,cooldown=10s; or on, or off\n"
    "      --breaker             the same as --breaker-policy on\n"
    "      --chain RULE          which layers retry: all, first, last, or all with\n"
    "                            the proxy's signals (" CHAIN_NAMES ")\n"
    "\n"
    "The case, and the output:\n"
    "      --layers N            a chain of N callers before the server, up to 8\n"
    "      --clients N           up to 100000\n"
    "      --rate N              calls a second from all clients, up to 50000\n"
    "      --capacity N          attempts a second that the server can take\n"
    "      --fault TIME          how long the fault lasts, up to 1h\n"
    "      --errors PERCENT      the share of attempts that fail\n"
    "      --patience TIME       callers hang up after this long, up to 1m\n"
    "      --scale FACTOR        multiply the traffic and the server, by 0.01 to 100\n"
    "      --queue-timeout TIME  the longest wait for a concurrency or rate guard\n"
    "      --runs N              average over N runs, up to 10000\n"
    "      --seed N              the same seed gives the same output (1)\n"
    "      --format KIND         text, csv, svg or mermaid (text)\n"
    "      --all                 list every scenario\n"
    "  -h, --help                show this\n"
    "  -V, --version             show the version\n"
    "\n"
    "For a service: your own, `chain`, and the scenarios from `stall` to `tail`:\n"
    "      --concurrency N|auto|off  compare this limit; repeat it for several\n"
    "      --hedge TIME|auto|off  compare this hedge delay; repeat it for several\n"
    "      --workers N           up to 100000, or unlimited\n"
    "      --time TIME           the mean time for a request, up to 1m\n"
    "      --fault-time TIME     the same, during the fault\n"
    "      --spread KIND         none, narrow, uniform, exponential, lognormal or mixed\n"
    "      --fault-rate N        calls a second during the fault, for a surge\n"
    "      --shape KIND          how the fault sets in: step, rising, falling or pause\n"
    "      --clump N             calls arrive so many at a time\n"
    "      --cancels PERCENT     the share of callers who leave early\n"
    "      --cancel-time TIME    when they do, up to 1m\n"
    "      --tail PERCENT        the share of requests in the fault that are very slow\n"
    "      --tail-time TIME      the time that those take, up to 1m\n"
    "\n"
    "For a rate limit: `brownout`, `herd`, and the scenarios from `batch` on:\n"
    "      --rate-guard N/s|auto|off  compare this guard; repeat it for several\n"
    "      --calls N             the size of a batch\n"
    "      --burst N             attempts that the server admits at once\n"
    "      --retry-after TIME    the wait that a throttle asks for, or 0\n"
    "      --window TIME         the length of a fixed window, from 1s to 1h\n"
    "\n"
    "All runs of one policy together may make up to 50 million calls.\n";

typedef struct parsed_options {
    bool lists_all;
    uint64_t seed;
    print_function *print;
    sizes wanted;
    comparison compared;
} parsed_options;

/* Returns the index for the next value of a flag that may be repeated. */
static size_t next_index(const char *name, size_t *count)
{
    if (*count == MOST_VARIANTS)
        die("--%s may be given %d times at most", name, MOST_VARIANTS);
    return (*count)++;
}

static void take_policy(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    compared->policies[next_index(name, &compared->policy_count)] = value;
}

/* The default settings are the empty text, which is awkward to type. */
static const char *settings_text(const char *value)
{
    return !value || is_word(value, "on") ? "" : value;
}

static void take_budget_policy(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    compared->budgets[next_index(name, &compared->budget_count)] = settings_text(value);
}

static void take_breaker_policy(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    compared->breakers[next_index(name, &compared->breaker_count)] = settings_text(value);
}

static void take_chain(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    compared->chains[next_index(name, &compared->chain_count)] =
        (chain_rule)flag_choice(name, value, CHAIN_NAMES);
}

static void take_layers(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.layers =
        (int64_t)flag_number(name, value, 1, MOST_LAYERS);
}

static void take_all(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    ((parsed_options *)into)->lists_all = true;
}

static void take_clients(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.clients =
        (int64_t)flag_number(name, value, 1, MOST_CLIENTS);
}

static void take_rate(void *into, const char *name, const char *value)
{
    if (strchr(value, '/') || is_word(value, "auto"))
        die("--rate needs a plain number of calls a second; to pace the clients, use "
            "--rate-guard %s",
            value);
    ((parsed_options *)into)->wanted.given.rate =
        (int64_t)flag_number(name, value, 1, HIGHEST_RATE);
}

static void take_capacity(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.capacity =
        (int64_t)flag_number(name, value, 1, MOST_CALLS);
}

static void take_runs(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.runs = (int64_t)flag_number(name, value, 1, MOST_RUNS);
}

static void take_fault(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.fault =
        flag_duration(name, value, AGAIN_MS(1), LONGEST_FAULT);
}

static void take_burst(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.burst = (double)flag_number(name, value, 1, MOST_CALLS);
}

/* A number that may have a fraction, and may be followed by `unit`. */
static double decimal_flag(const char *name, const char *value, double least, double most,
                           const char *unit)
{
    char *end;
    double number = strtod(value, &end);
    if (end == value || !(is_word(end, "") || is_word(end, unit)) || isnan(number) ||
        number < least || number > most)
        die("--%s needs a number from %g to %g, not \"%s\"", name, least, most, value);
    return number;
}

static void take_errors(void *into, const char *name, const char *value)
{
    sizes *wanted = &((parsed_options *)into)->wanted;
    wanted->given.errors = decimal_flag(name, value, 0, 100, "%") / 100;
    wanted->has_errors = true;
}

static void take_scale(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.scale = decimal_flag(name, value, 0.01, 100, "x");
}

static void take_patience(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.patience =
        flag_duration(name, value, AGAIN_MS(1), LONGEST_REQUEST);
}

static void take_workers(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.workers =
        is_word(value, "unlimited") ? AGAIN_UNLIMITED
                                    : (int64_t)flag_number(name, value, 1, MOST_WORKERS);
}

static void take_time(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.time =
        flag_duration(name, value, SHORTEST_REQUEST, LONGEST_REQUEST);
}

static void take_fault_time(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.fault_time =
        flag_duration(name, value, SHORTEST_REQUEST, LONGEST_REQUEST);
}

static void take_spread(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.spread =
        (time_spread)(SPREAD_NONE + flag_choice(name, value, SPREAD_NAMES));
}

static void take_fault_rate(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.fault_rate =
        (int64_t)flag_number(name, value, 1, HIGHEST_RATE);
}

static void take_shape(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.shape =
        (fault_shape)(SHAPE_STEP + flag_choice(name, value, SHAPE_NAMES));
}

static void take_clump(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.clump =
        (int64_t)flag_number(name, value, 1, HIGHEST_RATE);
}

static void take_cancels(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.cancels = decimal_flag(name, value, 0, 100, "%") / 100;
}

static void take_cancel_time(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.cancel_time =
        flag_duration(name, value, AGAIN_MS(1), LONGEST_REQUEST);
}

static void take_tail(void *into, const char *name, const char *value)
{
    sizes *wanted = &((parsed_options *)into)->wanted;
    wanted->given.tail = decimal_flag(name, value, 0, 100, "%") / 100;
    wanted->has_tail = true;
}

static void take_tail_time(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.tail_time =
        flag_duration(name, value, SHORTEST_REQUEST, LONGEST_REQUEST);
}

static void take_hedge(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    again_ns *delay = &compared->hedge_delays[next_index(name, &compared->hedge_count)];
    char why[WHY_SIZE];
    if (!read_hedge_delay(name, value, SHORTEST_HEDGE_DELAY, LONGEST_REQUEST, delay, why))
        die("--%s", why);
}

static void take_concurrency(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    int64_t *limit = &compared->limits[next_index(name, &compared->limit_count)];
    char why[WHY_SIZE];
    if (!read_concurrency(name, value, MOST_CALLS, limit, why))
        die("--%s", why);
}

static void take_rate_guard(void *into, const char *name, const char *value)
{
    comparison *compared = &((parsed_options *)into)->compared;
    char why[WHY_SIZE];
    if (!rate_read(&compared->rates[next_index(name, &compared->rate_count)], value, why))
        die("%s", why);
}

static void take_calls(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.calls = (int64_t)flag_number(name, value, 1, MOST_CALLS);
}

static void take_retry_after(void *into, const char *name, const char *value)
{
    sizes *wanted = &((parsed_options *)into)->wanted;
    wanted->given.retry_after = flag_duration(name, value, 0, LONGEST_FAULT);
    wanted->has_retry_after = true;
}

static void take_window(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->wanted.given.window =
        flag_duration(name, value, AGAIN_SECONDS(1), LONGEST_FAULT);
}

static void take_queue_timeout(void *into, const char *name, const char *value)
{
    again_ns timeout = flag_duration(name, value, 0, LONGEST_FAULT);
    ((parsed_options *)into)->compared.queue_timeout = timeout ? timeout : AGAIN_ZERO;
}

static void take_seed(void *into, const char *name, const char *value)
{
    ((parsed_options *)into)->seed = flag_number(name, value, 0, UINT64_MAX);
}

static void take_format(void *into, const char *name, const char *value)
{
    static print_function *const printers[] = {print_text, print_csv, print_svg, print_mermaid};
    ((parsed_options *)into)->print = printers[flag_choice(name, value, "text|csv|svg|mermaid")];
}

static const flag flags[] = {
    {"policy", 'p', true, take_policy},
    {"budget-policy", 0, true, take_budget_policy},
    {"breaker-policy", 0, true, take_breaker_policy},
    {"breaker", 0, false, take_breaker_policy},
    {"chain", 0, true, take_chain},
    {"layers", 0, true, take_layers},
    {"all", 0, false, take_all},
    {"clients", 0, true, take_clients},
    {"rate", 0, true, take_rate},
    {"capacity", 0, true, take_capacity},
    {"fault", 0, true, take_fault},
    {"runs", 0, true, take_runs},
    {"seed", 0, true, take_seed},
    {"format", 0, true, take_format},
    {"burst", 0, true, take_burst},
    {"errors", 0, true, take_errors},
    {"patience", 0, true, take_patience},
    {"scale", 0, true, take_scale},
    {"concurrency", 0, true, take_concurrency},
    {"queue-timeout", 0, true, take_queue_timeout},
    {"workers", 0, true, take_workers},
    {"time", 0, true, take_time},
    {"fault-time", 0, true, take_fault_time},
    {"spread", 0, true, take_spread},
    {"fault-rate", 0, true, take_fault_rate},
    {"shape", 0, true, take_shape},
    {"clump", 0, true, take_clump},
    {"cancels", 0, true, take_cancels},
    {"cancel-time", 0, true, take_cancel_time},
    {"tail", 0, true, take_tail},
    {"tail-time", 0, true, take_tail_time},
    {"hedge", 0, true, take_hedge},
    {"rate-guard", 0, true, take_rate_guard},
    {"calls", 0, true, take_calls},
    {"retry-after", 0, true, take_retry_after},
    {"window", 0, true, take_window},
    {NULL, 0, false, NULL},
};

static _Noreturn void list_scenarios(bool all)
{
    for (const scenario *scene = scenarios; scene->name; scene++)
        if (all || scene->teaches)
            printf("%-11s %s\n", scene->name, scene->summary);
    if (!all)
        printf("\nRun one with `again-sim NAME`, or describe your own case:\n"
               "  again-sim --rate 300 --capacity 400 --time 50ms --fault 10s --fault-time 200ms\n"
               "--help has the options, and --all lists the scenarios of the benchmarks too.\n");
    exit_after_output();
}

static scenario choose_scenario(char **operands)
{
    const char *name = operands[0] ? operands[0] : CUSTOM_SCENARIO;
    if (operands[0] && operands[1])
        die("give one scenario at a time");
    for (const scenario *scene = scenarios; scene->name; scene++)
        if (is_word(name, scene->name))
            return *scene;
    die("there is no scenario \"%s\"; again-sim --all lists them", name);
}

print_function *read_options(study *work, int argc, char **argv)
{
    parsed_options read = {.seed = 1, .print = print_text};
    char **operands = flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &read);
    if (read.lists_all && argc > 2)
        die("--all lists the scenarios, and takes no other arguments");
    if (read.lists_all || argc < 2)
        list_scenarios(read.lists_all);
    scenario scene = choose_scenario(operands);
    resize(&scene, &read.wanted);
    *work = (study){.scene = scene, .seed = read.seed};
    choose_variants(work, &read.compared);
    return read.print;
}
