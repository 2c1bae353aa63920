/* Every sentence is made from the ranking and the tallies, and none knows the scenario's name.
 * Variants that lost in the same way share a line, so that there are only a few. */
#include "verdict.h"

#include "model/ranking.h"
#include "say.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMED = 3 };

static const struct {
    const char *name;
    const char *before, *unit, *after; /* the words around a figure */
    int decimals;
} wording[MEASURES] = {
    [BY_LASTING_FAILURES] = {"recovery", "", "%", " of calls still failed at the end", 1},
    [BY_SUCCESS] = {"success", "", "%", " of calls succeeded", 1},
    [BY_RECOVERY] = {"recovery time", "", " s", " to recover", 1},
    [BY_LOAD] = {"load", "", "", " attempts a call", 2},
    [BY_FINISH] = {"time", "", " s", " to finish", 1},
    [BY_PEAK] = {"peak load", "a peak of ", "", " a second", 0},
    [BY_LATENCY] = {"latency", "a p99 of ", " s", "", 3},
};

typedef struct writer {
    FILE *out;
    char quote;
    const study *work;
    ranking ranks;
} writer;

typedef struct group {
    const variant *rows[MOST_VARIANTS];
    size_t count;
} group;

typedef struct range {
    double least, most;
} range;
#define EMPTY_RANGE ((range){INFINITY, -INFINITY})

static void widen(range *span, double figure)
{
    *span = (range){fmin(span->least, figure), fmax(span->most, figure)};
}

static void write_range(const writer *to, range span, int decimals)
{
    double unit = pow(10, decimals);
    if (round(span.least * unit) != round(span.most * unit))
        fprintf(to->out, "%.*f to ", decimals, span.least);
    fprintf(to->out, "%.*f", decimals, span.most);
}

static void write_figures(const writer *to, const group *rows, measure by)
{
    range span = EMPTY_RANGE;
    for (size_t i = 0; i < rows->count; i++)
        widen(&span, figure_of(rows->rows[i], by));
    if (isinf(span.most)) {
        fputs(isinf(span.least) ? "no full recovery" : "a slow recovery or none", to->out);
        return;
    }
    fputs(wording[by].before, to->out);
    write_range(to, span, wording[by].decimals);
    fprintf(to->out, "%s%s", wording[by].unit, wording[by].after);
}

static void write_against(const writer *to, double figure, measure by)
{
    fprintf(to->out, ", against %.*f%s", wording[by].decimals, figure, wording[by].unit);
}

static void write_label(const writer *to, const char *before, const variant *row)
{
    fprintf(to->out, "%s%c%s%c", before, to->quote, row->label, to->quote);
}

static void write_labels(const writer *to, const group *rows, size_t most)
{
    most += rows->count == most + 1; /* the name says more than "1 more" */
    for (size_t i = 0; i < rows->count && i < most; i++)
        write_label(to, i == 0 ? "" : i + 1 == rows->count ? " and " : ", ", rows->rows[i]);
    if (rows->count > most)
        fprintf(to->out, " and %zu more", rows->count - most);
}

/* The commonest way in which calls failed. Its reason is AGAIN_SUCCEEDED if none explains a loss.
 */
typedef struct cause {
    again_reason reason;
    bool timed_out;
} cause;

static cause cause_of(const variant *row, measure by)
{
    cause commonest = {AGAIN_SUCCEEDED, false};
    if (by != BY_LASTING_FAILURES && by != BY_SUCCESS && by != BY_RECOVERY)
        return commonest;
    const failures *kinds =
        by == BY_SUCCESS ? &row->sums->counted_failures : &row->sums->failures_after_fault;
    for (int reason = 0; reason < REASONS; reason++)
        for (int timed_out = 0; timed_out < 2; timed_out++)
            if (kinds->count[reason][timed_out] >
                kinds->count[commonest.reason][commonest.timed_out])
                commonest = (cause){(again_reason)reason, timed_out};
    return commonest;
}

static void write_causes(const writer *to, const group *rows, measure by)
{
    cause why = cause_of(rows->rows[0], by);
    if (why.reason == AGAIN_SUCCEEDED)
        return;
    const char *first = why.reason == AGAIN_STOP_ATTEMPTS ? "an error, then " : "";
    if (why.timed_out)
        first = "a timeout, then ";
    fprintf(to->out, " The commonest failure: %s%s.", first, again_reason_text(why.reason));
    const scenario *scene = &to->work->scene;
    bool is_lasting = by == BY_LASTING_FAILURES;
    range load = EMPTY_RANGE, refused = EMPTY_RANGE;
    for (size_t i = 0; i < rows->count; i++) {
        const tally *sums = rows->rows[i]->sums;
        widen(&load,
              load_over_capacity(sums, is_lasting ? closing_period(scene) : fault_period(scene)));
        widen(&refused, refusals_per_run(sums));
    }
    if (load.least > 1) {
        fputs(is_lasting ? " The load stayed at " : " The load in the fault was ", to->out);
        write_range(to, load, 1);
        fputs(" times the capacity.", to->out);
    }
    if (refused.least >= 1) {
        fputs(" The concurrency guard refused ", to->out);
        write_range(to, refused, 0);
        fputs(" attempts.", to->out);
    }
}

/* The variants that lost on the same measure as number `first`, and from the same cause. */
static group group_like(const writer *to, size_t first)
{
    const variant *rows = to->work->variants;
    measure by = to->ranks.lost_on[first];
    cause why = cause_of(&rows[first], by);
    group alike = {0};
    for (size_t i = 0; i < to->work->count; i++) {
        cause other = cause_of(&rows[i], by);
        if (to->ranks.lost_on[i] == by && other.reason == why.reason &&
            other.timed_out == why.timed_out)
            alike.rows[alike.count++] = &rows[i];
    }
    return alike;
}

static void write_losers(const writer *to, measure by)
{
    for (size_t i = 0; i < to->work->count; i++) {
        if (to->ranks.lost_on[i] != by)
            continue;
        group losers = group_like(to, i);
        if (losers.rows[0] != &to->work->variants[i])
            continue;
        write_labels(to, &losers, MOST_NAMED);
        fprintf(to->out, " lost on %s: ", wording[by].name);
        write_figures(to, &losers, by);
        write_against(to, to->ranks.to_beat[by], by);
        fputs(" at best.", to->out);
        write_causes(to, &losers, by);
        fputs("\n", to->out);
    }
}

/* Where some other variant did clearly better than all of the best. */
static void write_costs(const writer *to, const group *best)
{
    bool has_cost = false;
    for (measure by = 0; by < MEASURES; by++) {
        const variant *rival = clearly_better(to->work, best->rows[0], by);
        for (size_t i = 1; rival && i < best->count; i++)
            rival = clearly_better(to->work, best->rows[i], by);
        if (!rival)
            continue;
        fputs(has_cost ? "; " : "The cost: ", to->out);
        write_figures(to, best, by);
        write_against(to, figure_of(rival, by), by);
        write_label(to, " for ", rival);
        has_cost = true;
    }
    fputs(has_cost ? ".\n" : "", to->out);
}

static void write_best(const writer *to, const group *best)
{
    if (to->work->count == 1) {
        fputs("Nothing to compare: repeat an option such as --policy. Here ", to->out);
    } else if (to->ranks.undecided != MEASURES) {
        fputs("Too close to call: ", to->out);
        write_labels(to, best, MOST_VARIANTS);
        fprintf(to->out, " differ in %s, but that may be chance. Give more --runs. ",
                wording[to->ranks.undecided].name);
    } else if (best->count == to->work->count) {
        fputs("No real difference: ", to->out);
    } else {
        fputs(best->count > 1 ? "Best, with no real difference between them: " : "Best: ", to->out);
        write_labels(to, best, MOST_VARIANTS);
        fputs(". ", to->out);
    }
    write_figures(to, best, BY_SUCCESS);
    fputs(", with ", to->out);
    write_figures(to, best, BY_LOAD);
    fputs(is_chain(&to->work->scene) ? " at the server and " : " and ", to->out);
    write_figures(to, best, BY_LATENCY);
    fputs(".", to->out);
    bool has_recovered = !has_recovery(to->work);
    for (size_t i = 0; i < best->count; i++)
        has_recovered |= !isinf(figure_of(best->rows[i], BY_RECOVERY));
    if (!has_recovered) {
        fputs(" It never fully recovered: ", to->out);
        write_figures(to, best, BY_LASTING_FAILURES);
        fputs(".", to->out);
    }
    fputs("\n", to->out);
}

static void write_verdict(const writer *to)
{
    const study *work = to->work;
    if (work->variants[0].sums->calls == 0) {
        fputs("No call was counted, so there is no result. Give a longer --fault or a higher "
              "--rate.\n",
              to->out);
        return;
    }
    double capacity = has_workers(&work->scene) ? capacity_at(&work->scene, 0) : INFINITY;
    if (work->scene.is_custom && (double)work->scene.rate >= capacity)
        fputs("The traffic fills the server even without the fault, and no retry cures that.\n",
              to->out);
    size_t first = 0;
    while (to->ranks.lost_on[first] != MEASURES)
        first++;
    group best = group_like(to, first);
    write_best(to, &best);
    write_costs(to, &best);
    for (measure by = 0; by < MEASURES; by++)
        write_losers(to, by);
    if (work->scene.is_custom && !has_workers(&work->scene) &&
        clearly_better(work, best.rows[0], BY_LOAD))
        fputs("This server takes any load. Give --capacity to see whether yours would.\n", to->out);
    if (work->scene.runs == 1 && work->count > 1)
        fputs("This was one run. With --runs 5, differences are checked against chance.\n",
              to->out);
}

char *verdict_text(const study *work, char quote)
{
    char *text = NULL;
    size_t size;
    writer to = {allocated(open_memstream(&text, &size)), quote, work, rank(work)};
    write_verdict(&to);
    fclose(to.out);
    return allocated(text);
}
