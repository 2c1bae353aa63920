#include "options.h"

#include "flags.h"
#include "help.h"
#include "json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LABEL = 200 };

typedef struct policy_flag {
    const char *name; /* NULL for --policy */
    const char *value;
} policy_flag;

typedef struct reading {
    options *chosen;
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

static options *chosen_in(void *read)
{
    return ((reading *)read)->chosen;
}

static void set_shell_words(char *words[SHELL_WORDS], const char *name, const char *text)
{
    static char shell[] = "/bin/sh", run_text[] = "-c", last_option[] = "--";
    if (words[0])
        die("--%s can be given only once; join the commands with && or ;", name);
    char *all[SHELL_WORDS] = {shell, run_text, last_option, allocated(strdup(text)), NULL};
    memcpy(words, all, sizeof all);
}

static void take_command(void *into, const char *name, const char *value)
{
    /* An unset variable must not pass for a command that succeeded. */
    if (is_word(value, ""))
        die("-c needs shell text, and this is empty");
    set_shell_words(chosen_in(into)->shell_command, name, value);
}

static void take_between(void *into, const char *name, const char *value)
{
    set_shell_words(chosen_in(into)->between, name, value);
}

static void take_successes(void *into, const char *name, const char *value)
{
    chosen_in(into)->successes = (int64_t)flag_number(name, value, 1, INT32_MAX);
}

static void take_reset_after(void *into, const char *name, const char *value)
{
    chosen_in(into)->reset_after = flag_duration(name, value, AGAIN_MS(1), AGAIN_UNLIMITED);
}

static void take_stall(void *into, const char *name, const char *value)
{
    chosen_in(into)->stall = flag_duration(name, value, AGAIN_MS(1), AGAIN_UNLIMITED);
}

static void take_seed(void *into, const char *name, const char *value)
{
    /* To the library 0 means no seed, but here it is a seed like any other. */
    uint64_t seed = flag_number(name, value, 0, UINT64_MAX);
    chosen_in(into)->seed = seed ? seed : UINT64_MAX;
}

static void take_budget(void *into, const char *name, const char *value)
{
    (void)name;
    chosen_in(into)->budget.place = value;
}

static void take_budget_policy(void *into, const char *name, const char *value)
{
    (void)name;
    budget_choose_policy(&chosen_in(into)->budget, value);
}

static void take_rate(void *into, const char *name, const char *value)
{
    char why[WHY_SIZE];
    (void)name;
    if (!rate_read(&chosen_in(into)->rate, value, why))
        die("--%s", why);
}

static void take_stagger(void *into, const char *name, const char *value)
{
    chosen_in(into)->stagger = flag_duration(name, value, 0, AGAIN_SECONDS(86400) * 365);
}

static void take_signal(void *into, const char *name, const char *value)
{
    chosen_in(into)->stop.signal = signal_from_flag(name, value);
}

static void take_kill_after(void *into, const char *name, const char *value)
{
    chosen_in(into)->stop.kill_after = flag_duration(name, value, 0, AGAIN_UNLIMITED);
}

static void take_retry_on(void *into, const char *name, const char *value)
{
    ending_list_add(&chosen_in(into)->rules.retry_on, name, value);
}

static void take_stop_on(void *into, const char *name, const char *value)
{
    ending_list_add(&chosen_in(into)->rules.stop_on, name, value);
}

static void take_success(void *into, const char *name, const char *value)
{
    ending_list_add(&chosen_in(into)->rules.success, name, value);
}

static void take_retry_if(void *into, const char *name, const char *value)
{
    pattern_add(&chosen_in(into)->rules.patterns, RETRY_IF, name, value);
}

static void take_stop_if(void *into, const char *name, const char *value)
{
    pattern_add(&chosen_in(into)->rules.patterns, STOP_IF, name, value);
}

static void take_fail_if(void *into, const char *name, const char *value)
{
    pattern_add(&chosen_in(into)->rules.patterns, FAIL_IF, name, value);
}

static void take_until(void *into, const char *name, const char *value)
{
    pattern_add(&chosen_in(into)->rules.patterns, UNTIL, name, value);
}

static void take_retry_after(void *into, const char *name, const char *value)
{
    pattern_add(&chosen_in(into)->rules.patterns, RETRY_AFTER, name, value);
}

static void take_stdin(void *into, const char *name, const char *value)
{
    chosen_in(into)->stdin_mode = (stdin_mode)flag_choice(name, value, "auto|inherit|null");
}

static void take_no_stdin(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    chosen_in(into)->stdin_mode = STDIN_NULL;
}

static void take_stdout(void *into, const char *name, const char *value)
{
    chosen_in(into)->stdout_mode = (stdout_mode)flag_choice(name, value, "auto|hold|stream");
}

static void take_output(void *into, const char *name, const char *value)
{
    (void)name;
    chosen_in(into)->output_path = value;
}

static void take_max_spool(void *into, const char *name, const char *value)
{
    chosen_in(into)->max_spool = flag_size(name, value);
}

static void take_report(void *into, const char *name, const char *value)
{
    (void)name;
    chosen_in(into)->report_path = value;
}

static void take_key(void *into, const char *name, const char *value)
{
    (void)name;
    options *chosen = chosen_in(into);
    free(chosen->key);
    chosen->key = flag_key("--key", value);
    for (const char *at = chosen->key; *at; at++)
        if ((unsigned char)*at > '~')
            die("--key must be ASCII, since it goes into an HTTP header");
}

static void take_label(void *into, const char *name, const char *value)
{
    if (is_word(value, ""))
        die("--%s is empty; is a variable unset?", name);
    if (strlen(value) > LONGEST_LABEL)
        die("--%s has %zu bytes, and the most is %d", name, strlen(value), LONGEST_LABEL);
    chosen_in(into)->label = value;

    static char shown[LONGEST_LABEL * sizeof "\\xNN"];
    FILE *out = allocated(fmemopen(shown, sizeof shown, "w"));
    put_plain_text(out, value, strlen(value));
    (void)fclose(out);
    say_set_label(shown);
}

static void take_quiet(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    chosen_in(into)->quiet = true;
}

static void take_dry_run(void *into, const char *name, const char *value)
{
    (void)name, (void)value;
    chosen_in(into)->dry_run = true;
}

static const flag flags[] = {
    {"command", 'c', true, take_command},
    {"attempts", 'a', true, take_policy_field},
    {"delay", 'd', true, take_policy_field},
    {"max-delay", 0, true, take_policy_field},
    {"backoff", 'b', true, take_policy_field},
    {"factor", 0, true, take_policy_field},
    {"jitter", 'j', true, take_policy_field},
    {"timeout", 'T', true, take_policy_field},
    {"deadline", 0, true, take_policy_field},
    {"max-retry-after", 0, true, take_policy_field},
    {"policy", 'p', true, take_policy},
    {"seed", 0, true, take_seed},
    {"budget", 0, true, take_budget},
    {"budget-policy", 0, true, take_budget_policy},
    {"rate", 0, true, take_rate},
    {"stagger", 0, true, take_stagger},
    {"successes", 0, true, take_successes},
    {"reset-after", 0, true, take_reset_after},
    {"between", 0, true, take_between},
    {"stall", 0, true, take_stall},
    {"signal", 's', true, take_signal},
    {"kill-after", 'k', true, take_kill_after},
    {"retry-on", 0, true, take_retry_on},
    {"stop-on", 0, true, take_stop_on},
    {"success", 0, true, take_success},
    {"retry-if", 0, true, take_retry_if},
    {"stop-if", 0, true, take_stop_if},
    {"fail-if", 0, true, take_fail_if},
    {"until", 0, true, take_until},
    {"retry-after", 0, true, take_retry_after},
    {"stdin", 0, true, take_stdin},
    {"no-stdin", 'n', false, take_no_stdin},
    {"stdout", 0, true, take_stdout},
    {"output", 'o', true, take_output},
    {"max-spool", 0, true, take_max_spool},
    {"report", 0, true, take_report},
    {"key", 0, true, take_key},
    {"label", 0, true, take_label},
    {"quiet", 'q', false, take_quiet},
    {"dry-run", 0, false, take_dry_run},
    {NULL, 0, false, NULL},
};

static void set_policy_fields(again_policy *policy, const reading *read)
{
    char why[WHY_SIZE];
    for (size_t i = 0; i < read->policy_flag_count; i++) {
        const policy_flag *one = &read->policy_flags[i];
        if (!one->name || again_policy_set(policy, one->name, one->value, why, sizeof why) == 0)
            continue;
        bool needs_hint = strcmp(one->name, "attempts") == 0 && !strstr(why, "unlimited");
        die("%s%s", why, needs_hint ? "; for no limit, use -a unlimited" : "");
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
    return policy;
}

/* The default number of attempts is for each success that is needed. */
static void choose_policy(options *chosen, again_policy given)
{
    chosen->has_attempts = given.attempts != 0;
    chosen->policy = again_policy_resolve(&given);
    if (!chosen->has_attempts)
        chosen->policy.attempts *= chosen->successes;
    if (chosen->policy.attempts < chosen->successes)
        die("--successes %" PRId64 " needs at least as many attempts; raise -a", chosen->successes);
}

static void choose_command(options *chosen, char **operands)
{
    if (chosen->shell_command[0] && operands[0])
        die("-c takes the place of a command, so put all of the text in one quoted word");
    chosen->command = chosen->shell_command[0] ? chosen->shell_command : operands;
}

static void check_together(const options *chosen)
{
    if (!chosen->command[0] && !chosen->dry_run)
        die("no command given; see again --help");
    if (chosen->budget.has_settings && !chosen->budget.off && !chosen->budget.place)
        die("--budget-policy needs --budget NAME, to say which budget it is for");
    if (chosen->rate.has_settings && !chosen->budget.place)
        die("--rate needs --budget NAME, to say which runs share it");
    if (chosen->output_path && chosen->stdout_mode == STDOUT_STREAM)
        die("--output holds stdout, so it cannot go with --stdout stream");
    if (chosen->rules.success.timeout)
        die("--success cannot list timeout: an attempt that times out has failed");
}

void options_read(options *chosen, int argc, char **argv)
{
    *chosen = (options){.successes = 1,
                        .reset_after = AGAIN_UNLIMITED,
                        .stall = AGAIN_UNLIMITED,
                        .stop = DEFAULT_STOP,
                        .max_spool = INT64_C(16) << 30};
    reading read = {chosen, allocated(calloc((size_t)argc + 1, sizeof(policy_flag))), 0};
    choose_command(chosen,
                   flags_read_with_hints(argc, argv, flags, hints, FLAGS_FIRST, help, &read));
    choose_policy(chosen, combine_policy(&read));
    free(read.policy_flags);
    check_together(chosen);
    /* A supervised program may never end, so its output cannot wait for that. */
    if (chosen->reset_after != AGAIN_UNLIMITED && chosen->stdout_mode == STDOUT_AUTO)
        chosen->stdout_mode = STDOUT_STREAM;
}
