#include "flags.h"

#include <again/guards.h>
#include <again/keys.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CODE_HELP = 'h', CODE_VERSION = 'V', FIRST_LONG_CODE = 256 };

typedef struct getopt_tables {
    char letters[2 * MOST_FLAGS + 8];
    struct option names[MOST_FLAGS + 3];
} getopt_tables;

static int code_of(const flag *flags, const flag *one)
{
    return one->letter ? one->letter : FIRST_LONG_CODE + (int)(one - flags);
}

static void fill_tables(getopt_tables *tables, const flag *flags, flag_order order)
{
    char *letter = stpcpy(tables->letters, order == FLAGS_FIRST ? "+:hV" : ":hV");
    struct option *name = tables->names;
    *name++ = (struct option){"help", no_argument, NULL, CODE_HELP};
    *name++ = (struct option){"version", no_argument, NULL, CODE_VERSION};
    for (const flag *one = flags; one->name; one++) {
        if (one - flags == MOST_FLAGS)
            die("the table of flags has more than %d rows", MOST_FLAGS);
        *name++ = (struct option){one->name, one->has_value ? required_argument : no_argument, NULL,
                                  code_of(flags, one)};
        if (one->letter) {
            *letter++ = one->letter;
            letter = stpcpy(letter, one->has_value ? ":" : "");
        }
    }
    *name = (struct option){0};
}

static const flag *find_flag(const flag *flags, int code)
{
    for (const flag *one = flags; one->name; one++)
        if (code_of(flags, one) == code)
            return one;
    return NULL;
}

/* Returns unless `word` is the beginning of several options. */
static void refuse_ambiguous(const getopt_tables *tables, const char *word, size_t length)
{
    size_t dashes = strlen("--"), used = 0, count = 0;
    char meanings[WHY_SIZE];
    if (length <= dashes)
        return;
    for (const struct option *one = tables->names; one->name && used < sizeof meanings; one++)
        if (strncmp(one->name, word + dashes, length - dashes) == 0)
            used += (size_t)snprintf(meanings + used, sizeof meanings - used, "%s--%s",
                                     count++ ? ", " : "", one->name);
    if (count > 1)
        die("option %.*s is ambiguous; it could be %s", (int)length, word, meanings);
}

static _Noreturn void refuse_unknown(const getopt_tables *tables, const flag_hint *hints,
                                     const char *name, size_t length)
{
    for (const flag_hint *hint = hints; hint && hint->option; hint++)
        if (strlen(hint->option) == length && strncmp(hint->option, name, length) == 0)
            die("unknown option %s; %s", hint->option, hint->advice);
    refuse_ambiguous(tables, name, length);
    die("unknown option %.*s; see %s --help", (int)length, name, program_name);
}

/* Shows the name only: what follows '=' may be a secret. */
static _Noreturn void refuse(const getopt_tables *tables, const flag_hint *hints, int code,
                             const char *word)
{
    for (const struct option *known = tables->names; known->name; known++)
        if (known->val == optopt)
            die("--%s %s", known->name, code == ':' ? "needs a value" : "takes no value");
    /* In the middle of a word of letters, `word` is still the one before. */
    if (optopt < 0 || optopt > SCHAR_MAX)
        die("unknown option, with a letter or dash that is not ASCII; see %s --help", program_name);
    if (optopt > 0)
        refuse_unknown(tables, hints, (char[]){'-', (char)optopt}, 2);
    refuse_unknown(tables, hints, word, strcspn(word, "="));
}

char **flags_read(int argc, char **argv, const flag *flags, flag_order order, const char *help,
                  void *options)
{
    return flags_read_with_hints(argc, argv, flags, NULL, order, help, options);
}

char **flags_read_with_hints(int argc, char **argv, const flag *flags, const flag_hint *hints,
                             flag_order order, const char *help, void *options)
{
    getopt_tables tables;
    fill_tables(&tables, flags, order);
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
        if (code == CODE_HELP)
            (void)fputs(help, stdout);
        if (code == CODE_VERSION)
            printf("%s %s\n", program_name, again_version());
        if (code == CODE_HELP || code == CODE_VERSION)
            exit_after_output();
        const flag *one = find_flag(flags, code);
        if (!one)
            refuse(&tables, hints, code, argv[optind - 1]);
        one->take(options, one->name, optarg);
    }
    return argv + optind;
}

static const char *skip_space(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

size_t trim_space(const char **value)
{
    *value = skip_space(*value);
    size_t size = strlen(*value);
    while (size > 0 && isspace((unsigned char)(*value)[size - 1]))
        size--;
    return size;
}

bool refuse_value(char *why, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(why, WHY_SIZE, format, arguments);
    va_end(arguments);
    return false;
}

bool read_number(const char *name, const char *value, uint64_t least, uint64_t most, uint64_t *out,
                 char *why)
{
    char *end;
    errno = 0;
    uintmax_t number = strtoumax(value, &end, 10);
    if (errno || end == value || *skip_space(end) || strchr(value, '-') || number < least ||
        number > most)
        return refuse_value(why,
                            "%s needs a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"",
                            name, least, most, value);
    *out = number;
    return true;
}

bool read_duration(const char *name, const char *value, again_ns least, again_ns most,
                   again_ns *out, char *why)
{
    again_ns duration;
    if (again_duration_parse(value, &duration) != 0)
        return refuse_value(why, "%s needs a duration like 250ms, 1.5s, 2m or 1h30m, not \"%s\"",
                            name, value);
    if (duration < least || duration > most)
        return refuse_value(why, "%s must be at %s %s", name, duration < least ? "least" : "most",
                            duration_text(duration < least ? least : most).text);
    *out = duration;
    return true;
}

/* Makes the text of one of a guard's settings. False if the value would bring others along. */
static bool write_pair(const char *field, const char *value, char text[WHY_SIZE])
{
    return !strchr(value, '=') && snprintf(text, WHY_SIZE, "%s=%s", field, value) < WHY_SIZE;
}

bool read_concurrency(const char *name, const char *value, int64_t most, int64_t *out, char *why)
{
    char text[WHY_SIZE];
    again_concurrency_settings read = {.limit = AGAIN_UNLIMITED};
    if (!is_word(value, "off") &&
        (!write_pair("limit", value, text) || again_concurrency_parse(&read, text, NULL, 0) != 0 ||
         read.limit > most))
        return refuse_value(why, "%s needs auto, off or a number from 1 to %" PRId64 ", not \"%s\"",
                            name, most, value);
    *out = read.limit;
    return true;
}

/* Elsewhere a bare number is seconds. Here it is likely meant as milliseconds, so it is refused. */
bool read_hedge_delay(const char *name, const char *value, again_ns least, again_ns most,
                      again_ns *out, char *why)
{
    char text[WHY_SIZE];
    again_hedge_settings read = {.delay = AGAIN_UNLIMITED};
    bool is_bare = !value[strspn(value, "+0123456789. \t\r\n")];
    if (!is_word(value, "off") && (is_bare || !write_pair("delay", value, text) ||
                                   again_hedge_parse(&read, text, NULL, 0) != 0 ||
                                   (read.delay != 0 && (read.delay < least || read.delay > most))))
        return refuse_value(why,
                            "%s needs a time with its unit, of at least %s and at most %s, or else "
                            "auto or off; not \"%s\"",
                            name, duration_text(least).text, duration_text(most).text, value);
    *out = read.delay;
    return true;
}

static bool is_word_of_length(const char *value, const char *word, size_t length)
{
    value = skip_space(value);
    return strncasecmp(value, word, length) == 0 && !*skip_space(value + length);
}

bool is_word(const char *value, const char *word)
{
    return is_word_of_length(value, word, strlen(word));
}

bool read_choice(const char *name, const char *value, const char *choices, int *out, char *why)
{
    const char *choice = choices;
    for (int place = 0; *choice; place++) {
        size_t length = strcspn(choice, "|");
        if (is_word_of_length(value, choice, length)) {
            *out = place;
            return true;
        }
        choice += length + (choice[length] == '|');
    }
    return refuse_value(why, "%s needs one of %s, not \"%s\"", name, choices, value);
}

bool read_size(const char *name, const char *value, int64_t *out, char *why)
{
    static const char units[] = "KMGT";
    if (is_word(value, "unlimited")) {
        *out = INT64_MAX;
        return true;
    }
    const char *digits = skip_space(value);
    char *end;
    double size = strtod(digits, &end);
    bool is_decimal = end > digits && strspn(digits, "0123456789.") == (size_t)(end - digits);
    const char *rest = skip_space(end);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        size *= (double)(INT64_C(1) << 10 * (unit - units + 1));
        rest++;
    }
    if (!is_decimal || size >= (double)INT64_MAX ||
        !(is_word(rest, "") || is_word(rest, "B") || (unit && is_word(rest, "iB"))))
        return refuse_value(why, "%s needs a size like 4096, 512K, 64M or 16G, not \"%s\"", name,
                            value);
    *out = (int64_t)size;
    return true;
}

uint64_t flag_number(const char *name, const char *value, uint64_t least, uint64_t most)
{
    char why[WHY_SIZE];
    uint64_t number = 0;
    if (!read_number(name, value, least, most, &number, why))
        die("--%s", why);
    return number;
}

again_ns flag_duration(const char *name, const char *value, again_ns least, again_ns most)
{
    char why[WHY_SIZE];
    again_ns duration = 0;
    if (!read_duration(name, value, least, most, &duration, why))
        die("--%s", why);
    return duration;
}

int64_t flag_size(const char *name, const char *value)
{
    char why[WHY_SIZE];
    int64_t size = 0;
    if (!read_size(name, value, &size, why))
        die("--%s", why);
    return size;
}

char *flag_key(const char *what, const char *value)
{
    size_t size = trim_space(&value);
    if (size == 0)
        die("%s is empty; is a variable unset?", what);
    if (size > AGAIN_KEY_MAX)
        die("%s has %zu bytes, and the most is %d", what, size, AGAIN_KEY_MAX);
    for (size_t i = 0; i < size; i++)
        if (iscntrl((unsigned char)value[i]))
            die("%s has a control character, such as a line break, at byte %zu", what, i + 1);
    return allocated(strndup(value, size));
}

int flag_choice(const char *name, const char *value, const char *choices)
{
    char why[WHY_SIZE];
    int place = 0;
    if (!read_choice(name, value, choices, &place, why))
        die("--%s", why);
    return place;
}
