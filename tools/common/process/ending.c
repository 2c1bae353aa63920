#include "ending.h"

#include "flags.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n"

static const struct {
    const char *name;
    int number;
} signal_names[] = {
    {"HUP", SIGHUP},       {"INT", SIGINT},   {"QUIT", SIGQUIT},   {"ILL", SIGILL},
    {"TRAP", SIGTRAP},     {"ABRT", SIGABRT}, {"BUS", SIGBUS},     {"FPE", SIGFPE},
    {"KILL", SIGKILL},     {"USR1", SIGUSR1}, {"SEGV", SIGSEGV},   {"USR2", SIGUSR2},
    {"PIPE", SIGPIPE},     {"ALRM", SIGALRM}, {"TERM", SIGTERM},   {"CHLD", SIGCHLD},
    {"CONT", SIGCONT},     {"STOP", SIGSTOP}, {"TSTP", SIGTSTP},   {"TTIN", SIGTTIN},
    {"TTOU", SIGTTOU},     {"URG", SIGURG},   {"XCPU", SIGXCPU},   {"XFSZ", SIGXFSZ},
    {"VTALRM", SIGVTALRM}, {"PROF", SIGPROF}, {"WINCH", SIGWINCH}, {"SYS", SIGSYS},
};

static int signal_named(const char *name)
{
    name += strspn(name, SPACE);
    if (strncasecmp(name, "SIG", strlen("SIG")) == 0)
        name += strlen("SIG");
    for (size_t i = 0; i < COUNT_OF(signal_names); i++)
        if (is_word(name, signal_names[i].name))
            return signal_names[i].number;
    return 0;
}

int signal_from_flag(const char *flag_name, const char *text)
{
    if (isdigit((unsigned char)text[strspn(text, SPACE)]))
        return (int)flag_number(flag_name, text, 1, NSIG - 1);
    int number = signal_named(text);
    if (!number)
        die("--%s needs a signal such as TERM, INT or 15, not \"%s\"", flag_name, text);
    return number;
}

short_text ending_text(ending end)
{
    short_text result = {"timed out"};
    if (!end.timed_out)
        snprintf(result.text, sizeof result.text, end.signal ? "killed by signal %d" : "exit %d",
                 end.signal ? end.signal : end.status);
    for (size_t i = 0; i < COUNT_OF(signal_names); i++)
        if (signal_names[i].number == end.signal)
            snprintf(result.text, sizeof result.text, "killed by SIG%s", signal_names[i].name);
    return result;
}

/* Each of these takes one item from the front of `text`, and returns the rest or NULL. */

static const char *add_range(ending_list *list, const char *text)
{
    char *rest;
    long first = strtol(text, &rest, 10), last = first;
    const char *dash = rest + strspn(rest, SPACE);
    if (*dash == '-') {
        last = strtol(dash + 1, &rest, 10);
        if (rest == dash + 1)
            return NULL;
    }
    if (first > last || last >= EXIT_STATUSES)
        return NULL;
    for (long status = first; status <= last; status++)
        list->statuses[status] = true;
    return rest;
}

static const char *add_name(ending_list *list, const char *text)
{
    char name[16];
    size_t length = strcspn(text, "," SPACE);
    snprintf(name, sizeof name, "%.*s", (int)length, text);
    if (is_word(name, "timeout"))
        list->timeout = true;
    else if (signal_named(name))
        list->signals[signal_named(name)] = true;
    else
        return NULL;
    return text + length;
}

void ending_list_add(ending_list *list, const char *flag_name, const char *text)
{
    const char *item = text + strspn(text, "," SPACE);
    do {
        const char *rest =
            isdigit((unsigned char)*item) ? add_range(list, item) : add_name(list, item);
        if (!rest || !strchr("," SPACE, *rest))
            die("--%s: \"%.*s\" is not a status from 0 to 255, a range like 5-9, a signal name or "
                "timeout",
                flag_name, (int)strcspn(item, ","), item);
        item = rest + strspn(rest, "," SPACE);
    } while (*item);
    list->is_given = true;
}

bool ending_list_has(const ending_list *list, ending end)
{
    return list->statuses[end.status] || list->signals[end.signal] ||
           (end.timed_out && list->timeout);
}
