/* The chart as Markdown: a Mermaid diagram, and a table that is also its legend.
 * Labels are valid settings, which has no quote, backtick or bar to escape. */
#include "chart.h"
#include "formats.h"
#include "table.h"
#include "verdict.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_POINTS = 160 };

static const struct {
    const char *colour, *square;
} palette[] = {{"#31373d", "⬛"},    {"#dd2e44", "🟥"}, {"#f4900c", "🟧"}, {"#fdcb58", "🟨"},
               {"#aa8ed6", "🟪"}, {"#55acee", "🟦"}, {"#78b159", "🟩"}, {"#c1694f", "🟫"}};

static void print_diagram(const study *work, const chart *frame)
{
    printf("```mermaid\n%%%%{init: {\"themeVariables\": {\"xyChart\": {\"plotColorPalette\": \"");
    for (size_t i = 0; i < work->count; i++)
        printf("%s, ", palette[i % COUNT_OF(palette)].colour);
    printf("#bbbbbb\"}}}}%%%%\nxychart-beta\n    title \"%s: %s\"\n", work->scene.name,
           frame->sizes);
    printf("    x-axis \"time (seconds)\" 0 --> %.0f\n    y-axis \"%s\" 0 --> %.0f\n",
           frame->seconds, frame->unit, frame->top);

    size_t points = frame->slots < MOST_POINTS ? frame->slots : MOST_POINTS;
    for (const variant *row = work->variants; row < work->variants + work->count; row++) {
        printf("    line \"%s\" [", row->label);
        for (size_t point = 0; point < points; point++)
            printf("%s%.0f", point ? ", " : "", load_in_part(frame, row, point, points));
        printf("]\n");
    }
    if (work->scene.capacity) {
        printf("    line \"capacity\" [");
        for (size_t point = 0; point < points; point++) {
            double capacity = capacity_at(&work->scene, time_of_part(frame, point, points));
            printf("%s%.0f", point ? ", " : "", capacity > 0 ? capacity : frame->top);
        }
        printf("]\n");
    }
    printf("```\n");
}

/* A NULL row is the heading. */
static void print_cells(const study *work, const variant *row)
{
    for (const column *one = columns_for(work); one->key; one++)
        if (column_matters(one, work))
            printf(" %s |", row ? cell_text(one, row).text : one->heading);
    printf("\n");
}

void print_mermaid(const study *work)
{
    chart frame = chart_of(work);
    print_diagram(work, &frame);
    printf("\n%s| policy |", work->scene.capacity ? "The grey line is the capacity.\n\n" : "");
    print_cells(work, NULL);
    printf("|---|");
    for (const column *one = columns_for(work); one->key; one++)
        printf("%s", column_matters(one, work) ? "--:|" : "");
    printf("\n");
    for (size_t i = 0; i < work->count; i++) {
        printf("| %s `%s` |", palette[i % COUNT_OF(palette)].square, work->variants[i].label);
        print_cells(work, &work->variants[i]);
    }
    printf("\n%s", is_chain(&work->scene) ? LAYERS_NOTE "\n\n" : "");
    char *verdict = verdict_text(work, '`');
    for (const char *rest = verdict; *rest;) {
        const char *line = rest;
        printf("- %.*s\n", take_line(&rest, INT_MAX), line);
    }
    free(verdict);
}
