#include "sizes.h"

#include "say.h"

#include <math.h>

/* Random calls come in clumps, which a smaller bucket would throttle even below its rate. */
enum { LEAST_STEADY_BURST = 10 };
/* This keeps the end of the longest backlog within the range of the clock. */
enum { MOST_WORK_SECONDS = 10000000 };

bool check_flag(const scenario *scene, const char *name, bool given, bool applies)
{
    if (given && !applies)
        die("--%s does not apply to %s", name, scene->name);
    return given;
}

/* Overrides a size. Its flag applies only to scenarios in which that size is not zero. */
static void adjust(const scenario *scene, const char *name, int64_t *size, int64_t given)
{
    if (check_flag(scene, name, given != 0, *size != 0))
        *size = given;
}

static void adjust_service(scenario *scene, const scenario *given)
{
    adjust(scene, "workers", &scene->workers, given->workers);
    /* The fault slows requests by the same factor as before, unless --fault-time is given. */
    if (check_flag(scene, "time", given->time != 0, is_service(scene))) {
        scene->fault_time =
            llround((double)scene->fault_time / (double)scene->time * (double)given->time);
        scene->time = given->time;
    }
    adjust(scene, "fault-time", &scene->fault_time, given->fault_time);
    if (check_flag(scene, "spread", given->spread != 0, is_service(scene)))
        scene->spread = given->spread;
    if (check_flag(scene, "fault-rate", given->fault_rate != 0, is_service(scene)))
        scene->fault_rate = given->fault_rate;
    if (check_flag(scene, "shape", given->shape != 0, is_service(scene)))
        scene->shape = given->shape;
    if (check_flag(scene, "clump", given->clump != 0, is_service(scene)))
        scene->clump = given->clump;
    if (check_flag(scene, "cancels", given->cancels > 0, is_service(scene)))
        scene->cancels = given->cancels;
    if (check_flag(scene, "cancel-time", given->cancel_time != 0, is_service(scene)))
        scene->cancel_time = given->cancel_time;
    if ((scene->cancels > 0) != (scene->cancel_time > 0))
        die("--cancels and --cancel-time need each other: the share of callers who leave, and "
            "when");
}

static void adjust_tail(scenario *scene, const sizes *wanted)
{
    if (check_flag(scene, "tail", wanted->has_tail, is_service(scene)))
        scene->tail = wanted->given.tail;
    scene->is_about_hedges |= wanted->has_tail;
    if (check_flag(scene, "tail-time", wanted->given.tail_time != 0, is_service(scene))) {
        if (!scene->tail_time && !wanted->has_tail)
            die("--tail-time needs --tail, the share of requests that take so long");
        scene->tail_time = wanted->given.tail_time;
    }
    if (scene->tail > 0 && !scene->tail_time)
        die("--tail needs --tail-time, the time that those requests take");
}

static void stretch_times(scenario *scene, double factor)
{
    scene->time = llround((double)scene->time * factor);
    scene->fault_time = llround((double)scene->fault_time * factor);
    scene->tail_time = llround((double)scene->tail_time * factor);
}

/* Gives the service as many workers as have that capacity. Their number is rounded, so their speed
 * is adjusted to keep the capacity exact. */
static void set_capacity(scenario *scene, int64_t capacity)
{
    double exact = (double)capacity * in_seconds(scene->time);
    scene->workers = llround(fmax(exact, 1));
    if (scene->workers > MOST_WORKERS)
        die("that --capacity and --time need %lld workers, and the limit is %d",
            (long long)scene->workers, MOST_WORKERS);
    stretch_times(scene, (double)scene->workers / exact);
}

static void adjust_custom(scenario *scene, const sizes *wanted)
{
    const scenario *given = &wanted->given;
    if (given->capacity && given->workers)
        die("give --capacity or --workers, not both: with --time, each decides the other");
    if (given->capacity)
        set_capacity(scene, given->capacity);
    bool has_fault = wanted->has_errors || wanted->has_tail || given->fault_time ||
                     given->fault_rate || given->shape == SHAPE_PAUSE;
    if (!has_fault)
        scene->errors = 1;
}

static void scale_size(const char *name, int64_t *size, double scale, int64_t most)
{
    if (*size == 0 || *size == AGAIN_UNLIMITED)
        return;
    *size = llround(fmax((double)*size * scale, 1));
    if (*size > most)
        die("--scale makes %s %lld, and the limit is %lld", name, (long long)*size,
            (long long)most);
}

static void scale_scenario(scenario *scene, double scale)
{
    int64_t workers = scene->workers;
    if (!scene->rate)
        scale_size("the clients", &scene->clients, scale, MOST_CLIENTS);
    scale_size("the calls", &scene->calls, scale, MOST_CALLS);
    scale_size("the rate", &scene->rate, scale, HIGHEST_RATE);
    scale_size("the rate in the fault", &scene->fault_rate, scale, HIGHEST_RATE);
    scale_size("the neighbour's rate", &scene->neighbour.rate, scale, HIGHEST_RATE);
    scale_size("the neighbour's workers", &scene->neighbour.workers, scale, MOST_CLIENTS);
    scale_size("the capacity", &scene->capacity, scale, MOST_CALLS);
    if (scene->burst > 0)
        scene->burst = fmax(scene->burst * scale, 1);
    scale_size("the workers", &scene->workers, scale, MOST_WORKERS);
    if (!has_workers(scene))
        return;
    /* The number of workers was rounded, so adjust their speed to get the exact capacity. */
    stretch_times(scene, (double)scene->workers / ((double)workers * scale));
}

static void refuse_if_too_large(const scenario *scene)
{
    double calls = scene->rate ? (double)scene->rate * in_seconds(arrivals_end(scene)) +
                                     (double)(scene->fault_rate + scene->neighbour.rate) *
                                         in_seconds(scene->fault)
                               : (double)(is_batch(scene) ? scene->calls : scene->clients);
    if (scene->server == SERVER_VERSIONED) /* without backoff, about n * n / 4 writes */
        calls *= calls / 4;
    if (calls * (double)scene->runs > MOST_CALLS)
        die("that is about %.0f calls for each policy, and the limit is %d; use smaller sizes",
            calls * (double)scene->runs, MOST_CALLS);
    if (has_workers(scene) &&
        calls / fmin(capacity_at(scene, 0), capacity_at(scene, FAULT_BEGINS)) > MOST_WORK_SECONDS)
        die("the workers would need more than %d s for those calls; use smaller sizes",
            MOST_WORK_SECONDS);
}

void resize(scenario *scene, const sizes *wanted)
{
    const scenario *given = &wanted->given;
    adjust(scene, "clients", &scene->clients, given->clients);
    if (given->rate && !scene->rate && has_rate_limit(scene))
        die("--rate does not apply to %s; use --rate-guard to pace the clients, or --capacity for "
            "the server's limit",
            scene->name);
    adjust(scene, "rate", &scene->rate, given->rate);
    adjust(scene, "calls", &scene->calls, given->calls);
    adjust(scene, "window", &scene->window, given->window);
    adjust(scene, "fault", &scene->fault, given->fault);
    adjust(scene, "runs", &scene->runs, given->runs);
    adjust_service(scene, given);
    adjust_tail(scene, wanted);
    if (scene->is_custom)
        adjust_custom(scene, wanted);
    else
        adjust(scene, "capacity", &scene->capacity, given->capacity);
    if (check_flag(scene, "layers", given->layers != 0,
                   scene->rate && !scene->is_proxied && !has_neighbour(scene)))
        scene->layers = given->layers;
    if (check_flag(scene, "patience", given->patience != 0, scene->server != SERVER_VERSIONED))
        scene->patience = given->patience;
    if (check_flag(scene, "errors", wanted->has_errors, scene->errors > 0 || is_service(scene)))
        scene->errors = given->errors;
    if (check_flag(scene, "burst", given->burst != 0, scene->server == SERVER_THROTTLING))
        scene->burst = given->burst;
    if (check_flag(scene, "retry-after", wanted->has_retry_after,
                   scene->server == SERVER_THROTTLING))
        scene->retry_after = given->retry_after;
    if (wanted->scale > 0)
        scale_scenario(scene, wanted->scale);

    if (scene->server == SERVER_THROTTLING && scene->burst == 0)
        scene->burst = fmax((double)scene->capacity * scene->burst_seconds,
                            scene->rate ? LEAST_STEADY_BURST : 1);
    if (has_workers(scene))
        scene->capacity = llround(fmax(capacity_at(scene, 0), 1));
    refuse_if_too_large(scene);
}
