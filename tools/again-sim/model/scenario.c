#include "scenario.h"

#include <math.h>

#define SLOWED_SHARE 0.3
#define CLOSING_TIME AGAIN_SECONDS(10)
#define SERVICE_FOR(callers, fault_seconds)                                                        \
    SERVER_SERVICE, .clients = (callers), .fault = AGAIN_SECONDS(fault_seconds),                   \
                    .aftermath = AGAIN_SECONDS(35), .runs = 1
#define SERVICE(fault_seconds) SERVICE_FOR(100, fault_seconds)
#define NO_QUEUE(before, after)                                                                    \
    .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(before), .fault_time = AGAIN_MS(after)
#define PROXIED(fault_seconds)                                                                     \
    SERVICE_FOR(1, fault_seconds), .is_proxied = true, .spread = SPREAD_UNIFORM, NO_QUEUE(20, 20)
#define EIGHTY_A_SECOND                                                                            \
    .workers = 8, .time = AGAIN_MS(100), .fault_time = AGAIN_MS(100), .spread = SPREAD_NARROW,     \
    .patience = AGAIN_SECONDS(1)
#define CUSTOM                                                                                     \
    SERVER_SERVICE, .is_custom = true, .clients = 1, .rate = 100, .patience = AGAIN_SECONDS(1),    \
                    .time = AGAIN_MS(50), .fault_time = AGAIN_MS(50), .spread = SPREAD_UNIFORM,    \
                    .fault = AGAIN_SECONDS(10), .aftermath = AGAIN_SECONDS(60), .runs = 5
#define BATCH(count) .calls = (count), .clients = 50, .runs = 1

const scenario scenarios[] = {
    {CUSTOM_SCENARIO, "your own case", CUSTOM, .workers = AGAIN_UNLIMITED},
    {"chain", "each service retries the next, and the last one fails", CUSTOM, .workers = 40,
     .layers = 3, .teaches = true},
    {"blip", "every attempt fails for a few seconds", SERVER_DOWN, .errors = 1, .clients = 100,
     .rate = 1000, .fault = AGAIN_SECONDS(5), .aftermath = AGAIN_SECONDS(35), .runs = 1,
     .teaches = true},
    {"outage", "every attempt fails for longer than a call lasts", SERVER_DOWN, .errors = 1,
     .clients = 100, .rate = 1000, .fault = AGAIN_SECONDS(60), .aftermath = AGAIN_SECONDS(35),
     .runs = 1},
    {"flaky", "30% of attempts fail, at random", SERVER_FLAKY, .errors = 0.3, .clients = 10,
     .rate = 100, .aftermath = AGAIN_SECONDS(495), .runs = 1},
    {"overload", "a busy server slows down briefly, and its queue grows", SERVER_QUEUE,
     .clients = 100, .rate = 1000, .capacity = 1250, .fault = AGAIN_SECONDS(10),
     .aftermath = AGAIN_SECONDS(300), .runs = 1, .teaches = true},
    {"brownout", "the server throttles part of the traffic for a while", SERVER_THROTTLING,
     .clients = 100, .rate = 1000, .capacity = 700, .burst_seconds = 0.05,
     .fault = AGAIN_SECONDS(60), .aftermath = AGAIN_SECONDS(35), .runs = 1},
    {"herd", "all clients call a rate-limited server at once", SERVER_THROTTLING, .clients = 1000,
     .capacity = 200, .burst_seconds = 0.25, .runs = 1},
    {"contention", "clients race to update one record", SERVER_VERSIONED, .clients = 100,
     .runs = 100},
    {"spread", "all clients fail together and keep failing: when do retries land?", SERVER_DEAD,
     .clients = 1000, .runs = 1, .teaches = true},
    {"stall", "a pool of workers slows down briefly, and its callers retry", SERVICE(10),
     .rate = 200, .patience = AGAIN_SECONDS(1), .workers = 10, .time = AGAIN_MS(40),
     .fault_time = AGAIN_MS(133), .spread = SPREAD_NONE},
    {"pool", "a pool of workers slows down for a minute", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = 10, .time = AGAIN_MS(40), .fault_time = AGAIN_MS(133),
     .spread = SPREAD_EXPONENTIAL, .teaches = true},
    {"small-pool", "a few workers with patient callers slow down", SERVICE(60), .rate = 20,
     .patience = AGAIN_SECONDS(5), .workers = 4, .time = AGAIN_MS(160), .fault_time = AGAIN_MS(500),
     .spread = SPREAD_EXPONENTIAL},
    {"wide-pool", "many workers with slow requests slow down", SERVICE(60), .rate = 400,
     .patience = AGAIN_SECONDS(1), .workers = 80, .time = AGAIN_MS(155),
     .fault_time = AGAIN_MS(400), .spread = SPREAD_NARROW},
    {"mixed", "a pool with quick and slow requests slows down", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(2), .workers = 16, .time = AGAIN_MS(64), .fault_time = AGAIN_MS(200),
     .spread = SPREAD_MIXED},
    {"threads", "a thread for each request shares one processor, which slows down", SERVICE(60),
     .rate = 200, .patience = AGAIN_SECONDS(1), .workers = 1, .time = AGAIN_MS(4),
     .fault_time = AGAIN_MS(124) / 10, .spread = SPREAD_UNIFORM, .shares_workers = true},
    {"tenants", "a busy caller overloads the service that a quiet one needs", SERVICE_FOR(1, 60),
     EIGHTY_A_SECOND, .rate = 10, .attempts = 1, .neighbour = {.rate = 200}},
    {"patient", "a batch that never hangs up crowds out quiet callers", SERVICE_FOR(20, 60),
     EIGHTY_A_SECOND, .rate = 20, .neighbour = {.workers = 500}},
    {"priority", "the same within one caller, whose batch is the least urgent", SERVICE_FOR(1, 60),
     EIGHTY_A_SECOND, .rate = 20,
     .neighbour = {.workers = 500, .priority = AGAIN_LEAST_URGENT, .is_same_caller = true}},
    {"read-blip", "a service behind the proxy says 503 for 5 s", PROXIED(5), .rate = 400,
     .errors = 1},
    {"write-blip", "the same for writes, which cannot be retried", PROXIED(5), .rate = 400,
     .errors = 1, .has_writes = true},
    {"down", "a service behind the proxy says 503 for a minute", PROXIED(60), .rate = 200,
     .errors = 1},
    {"bad-path", "the path with 98% of the traffic fails, and the other works", PROXIED(60),
     .rate = 4, .errors = 1,
     .neighbour = {.rate = 196, .is_same_caller = true, .has_own_path = true}},
    {"slower", "answers get slower, but nothing queues", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(600), .spread = SPREAD_NONE},
    {"long-tail", "a fifth of answers come too late, but nothing queues", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(709), .spread = SPREAD_LOGNORMAL},
    {"longer-tail", "most answers come too late, but nothing queues", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(2143), .spread = SPREAD_LOGNORMAL},
    {"hanging", "60% of requests are never answered, and the rest are quick", SERVICE(60),
     .rate = 200, .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(20), .spread = SPREAD_NONE, .lost = 0.6},
    {"cancels", "answers take 1 s, and a tenth of the callers cancel", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(2), NO_QUEUE(1000, 1000), .spread = SPREAD_NONE, .cancels = 0.1,
     .cancel_time = AGAIN_MS(500)},
    {"polls", "long polls, which a fifth of the callers leave", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(10), NO_QUEUE(5000, 5000), .spread = SPREAD_UNIFORM, .cancels = 0.2,
     .cancel_time = AGAIN_SECONDS(1)},
    {"slow-fifth", "answers only just come in time, and a fifth do not", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), NO_QUEUE(20, 800), .spread = SPREAD_NONE, .tail = 0.2,
     .tail_time = AGAIN_SECONDS(3), .attempts = 1},
    {"hung-fifth", "answers take 1.2 s, and a fifth never come", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(2), NO_QUEUE(20, 1200), .spread = SPREAD_NONE, .lost = 0.2},
    {"pause", "the service stands still for 2 s", SERVICE(2), .rate = 200,
     .patience = AGAIN_SECONDS(1), NO_QUEUE(20, 20), .spread = SPREAD_UNIFORM,
     .shape = SHAPE_PAUSE},
    {"cold-start", "answers are slow after a restart, and then get quicker", SERVICE(10),
     .rate = 200, .patience = AGAIN_SECONDS(1), NO_QUEUE(20, 900), .spread = SPREAD_NARROW,
     .shape = SHAPE_FALLING},
    {"surge", "the traffic grows tenfold, and the service copes", SERVICE(10), .rate = 200,
     .fault_rate = 2000, .patience = AGAIN_SECONDS(1), NO_QUEUE(100, 100),
     .spread = SPREAD_EXPONENTIAL},
    {"lost", "nothing that is sent in the fault is ever answered", SERVICE(10), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(20), .spread = SPREAD_NONE, .lost = 1},
    {"tail", "a few requests are very slow: does a hedge help?", SERVICE(60), .rate = 200,
     .patience = AGAIN_SECONDS(1), .workers = AGAIN_UNLIMITED, .time = AGAIN_MS(20),
     .fault_time = AGAIN_MS(20), .spread = SPREAD_UNIFORM, .tail = 0.02, .tail_time = AGAIN_MS(600),
     .is_about_hedges = true},
    {"batch", "workers send a batch of calls through a rate limit", SERVER_THROTTLING, BATCH(400),
     .teaches = true, .capacity = 20, .burst = 5, .retry_after = AGAIN_SECONDS(1)},
    {"long-batch", "the same, with five times the calls", SERVER_THROTTLING, BATCH(2000),
     .capacity = 20, .burst = 5, .retry_after = AGAIN_SECONDS(1)},
    {"bare-429", "a long batch, whose throttles have no Retry-After", SERVER_THROTTLING,
     BATCH(2000), .capacity = 20, .burst = 5},
    {"big-burst", "a rate limit admits a large burst, and then little", SERVER_THROTTLING,
     BATCH(2000), .capacity = 10, .burst = 600, .retry_after = AGAIN_SECONDS(1)},
    {"window", "a rate limit counts in fixed windows", SERVER_WINDOWED, BATCH(2000), .capacity = 20,
     .window = AGAIN_SECONDS(10)},
    {"quota", "the same, and each answer tells what remains of the window", SERVER_WINDOWED,
     BATCH(2000), .capacity = 20, .window = AGAIN_SECONDS(10), .tells_quota = true},
    {"limit-rises", "a rate limit triples during a batch", SERVER_THROTTLING, BATCH(6000),
     .capacity = 20, .burst = 5, .retry_after = AGAIN_SECONDS(1), .change = 3},
    {"limit-falls", "a rate limit falls to a third during a batch", SERVER_THROTTLING, BATCH(3600),
     .capacity = 60, .burst = 5, .retry_after = AGAIN_SECONDS(1), .change = 1.0 / 3},
    {.name = NULL},
};

period fault_period(const scenario *scene)
{
    return (period){FAULT_BEGINS, FAULT_BEGINS + scene->fault};
}

again_ns arrivals_end(const scenario *scene)
{
    return scene->rate ? fault_period(scene).to + scene->aftermath : 0;
}

period closing_period(const scenario *scene)
{
    return (period){arrivals_end(scene) - CLOSING_TIME, arrivals_end(scene)};
}

period counted_period(const scenario *scene)
{
    if (!scene->rate)
        return (period){0, AGAIN_UNLIMITED};
    if (scene->server == SERVER_FLAKY) /* skip the start, when full reserves hide a deficit */
        return (period){AGAIN_SECONDS(200), arrivals_end(scene) - AGAIN_SECONDS(20)};
    if (scene->server == SERVER_QUEUE) /* the damage outlasts the fault */
        return (period){FAULT_BEGINS, closing_period(scene).from};
    return fault_period(scene);
}

again_ns request_time_at(const scenario *scene, again_ns time)
{
    if (!is_within(fault_period(scene), time) || scene->shape == SHAPE_PAUSE)
        return scene->time;
    if (scene->shape != SHAPE_RISING && scene->shape != SHAPE_FALLING)
        return scene->fault_time;
    double passed = (double)(time - FAULT_BEGINS) / (double)scene->fault;
    double share = scene->shape == SHAPE_RISING ? passed : 1 - passed;
    return scene->time + llround(share * (double)(scene->fault_time - scene->time));
}

static double mean_request_seconds(const scenario *scene, again_ns time)
{
    double tail = is_within(fault_period(scene), time) ? scene->tail : 0;
    return (1 - tail) * in_seconds(request_time_at(scene, time)) +
           tail * in_seconds(scene->tail_time);
}

double capacity_at(const scenario *scene, again_ns time)
{
    bool in_fault = is_within(fault_period(scene), time);
    if (has_workers(scene))
        return (double)scene->workers / mean_request_seconds(scene, time);
    if (scene->server == SERVER_QUEUE && in_fault)
        return (double)scene->capacity * SLOWED_SHARE;
    if (scene->server == SERVER_THROTTLING && scene->fault && !in_fault)
        return 0;
    if (scene->change > 0 && time >= LIMIT_CHANGES)
        return (double)scene->capacity * scene->change;
    return (double)scene->capacity;
}

double highest_capacity(const scenario *scene)
{
    return fmax(fmax(capacity_at(scene, 0), capacity_at(scene, FAULT_BEGINS)),
                capacity_at(scene, LIMIT_CHANGES));
}

double burst_of(const scenario *scene)
{
    return scene->window ? (double)scene->capacity * in_seconds(scene->window) : scene->burst;
}

/* The earliest time, in seconds, at which the limit can admit the last call of a batch. */
static double last_admission(const scenario *scene)
{
    double owed = fmax((double)scene->calls - burst_of(scene), 0);
    if (scene->window)
        return ceil(owed / burst_of(scene)) * in_seconds(scene->window);
    double early = fmin(owed, capacity_at(scene, 0) * in_seconds(LIMIT_CHANGES));
    return early / capacity_at(scene, 0) + (owed - early) / capacity_at(scene, LIMIT_CHANGES);
}

double least_seconds(const scenario *scene)
{
    double trip = in_seconds(BATCH_ROUND_TRIP);
    return fmax(last_admission(scene) + trip,
                ceil((double)scene->calls / (double)scene->clients) * trip);
}
