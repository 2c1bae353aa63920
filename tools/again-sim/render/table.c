#include "table.h"

#include "formats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const column usual_columns[] = {
    {"success_percent", "success %", 1, success_percent, 0},
    {"attempts_per_call", "attempts/call", 2, attempts_per_call, 0},
    {"peak_load", "peak/s", 0, peak_load, 0},
    {"recovery_s", "recovery s", 1, recovery_seconds, 0},
    {"p99_s", "p99 s", 2, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

static const column contention_columns[] = {
    {"clients", "clients", 0, client_count, 0},
    {"calls", "calls", 1, attempts_per_run, 0},
    {"time_ms", "time ms", 0, finish_milliseconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

static const column batch_columns[] = {
    {"success_percent", "success %", 1, success_percent, 0},
    {"attempts_per_success", "attempts/success", 3, attempts_per_success, 0},
    {"time_s", "time s", 1, finish_seconds, 0},
    {"time_over_least", "time/least", 3, time_over_least, 0},
    {"p99_s", "p99 s", 2, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

static const column rate_columns[] = {
    {"success_percent", "success %", 1, success_percent, 0},
    {"attempts_per_success", "attempts/success", 3, attempts_per_success, 0},
    {"peak_load", "peak/s", 0, peak_load, 0},
    {"p99_s", "p99 s", 2, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

static const column hedge_columns[] = {
    {"success_percent", "success %", 1, success_percent, 0},
    {"attempts_per_call", "attempts/call", 3, attempts_per_call, 0},
    {"p50_s", "p50 s", 3, p50_seconds, 0},
    {"p99_s", "p99 s", 3, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

/* Without workers there is no capacity, and the first column is left out. */
static const column service_columns[] = {
    {"goodput_percent", "goodput %", 1, goodput_percent, 0},
    {"success_percent", "success %", 1, success_percent, 0},
    {"attempts_per_call", "attempts/call", 2, attempts_per_call, 0},
    {"refused", "refused", 0, refusals_per_run, 0},
    {"recovery_s", "recovery s", 1, recovery_seconds, 0},
    {"p99_s", "p99 s", 2, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

static const column neighbour_columns[] = {
    {"success_percent", "success %", 1, success_percent, 0},
    {"neighbour_percent", "neighbour %", 1, neighbour_percent, 0},
    {"refused", "refused", 0, refusals_per_run, 0},
    {"p99_s", "p99 s", 2, p99_seconds, 0},
    {NULL, NULL, 0, NULL, 0},
};

#define LAYER_COLUMN(number)                                                                       \
    {                                                                                              \
        "layer_" #number "_attempts_per_call", "layer " #number, 2, NULL, (number)-1               \
    }

/* A study has only one length of chain, so the list is cut short in place. */
static const column *chain_columns(int64_t layers)
{
    static column columns[] = {
        {"success_percent", "success %", 1, success_percent, 0},
        {"recovery_s", "recovery s", 1, recovery_seconds, 0},
        {"p99_s", "p99 s", 2, p99_seconds, 0},
        LAYER_COLUMN(1),
        LAYER_COLUMN(2),
        LAYER_COLUMN(3),
        LAYER_COLUMN(4),
        LAYER_COLUMN(5),
        LAYER_COLUMN(6),
        LAYER_COLUMN(7),
        LAYER_COLUMN(8),
        {NULL, NULL, 0, NULL, 0},
    };
    columns[COUNT_OF(columns) - 1 - (size_t)(MOST_LAYERS - layers)].key = NULL;
    return columns;
}

const column *columns_for(const study *work)
{
    const scenario *scene = &work->scene;
    if (is_chain(scene))
        return chain_columns(scene->layers);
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

bool column_matters(const column *one, const study *work)
{
    return one->figure != recovery_seconds || has_recovery(work);
}

short_text cell_text(const column *one, const variant *row)
{
    short_text cell = {"never"};
    double figure =
        one->figure ? one->figure(row->sums) : layer_attempts_per_call(row->sums, one->layer);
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
