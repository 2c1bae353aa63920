/* The chart as SVG: a panel for each policy, on shared scales. */
#include "chart.h"
#include "formats.h"
#include "table.h"
#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 860, LEFT = 84, PLOT_WIDTH = 750, TOP = 92, PLOT_HEIGHT = 64, PANEL_HEIGHT = 98 };
enum { BOTTOM = 36, LONGEST_LABEL = 46, MOST_PARTS = 375, LONGEST_LINE = 120, LINE_HEIGHT = 17 };

static const char style[] =
    "text{font:12px sans-serif;fill:#444}.title{font-size:17px}.title,.name{font-weight:bold;"
    "fill:#111}.end{text-anchor:end}.middle{text-anchor:middle}.load{fill:#2f6fb7}"
    ".fault{fill:#fbe0b8}.axis{stroke:#999;fill:none}.grid{stroke:#e4e4e4}"
    ".capacity{stroke:#d42a2a;stroke-width:1.5;stroke-dasharray:5 3;fill:none}";

static void print_escaped(const char *text, size_t longest)
{
    for (size_t i = 0; text[i] && i < longest; i++)
        printf(strchr("<>&\"'", text[i]) ? "&#%d;" : "%c", text[i]);
}

static double x_at(const chart *frame, double seconds)
{
    return LEFT + fmin(seconds / frame->seconds, 1) * PLOT_WIDTH;
}

static double y_at(const chart *frame, double load)
{
    return PLOT_HEIGHT * (1 - load / frame->top);
}

static void print_header(const study *work, const chart *frame)
{
    printf("<text class='title' x='%d' y='26'>%s: %s</text>\n<text x='%d' y='45'>%s</text>\n", LEFT,
           work->scene.name, work->scene.summary, LEFT, frame->sizes);
    static const char swatch[] = "<rect class='%s' x='%d' y='55' width='18' height='11'/>"
                                 "<text x='%d' y='65'>%s</text>\n";
    int x = LEFT;
    printf(swatch, "load", x, x + 24, frame->unit);
    x += 170;
    if (work->scene.fault) {
        printf(swatch, "fault", x, x + 24, "fault");
        x += 80;
    }
    if (work->scene.capacity)
        printf("<path class='capacity' d='M%d 61h21'/><text x='%d' y='65'>capacity</text>\n", x,
               x + 27);
}

static void print_load(const chart *frame, const variant *row)
{
    size_t parts = frame->slots < MOST_PARTS ? frame->slots : MOST_PARTS;
    printf("<path class='load' d='M%d %d", LEFT, PLOT_HEIGHT);
    for (size_t part = 0; part < parts; part++)
        printf("V%.1fH%.1f", y_at(frame, load_in_part(frame, row, part, parts)),
               x_at(frame, frame->seconds * (double)(part + 1) / (double)parts));
    printf("V%dZ'/>\n", PLOT_HEIGHT);
}

/* Capacity changes only at the edges of the fault, or when a rate limit changes. */
static void print_capacity(const scenario *scene, const chart *frame)
{
    again_ns edges[] = {0, FAULT_BEGINS, scene->change > 0 ? LIMIT_CHANGES : fault_period(scene).to,
                        AGAIN_UNLIMITED};
    for (size_t i = 0; i + 1 < COUNT_OF(edges); i++)
        if (capacity_at(scene, edges[i]) > 0)
            printf("<path class='capacity' d='M%.1f %.1fH%.1f'/>\n",
                   x_at(frame, in_seconds(edges[i])), y_at(frame, capacity_at(scene, edges[i])),
                   x_at(frame, in_seconds(edges[i + 1])));
}

static void print_caption(const study *work, const variant *row)
{
    printf("<text class='name' x='%d' y='-6'>", LEFT);
    print_escaped(row->label, LONGEST_LABEL);
    printf("%s</text><text class='end' x='%d' y='-6'>",
           strlen(row->label) > LONGEST_LABEL ? "…" : "", LEFT + PLOT_WIDTH);
    const char *gap = "";
    for (const column *one = columns_for(work); one->key; one++) {
        if (column_matters(one, work) && one->figure != p99_seconds &&
            one->figure != refusals_per_run &&
            (one->figure || one->layer == last_layer(&work->scene))) {
            printf("%s%s: %s", gap, one->heading, cell_text(one, row).text);
            gap = " · ";
        }
    }
    printf("</text>\n");
}

static void print_panel(const study *work, const chart *frame, const variant *row, int y)
{
    const scenario *scene = &work->scene;
    printf("<g transform='translate(0 %d)'><title>", y);
    print_escaped(row->label, SIZE_MAX);
    printf("</title>\n");
    print_caption(work, row);
    double fault_left = x_at(frame, in_seconds(FAULT_BEGINS));
    if (scene->fault)
        printf("<rect class='fault' x='%.1f' width='%.1f' height='%d'/>\n", fault_left,
               x_at(frame, in_seconds(fault_period(scene).to)) - fault_left, PLOT_HEIGHT);
    for (int half = 0; half <= 2; half++) {
        double load = frame->top * half / 2;
        printf(
            "<path class='grid' d='M%d %.0fh%d'/><text class='end' x='%d' y='%.0f'>%.7g</text>\n",
            LEFT, y_at(frame, load), PLOT_WIDTH, LEFT - 6, y_at(frame, load) + 4, load);
    }
    print_load(frame, row);
    print_capacity(scene, frame);
    printf("<path class='axis' d='M%d 0v%dh%d'/></g>\n", LEFT, PLOT_HEIGHT, PLOT_WIDTH);
}

static void print_axis_labels(const chart *frame, int bottom)
{
    double step = round_up_nicely(frame->seconds / 10);
    for (int tick = 0; tick * step <= frame->seconds; tick++)
        printf(
            "<path class='axis' d='M%.1f %dv4'/><text class='middle' x='%.1f' y='%d'>%g</text>\n",
            x_at(frame, tick * step), bottom, x_at(frame, tick * step), bottom + 18, tick * step);
    printf("<text class='middle' x='%d' y='%d'>time (seconds)</text>\n", LEFT + PLOT_WIDTH / 2,
           bottom + BOTTOM);
    printf("<text class='middle' transform='translate(22 %d) rotate(-90)'>%s</text>\n",
           (TOP + bottom) / 2, frame->unit);
}

static int count_lines(const char *text)
{
    int lines = 0;
    for (; *text; lines++)
        take_line(&text, LONGEST_LINE);
    return lines;
}

static void print_lines(const char *text, int y)
{
    while (*text) {
        const char *line = text;
        y += LINE_HEIGHT;
        printf("<text x='%d' y='%d'>", LEFT, y);
        print_escaped(line, (size_t)take_line(&text, LONGEST_LINE));
        printf("</text>\n");
    }
}

void print_svg(const study *work)
{
    chart frame = chart_of(work);
    int bottom = TOP + ((int)work->count - 1) * PANEL_HEIGHT + PLOT_HEIGHT;
    char *verdict = verdict_text(work, '"');
    int chart_end = bottom + BOTTOM + 12;
    int height = chart_end + (count_lines(verdict) + 1) * LINE_HEIGHT;
    printf("<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
           "role='img'>\n<title>%s: %s over time</title>\n<style>%s</style>\n"
           "<rect width='100%%' height='100%%' fill='white'/>\n",
           WIDTH, height, WIDTH, height, work->scene.name, frame.unit, style);
    print_header(work, &frame);
    for (size_t i = 0; i < work->count; i++)
        print_panel(work, &frame, &work->variants[i], TOP + (int)i * PANEL_HEIGHT);
    print_axis_labels(&frame, bottom);
    print_lines(verdict, chart_end);
    free(verdict);
    printf("</svg>\n");
}
