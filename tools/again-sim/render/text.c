/* The chart and the table, for a terminal. */
#include "chart.h"
#include "formats.h"
#include "table.h"
#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { USUAL_WIDTH = 80, NARROWEST = 30, WIDEST = 400, MARGIN = 8, ROWS = 3, EIGHTHS = 8 };

typedef struct screen {
    int width;
    bool colour;
} screen;

static screen this_screen(void)
{
    const char *columns = getenv("COLUMNS"), *no_colour = getenv("NO_COLOR"),
               *term = getenv("TERM");
    long width = columns ? strtol(columns, NULL, 10) : 0;
    struct winsize window;
    if (width <= 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
        width = window.ws_col;
    return (screen){width <= 0 ? USUAL_WIDTH : (int)fmin(fmax((double)width, NARROWEST), WIDEST),
                    isatty(STDOUT_FILENO) && !(no_colour && *no_colour) &&
                        !(term && strcmp(term, "dumb") == 0)};
}

static void print_wrapped(screen out, const char *text)
{
    while (*text) {
        const char *line = text;
        printf("%.*s\n", take_line(&text, out.width), line);
    }
}

static void print_plot(screen out, const study *work, const chart *frame, const variant *row)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    size_t parts = (size_t)(out.width - MARGIN);
    print_wrapped(out, row->label);
    for (int line = ROWS - 1; line >= 0; line--) {
        if (line == ROWS - 1 || line == 0)
            printf("%*.6g┤", MARGIN - 1, line ? frame->top : 0);
        else
            printf("%*s│", MARGIN - 1, "");
        for (size_t part = 0; part < parts; part++) {
            double load = load_in_part(frame, row, part, parts);
            double capacity = capacity_at(&work->scene, time_of_part(frame, part, parts));
            double height = ceil(load / frame->top * ROWS * EIGHTHS) - line * EIGHTHS;
            if (out.colour)
                printf(capacity > 0 && load > capacity ? "\033[31m" : "\033[36m");
            printf("%s", blocks[(int)fmin(fmax(height, 0), EIGHTHS)]);
        }
        printf("%s\n", out.colour ? "\033[0m" : "");
    }
}

static void print_time_axis(screen out, const study *work, const chart *frame)
{
    size_t parts = (size_t)(out.width - MARGIN);
    printf("%*s└", MARGIN - 1, "");
    for (size_t part = 0; part < parts; part++)
        printf(is_within(fault_period(&work->scene), time_of_part(frame, part, parts)) ? "▒" : "─");
    const char *key = work->scene.fault ? "   ▒ fault" : "          ";
    printf("\n%*s0 s%s%*.0f s\n", MARGIN, "", key, (int)parts - 15, frame->seconds);
}

/* Replaces the table on a screen that is too narrow for it. */
static void print_list(screen out, const study *work)
{
    for (const variant *row = work->variants; row < work->variants + work->count; row++) {
        print_wrapped(out, row->label);
        for (const column *one = columns_for(work); one->key; one++)
            if (column_matters(one, work))
                printf("  %-14s %s\n", one->heading, cell_text(one, row).text);
    }
}

static int column_width(const column *one)
{
    return (int)fmax((double)strlen(one->heading), 7) + 2;
}

/* A NULL row is the heading. A label that is too long gets a line of its own. */
static void print_row(screen out, const study *work, const variant *row, int label_width)
{
    const char *label = row ? row->label : "policy";
    if ((int)strlen(label) > label_width) {
        print_wrapped(out, label);
        label = "";
    }
    printf("%-*s", label_width, label);
    for (const column *one = columns_for(work); one->key; one++)
        if (column_matters(one, work))
            printf("%*s", column_width(one), row ? cell_text(one, row).text : one->heading);
    printf("\n");
}

static void print_table(screen out, const study *work)
{
    int room = out.width, shortest = (int)strlen("policy"), longest = shortest;
    for (const column *one = columns_for(work); one->key; one++)
        room -= column_matters(one, work) ? column_width(one) : 0;
    if (room < shortest) {
        print_list(out, work);
        return;
    }
    for (size_t i = 0; i < work->count; i++)
        longest = (int)fmin(fmax(longest, (double)strlen(work->variants[i].label)), room);
    print_row(out, work, NULL, longest);
    for (size_t i = 0; i < work->count; i++)
        print_row(out, work, &work->variants[i], longest);
}

void print_text(const study *work)
{
    screen out = this_screen();
    chart frame = chart_of(work);
    char line[sizeof frame.sizes + 128];
    snprintf(line, sizeof line, "%s: %s", work->scene.name, work->scene.summary);
    print_wrapped(out, line);
    snprintf(line, sizeof line, "%s. The chart shows %s.", frame.sizes, frame.unit);
    print_wrapped(out, line);
    printf("\n");
    for (size_t i = 0; i < work->count; i++)
        print_plot(out, work, &frame, &work->variants[i]);
    print_time_axis(out, work, &frame);
    printf("\n");
    print_table(out, work);
    if (is_chain(&work->scene))
        print_wrapped(out, LAYERS_NOTE);
    printf("\n");
    char *verdict = verdict_text(work, '"');
    print_wrapped(out, verdict);
    free(verdict);
}
