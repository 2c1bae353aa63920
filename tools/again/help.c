#include "help.h"

const char help[] =
    "Usage: again [OPTION...] [--] COMMAND [ARG...]\n"
    "       again [OPTION...] -c TEXT\n"
    "Run COMMAND until it succeeds: by default 5 times at most, with random waits of\n"
    "up to 1, 2, 4 and 8 seconds between. COMMAND must be safe to repeat.\n"
    "\n"
    "Every attempt gets the same input. Unless stdout is a terminal or the same file\n"
    "as stderr, it is held until the attempt ends, and only the last attempt's is\n"
    "written. CI logs and endless producers want --stdout stream.\n"
    "\n"
    "What to run:\n"
    "  -c, --command TEXT       shell text, in place of COMMAND\n"
    "      --between TEXT       shell text that cleans up before each retry\n"
    "      --key KEY            the attempts' AGAIN_KEY (a new UUID for each run)\n"
    "How often:\n"
    "  -a, --attempts N         the first included, or unlimited (5)\n"
    "  -d, --delay TIME         longest wait before the first retry (1s)\n"
    "      --max-delay TIME     longest wait before any retry (30s)\n"
    "  -b, --backoff KIND       exponential, fixed or linear (exponential)\n"
    "      --factor X           growth of exponential waits (2)\n"
    "  -j, --jitter KIND        full, equal, decorrelated, none (full; none if fixed)\n"
    "  -p, --policy TEXT        as text: attempts=3,delay=200ms; flags override it\n"
    "      --budget NAME|PATH   share a retry budget with other runs\n"
    "      --budget-policy TEXT its settings: percent=10,reserve=50,hold=off\n"
    "      --rate N/s|auto      all runs on that budget keep to this rate, as 600/m\n"
    "      --successes N        stop only after N successes in a row\n"
    "      --reset-after TIME   an attempt this long counts as the first again\n"
    "      --stagger TIME       first wait a random time up to this\n"
    "      --seed N             make the random waits repeatable\n"
    "How long:\n"
    "  -T, --timeout TIME       for one attempt\n"
    "      --deadline TIME      for all attempts and waits\n"
    "      --stall TIME         end an attempt that writes nothing for this long\n"
    "  -s, --signal NAME        ends an attempt, and what a failed one leaves (TERM)\n"
    "  -k, --kill-after TIME    KILL follows after this (5s)\n"
    "What to retry (any failure but 126, 127, or death by INT or PIPE):\n"
    "      --retry-on LIST      only these, as in 1,5-9,KILL,timeout\n"
    "      --retry-if RE        only if a line of stdout or stderr matches\n"
    "      --stop-on LIST       never these\n"
    "      --stop-if RE         never if a line matches\n"
    "      --success LIST       the statuses that are the goal (0)\n"
    "      --fail-if RE         an attempt has failed if a line matches\n"
    "      --until RE           an attempt has failed unless a line matches\n"
    "      --retry-after RE     wait at least what the first group says\n"
    "      --max-retry-after TIME  give up if that is longer (1m)\n"
    "Input and output:\n"
    "      --stdin MODE         auto, inherit or null (auto)\n"
    "  -n, --no-stdin           the same as --stdin null\n"
    "      --stdout MODE        auto, hold or stream (auto)\n"
    "  -o, --output FILE        replace FILE with stdout, only on success\n"
    "      --max-spool SIZE     most input and output to keep on disk (16G)\n"
    "      --report FILE        a JSON line per attempt, and a last one; - is stdout\n"
    "      --label TEXT         name this run in its messages and its report\n"
    "  -q, --quiet              no line for each retry\n"
    "      --dry-run            show the waits and run nothing\n"
    "  -h, --help               show this\n"
    "  -V, --version            show the version\n"
    "\n"
    "TIME is like 250ms, 1.5s, 2m, 1h30m, or a number of seconds.\n"
    "RE is a POSIX extended regular expression; \\d, \\s, \\w and a leading (?i) work.\n"
    "COMMAND gets AGAIN_ATTEMPT, AGAIN_ATTEMPTS, AGAIN_LAST_STATUS, and AGAIN_KEY,\n"
    "an idempotency key.\n"
    "The exit status is the last attempt's; 124 if that timed out; 125 if again\n"
    "itself failed; 126 or 127 if COMMAND could not be run or found.\n";

#define FOR_ATTEMPTS "use -a N for N attempts, the first included"
#define FOR_WAITS "use -d TIME for the wait, with -b fixed to keep it the same"

const flag_hint hints[] = {
    {"-t",
     "it means different things in other retry tools; use -a for attempts, or -T for a timeout"},
    {"-m", "it means different things in other retry tools; use --max-delay for the longest wait, "
           "or -a for attempts"},
    {"--retries", FOR_ATTEMPTS},
    {"--retry", FOR_ATTEMPTS},
    {"--tries", FOR_ATTEMPTS},
    {"--times", FOR_ATTEMPTS},
    {"--max-attempts", FOR_ATTEMPTS},
    {"--max-retries", FOR_ATTEMPTS},
    {"--forever", "use -a unlimited"},
    {"--sleep", FOR_WAITS},
    {"--interval", FOR_WAITS},
    {"--wait", FOR_WAITS},
    {"--retry-delay", FOR_WAITS},
    {"--max-time", "use --timeout TIME for one attempt, or --deadline TIME for them all"},
    {NULL, NULL},
};
