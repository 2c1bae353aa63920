#include "config/command_line.h"

#include "config/table.h"
#include "flags.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct reading {
    settings *owner;
    entry_list flags;
} reading;

static void print_option(FILE *out, const setting *row)
{
    enum { HELP_COLUMN = 30 };
    if (row->heading)
        (void)fprintf(out, "%s:\n", row->heading);
    int column = row->letter ? fprintf(out, "  -%c, ", row->letter) : fprintf(out, "      ");
    column += fprintf(out, "--%s %s ", row->name, row->argument ? row->argument : "");
    for (const char *line = row->help; *line; column = 0) {
        int size = (int)strcspn(line, "\n");
        (void)fprintf(out, "%*s%.*s\n", column < HELP_COLUMN ? HELP_COLUMN - column : 0, "", size,
                      line);
        line += size + (line[size] == '\n');
    }
}

/* The caller frees it. */
static char *make_help(void)
{
    char *text = NULL;
    size_t size;
    FILE *out = allocated(open_memstream(&text, &size));
    (void)fputs("Usage: again-proxy --upstream URL [OPTION...]\n"
                "       again-proxy --config FILE [OPTION...]\n"
                "Give one HTTP service safe retries, and run each keyed write only once.\n\n",
                out);
    for (const setting *row = setting_table; row->name; row++)
        print_option(out, row);
    print_option(out, &(setting){.name = "help", .letter = 'h', .help = "show this"});
    print_option(out, &(setting){.name = "version", .letter = 'V', .help = "show the version"});
    (void)fclose(out);
    return allocated(text);
}

static void take_flag(void *into, const char *name, const char *value)
{
    reading *self = into;
    const setting *row = setting_find(name);
    if (is_word(name, "config") && entry_find(self->flags.first, name))
        die("there can be only one --%s", name);
    if (!entry_add(&self->flags, self->owner, (entry){.row = row, .value = value}))
        die("out of memory");
}

static void make_flags(flag flags[MOST_FLAGS + 1])
{
    size_t count = 0;
    for (const setting *row = setting_table; row->name; row++) {
        assert(count < MOST_FLAGS);
        flags[count++] = (flag){row->name, row->letter, row->argument != NULL, take_flag};
    }
    flags[count] = (flag){0};
}

const entry *command_line_read(int argc, char **argv, settings *owner)
{
    reading self = {.owner = owner};
    flag flags[MOST_FLAGS + 1];
    make_flags(flags);
    char *help = make_help();
    char **operands = flags_read(argc, argv, flags, FLAGS_ANYWHERE, help, &self);
    free(help);
    if (*operands)
        die("give options only, such as --upstream URL or --config FILE; see again-proxy --help");
    return self.flags.first;
}
