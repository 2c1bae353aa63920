#include "table.h"

#include "formats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const column usual_columns[] = {
    {"success_percent", "success %", 1, success_percent},
    {"attempts_per_call", "attempts/call", 2, attempts_per_call},
    {"peak_load", "peak/s", 0, peak_load},
    {"recovery_s", "recovery s", 1, recovery_seconds},
    {"p99_s", "p99 s", 2, p99_seconds},
    {NULL, NULL, 0, NULL},
};

static const column contention_columns[] = {
    {"clients", "clients", 0, client_count},
    {"calls", "calls", 1, attempts_per_run},
    {"time_ms", "time ms", 0, finish_milliseconds},
    {NULL, NULL, 0, NULL},
};

static const column batch_columns[] = {
    {"success_percent", "success %", 1, success_percent},
    {"attempts_per_success", "attempts/success", 3, attempts_per_success},
    {"time_s", "time s", 1, finish_seconds},
    {"time_over_least", "time/least", 3, time_over_least},
    {"p99_s", "p99 s", 2, p99_seconds},
    {NULL, NULL, 0, NULL},
};

static const column rate_columns[] = {
    {"success_percent", "success %", 1, success_percent},
    {"attempts_per_success", "attempts/success", 3, attempts_per_success},
    {"peak_load", "peak/s", 0, peak_load},
    {"p99_s", "p99 s", 2, p99_seconds},
    {NULL, NULL, 0, NULL},
};

static const column hedge_columns[] = {
    {"success_percent", "success %", 1, success_percent},
    {"attempts_per_call", "attempts/call", 3, attempts_per_call},
    {"p50_s", "p50 s", 3, p50_seconds},
    {"p99_s", "p99 s", 3, p99_seconds},
    {NULL, NULL, 0, NULL},
};

/* Without workers there is no capacity, and the first column is left out. */
static const column service_columns[] = {
    {"goodput_percent", "goodput %", 1, goodput_percent},
    {"success_percent", "success %", 1, success_percent},
    {"attempts_per_call", "attempts/call", 2, attempts_per_call},
    {"refused", "refused", 0, refusals_per_run},
    {"recovery_s", "recovery s", 1, recovery_seconds},
    {"p99_s", "p99 s", 2, p99_seconds},
    {NULL, NULL, 0, NULL},
};

static const column neighbour_columns[] = {
    {"success_percent", "success %", 1, success_percent},
    {"neighbour_percent", "neighbour %", 1, neighbour_percent},
    {"refused", "refused", 0, refusals_per_run},
    {"p99_s", "p99 s", 2, p99_seconds},
    {NULL, NULL, 0, NULL},
};

const column *columns_for(const study *work)
{
    const scenario *scene = &work->scene;
    if (work->compares_rates)
        return is_batch(scene) ? batch_columns : rate_columns;
    if (work->compares_hedges)
        return hedge_columns;
    if (has_neighbour(scene))
        return neighbour_columns;
    if (is_service(scene))
        return has_workers(scene) ? service_columns : service_columns + 1;
    return scene->server == SERVER_VERSIONED ? contention_columns : usual_columns;
}

bool column_matters(const column *one, const scenario *scene)
{
    return one->figure != recovery_seconds || scene->server == SERVER_QUEUE || is_service(scene);
}

short_text cell_text(const column *one, const variant *row)
{
    short_text cell = {"never"};
    double figure = one->figure(row->sums);
    if (!isinf(figure))
        snprintf(cell.text, sizeof cell.text, "%.*f", one->decimals, figure);
    return cell;
}

void print_csv(const study *work)
{
    printf("policy");
    for (const column *one = columns_for(work); one->key; one++)
        printf(",%s", one->key);
    printf("\n");
    for (const variant *row = work->variants; row < work->variants + work->count; row++) {
        printf(strchr(row->label, ',') ? "\"%s\"" : "%s", row->label);
        for (const column *one = columns_for(work); one->key; one++)
            printf(",%s", cell_text(one, row).text);
        printf("\n");
    }
}
