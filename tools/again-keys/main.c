/* again-keys: look into a key store, settle keys that are in doubt, and run a command once. */
#include "commands.h"
#include "flags.h"
#include "headers.h"
#include "moment.h"
#include "run/run.h"
#include "secret_arguments.h"
#include "store.h"

#include <string.h>

const char program_name[] = "again-keys";
const int program_failure = EXIT_TROUBLE;

static const char help[] =
    "Usage: again-keys [OPTION...] COMMAND [KEY|FILE]\n"
    "       again-keys [OPTION...] run KEY -- PROGRAM [ARG...]\n"
    "Look into a store of idempotency keys, settle those that are in doubt, or run a\n"
    "program once for a key.\n"
    "\n"
    "Commands:\n"
    "  run KEY -- PROGRAM    run it once; a repeat gets its output and status\n"
    "  list                  all keys\n"
    "  show KEY              one key and its result\n"
    "  release KEY           its work did not happen: let a repeat run it\n"
    "  complete KEY          its work did happen: answer repeats without running it\n"
    "  purge                 delete the results and keys that have expired\n"
    "  stats                 count the keys in each state\n"
    "  create                make or migrate the store; print PostgreSQL's grants\n"
    "  backup FILE           copy a SQLite store, which may be in use, to a new file\n"
    "Options:\n"
    "      --store PATH|URI  a SQLite file or postgresql://...; or set AGAIN_STORE\n"
    "      --scope SCOPE     only keys in this scope; for run, the key's scope (run)\n"
    "      --release-on LIST for run, statuses that mean nothing was done, as 7,75\n"
    "      --lease TIME      for run, in doubt after this long without a sign (30s)\n"
    "      --fence N         the record with this fence, if callers share a key\n"
    "      --in-doubt        list only those\n"
    "      --cause CAUSE     list only keys in doubt for a cause like 503,timeout\n"
    "      --since TIME      list only keys claimed since 90m, or 2027-01-31 14:05Z\n"
    "      --until TIME      list only keys claimed until then\n"
    "      --stdin           release or complete the keys on standard input, one a\n"
    "                        line: a row of `list`, SCOPE<tab>KEY, or KEY\n"
    "      --reopen          release or complete a key even if it is completed\n"
    "      --code N          complete with this code (0); for the proxy, a status\n"
    "      --result TEXT     complete with this result; for the proxy, a body\n"
    "      --header 'N: V'   for the proxy, a header of the reply; may be repeated\n"
    "      --retention TIME  keep the result for this long (24h)\n"
    "      --keep-keys TIME  keep the key for this long (30d, or --retention if set)\n"
    "                        for a key of run, both are unlimited by default\n"
    "      --json            answer in JSON\n"
    "  -h, --help            show this\n"
    "  -V, --version         show the version\n"
    "\n"
    "Each key that is settled gets a line on stderr, for an audit log.\n"
    "The exit status is 1 if a key is missing or may not be changed, and 2 for\n"
    "other errors. That of run is the program's; 126 for a mismatch or a key in\n"
    "doubt; 125 if the store is down, or for other errors.\n";

enum {
    TAKES_KEY = 1 << 0,
    TAKES_FILE = 1 << 1,
    TAKES_SCOPE = 1 << 2,
    TAKES_FILTER = 1 << 3,
    TAKES_RESULT = 1 << 4,
    SETTLES = 1 << 5,
    CREATES = 1 << 6,
    TAKES_FENCE = 1 << 7,
    TAKES_LIFETIME = 1 << 8,
    RUNS = 1 << 9
};

static const struct command {
    const char *name;
    void (*run)(const invocation *given); /* on the open store; run opens its own */
    unsigned takes;
} commands[] = {
    {"run", NULL, RUNS | TAKES_SCOPE | TAKES_LIFETIME},
    {"list", command_list, TAKES_SCOPE | TAKES_FILTER},
    {"show", command_show, TAKES_KEY | TAKES_FENCE | TAKES_SCOPE},
    {"release", command_release, TAKES_KEY | TAKES_FENCE | TAKES_SCOPE | SETTLES},
    {"complete", command_complete,
     TAKES_KEY | TAKES_FENCE | TAKES_SCOPE | TAKES_RESULT | TAKES_LIFETIME | SETTLES},
    {"purge", command_purge, 0},
    {"stats", command_stats, 0},
    {"create", command_create, CREATES},
    {"backup", command_backup, TAKES_FILE},
};

typedef struct reading {
    invocation given;
    const char *store;
    const char *first_after_dashes; /* the word that follows "--", or NULL */
    headers headers;
    unsigned uses;
} reading;

static void take_option(void *into, const char *name, const char *value)
{
    reading *read = into;
    if (is_word(name, "store")) {
        read->store = value;
    } else if (is_word(name, "json")) {
        read->given.as_json = true;
    } else if (is_word(name, "scope")) {
        read->given.scope = value;
        read->uses |= TAKES_SCOPE;
    } else if (is_word(name, "stdin")) {
        read->given.reads_stdin = true;
        read->uses |= SETTLES;
    } else if (is_word(name, "reopen")) {
        read->given.reopens = true;
        read->uses |= SETTLES;
    } else {
        read->given.fence = flag_number(name, value, 1, INT64_MAX);
        read->uses |= TAKES_FENCE;
    }
}

static void take_filter(void *into, const char *name, const char *value)
{
    reading *read = into;
    filter *chosen = &read->given.filter;
    read->uses |= TAKES_FILTER;
    if (is_word(name, "cause"))
        filter_add_causes(chosen, value);
    else if (is_word(name, "since"))
        chosen->since = flag_moment(name, value, MOMENT_STARTS);
    else if (is_word(name, "until"))
        chosen->until = flag_moment(name, value, MOMENT_ENDS);
    else
        chosen->in_doubt_only = true;
}

static void take_completion(void *into, const char *name, const char *value)
{
    reading *read = into;
    read->uses |=
        is_word(name, "keep-keys") || is_word(name, "retention") ? TAKES_LIFETIME : TAKES_RESULT;
    if (is_word(name, "code"))
        read->given.code = (int32_t)flag_number(name, value, 0, INT32_MAX);
    else if (is_word(name, "result"))
        read->given.result = (again_bytes){value, strlen(value)};
    else if (is_word(name, "header"))
        headers_add(&read->headers, value);
    else if (is_word(name, "keep-keys"))
        read->given.settings.keep_keys = flag_duration(name, value, AGAIN_MS(1), AGAIN_UNLIMITED);
    else
        read->given.settings.retention = flag_duration(name, value, AGAIN_MS(1), AGAIN_UNLIMITED);
}

static void take_run_option(void *into, const char *name, const char *value)
{
    reading *read = into;
    read->uses |= RUNS;
    if (is_word(name, "lease")) {
        read->given.settings.lease =
            flag_duration(name, value, AGAIN_MS(100), AGAIN_SECONDS(86400));
        return;
    }
    ending_list *list = &read->given.release_on;
    ending_list_add(list, name, value);
    if (list->statuses[0] || list->timeout || memchr(list->signals, true, sizeof list->signals))
        die("--%s takes statuses from 1 to 255; a command that succeeded or was killed may have "
            "done its work",
            name);
}

static const flag flags[] = {
    {"store", 0, true, take_option},         {"scope", 0, true, take_option},
    {"fence", 0, true, take_option},         {"in-doubt", 0, false, take_filter},
    {"cause", 0, true, take_filter},         {"since", 0, true, take_filter},
    {"until", 0, true, take_filter},         {"json", 0, false, take_option},
    {"code", 0, true, take_completion},      {"result", 0, true, take_completion},
    {"retention", 0, true, take_completion}, {"keep-keys", 0, true, take_completion},
    {"header", 0, true, take_completion},    {"stdin", 0, false, take_option},
    {"reopen", 0, false, take_option},       {"release-on", 0, true, take_run_option},
    {"lease", 0, true, take_run_option},     {NULL, 0, false, NULL},
};

static const struct command *command_named(const char *word)
{
    for (size_t i = 0; word && i < COUNT_OF(commands); i++)
        if (is_word(word, commands[i].name))
            return &commands[i];
    return NULL;
}

/* The low statuses of run belong to its program. */
static void choose_failure_status(const struct command *one)
{
    die_set_status(one && one->takes & RUNS ? EXIT_OWN_FAILURE : EXIT_TROUBLE);
}

/* Reading the flags may end the program, and it moves the operands. */
static void look_ahead(char **words, reading *read)
{
    const struct command *likely = NULL;
    for (; *words && strcmp(*words, "--") != 0; words++)
        likely = likely ? likely : command_named(*words);
    read->first_after_dashes = *words ? words[1] : NULL;
    choose_failure_status(likely);
}

/* Without "--" we would take the program's options for ours, or its name for a key that an unset
 * variable has left out. A key that begins with a dash needs a "--" before it as well. */
static void choose_program(char **operands, reading *read)
{
    static char *volatile key; /* so that a leak checker still finds it at the exit */
    char **program = NULL;
    if (operands[0] && operands[1]) {
        bool lacks_key = operands[0] == read->first_after_dashes && *operands[0] != '-';
        if (operands[1] == read->first_after_dashes)
            program = operands + 1;
        else if (!lacks_key && strcmp(operands[1], "--") == 0)
            program = operands + 2;
    }
    if (!program || !*program)
        die("run takes one key, then --, then a command, as in: again-keys run KEY -- ./migrate");
    if (read->given.as_json)
        die("--json does not apply to run, whose output is the command's");
    read->given.operand = key = flag_key("the key", operands[0]);
    read->given.command = program;
}

static const struct command *choose_command(char **operands, reading *read)
{
    const struct command *one = command_named(operands[0]);
    choose_failure_status(one);
    if (!one)
        die("give a command: run, list, show, release, complete, purge, stats, create or backup");
    if (read->uses & ~one->takes)
        die("an option was given that does not apply to %s; see again-keys --help", one->name);
    if (read->given.filter.since > read->given.filter.until)
        die("--since is later than --until, so no key could match");
    read->given.operand = operands[1];
    if (one->takes & RUNS) {
        choose_program(operands + 1, read);
    } else if (read->given.reads_stdin) {
        if (operands[1] || read->given.fence)
            die("with --stdin, %s takes no key and no --fence", one->name);
    } else if (one->takes & (TAKES_KEY | TAKES_FILE)) {
        if (!operands[1] || operands[2])
            die("%s takes one %s", one->name, one->takes & TAKES_KEY ? "key" : "file");
    } else if (operands[1]) {
        die("%s takes no key", one->name);
    }
    return one;
}

int main(int argc, char **argv)
{
    static reading read = {.given.filter.until = AGAIN_UNLIMITED};
    argv = hide_secret_arguments(argc, argv);
    reserve_standard_descriptors();
    look_ahead(argv, &read);
    const struct command *command =
        choose_command(flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &read), &read);
    read.given.settings.flags = command->takes & (CREATES | RUNS) ? 0 : AGAIN_KEYS_NO_CREATE;
    read.given.has_headers = read.headers.stream != NULL;
    if (read.given.has_headers)
        read.given.result = headers_finish(&read.headers, read.given.result);
    const char *place = store_place(read.store);
    if (!place)
        die("which store? Give --store, or set AGAIN_STORE");
    read.given.place = place;
    if (command->takes & RUNS)
        return run_once(&read.given);
    if (store_open(place, &read.given.settings, &read.given.keys) != 0)
        die("%s", again_keys_error(NULL));
    read.given.is_postgres = store_is_postgres(place);
    store_warn(read.given.keys);
    command->run(&read.given);
    again_keys_close(read.given.keys);
    exit_after_output();
}
