/* The measures are taken in order. At each, the variants that are clearly worse than the best one
 * left drop out. A difference is clear if it is large enough to matter, and larger than chance
 * would make it, to judge by how much the runs differ. */
#include "ranking.h"

#include "say.h"

#include <math.h>

static const struct {
    double (*figure)(const tally *sums);
    /* A difference matters if it is over this amount, and over this share of the better figure. */
    double amount, share;
} measures[MEASURES] = {
    [BY_LASTING_FAILURES] = {closing_failure_percent, 5, 0},
    [BY_SUCCESS] = {success_percent, 1, 0},
    [BY_RECOVERY] = {recovery_seconds, 2, 0.1},
    [BY_LOAD] = {attempts_per_call, 0.05, 0.1},
    [BY_FINISH] = {finish_seconds, 0, 0.05},
    [BY_PEAK] = {peak_load, 0, 0.1},
    [BY_LATENCY] = {p99_seconds, 0.005, 0.1},
};

static bool applies(const study *work, measure by)
{
    const scenario *scene = &work->scene;
    bool has_finish = is_batch(scene) || scene->server == SERVER_VERSIONED;
    switch (by) {
    case BY_LASTING_FAILURES:
    case BY_RECOVERY:
        return has_recovery(work);
    case BY_FINISH:
        return has_finish;
    case BY_PEAK:
        return !scene->rate && !has_finish;
    default:
        return true;
    }
}

double figure_of(const variant *row, measure by)
{
    return measures[by].figure(row->sums);
}

void record_run(variant *tried, const tally *run)
{
    tally_add(tried->sums, run);
    for (measure by = 0; by < MEASURES; by++) {
        double figure = measures[by].figure(run);
        if (isinf(figure)) /* it never recovered, so it took at least this long */
            figure = in_seconds(run->scene->aftermath);
        tried->samples[by].sum += figure;
        tried->samples[by].squares += figure * figure;
    }
}

static double variance_of_mean(const variant *row, measure by)
{
    double runs = (double)row->sums->runs, sum = row->samples[by].sum;
    return fmax(row->samples[by].squares - sum * sum / runs, 0) / (runs - 1) / runs;
}

/* The difference that chance stays within 19 times in 20, by Student's t-test. */
static double noise(const variant *a, const variant *b, measure by)
{
    static const double t_from_two_runs[] = {4.30, 2.78, 2.45, 2.31, 2.23, 2.18, 2.14, 2.12, 2.10};
    if (a->sums->runs < 2)
        return 0;
    size_t index = (size_t)a->sums->runs - 2, last = COUNT_OF(t_from_two_runs) - 1;
    return t_from_two_runs[index < last ? index : last] *
           sqrt(variance_of_mean(a, by) + variance_of_mean(b, by));
}

/* The figure, turned so that less is better. */
static double badness(const variant *row, measure by)
{
    return by == BY_SUCCESS ? -figure_of(row, by) : figure_of(row, by);
}

static bool is_worse(const variant *row, const variant *best, measure by)
{
    double margin = fmax(measures[by].amount, measures[by].share * figure_of(best, by));
    return badness(row, by) > badness(best, by) + margin;
}

static bool is_clearly_worse(const variant *row, const variant *best, measure by)
{
    return is_worse(row, best, by) && badness(row, by) > badness(best, by) + noise(row, best, by);
}

/* `so_far` leaves out those that have lost. It may be NULL. */
static const variant *best_by(const study *work, measure by, const ranking *so_far)
{
    const variant *best = NULL;
    for (size_t i = 0; i < work->count; i++)
        if ((!so_far || so_far->lost_on[i] == MEASURES) &&
            (!best || badness(&work->variants[i], by) < badness(best, by)))
            best = &work->variants[i];
    return best;
}

const variant *clearly_better(const study *work, const variant *row, measure by)
{
    const variant *best = best_by(work, by, NULL);
    return best && applies(work, by) && is_clearly_worse(row, best, by) ? best : NULL;
}

static measure first_undecided(const study *work, const ranking *ranks)
{
    for (measure by = 0; by < MEASURES; by++)
        for (size_t i = 0; i < work->count && applies(work, by); i++)
            if (ranks->lost_on[i] == MEASURES &&
                is_worse(&work->variants[i], best_by(work, by, ranks), by))
                return by;
    return MEASURES;
}

ranking rank(const study *work)
{
    ranking result = {0};
    for (size_t i = 0; i < work->count; i++)
        result.lost_on[i] = MEASURES;
    for (measure by = 0; by < MEASURES; by++) {
        const variant *best = best_by(work, by, &result);
        if (!best || !applies(work, by))
            continue;
        result.to_beat[by] = figure_of(best, by);
        for (size_t i = 0; i < work->count; i++)
            if (result.lost_on[i] == MEASURES && is_clearly_worse(&work->variants[i], best, by))
                result.lost_on[i] = by;
    }
    result.undecided = first_undecided(work, &result);
    return result;
}
