#include "scenario.h"

#define SLOWED_SHARE 0.3

const scenario scenarios[] = {
    {"blip", "every attempt fails for a few seconds", SERVER_DOWN, .clients = 100, .rate = 1000,
     .fault = AGAIN_SECONDS(5), .aftermath = AGAIN_SECONDS(35), .runs = 1},
    {"outage", "every attempt fails for longer than a call lasts", SERVER_DOWN, .clients = 100,
     .rate = 1000, .fault = AGAIN_SECONDS(60), .aftermath = AGAIN_SECONDS(35), .runs = 1},
    {"flaky", "30% of attempts fail, at random", SERVER_FLAKY, .clients = 10, .rate = 100,
     .aftermath = AGAIN_SECONDS(495), .runs = 1},
    {"overload", "a busy server slows down briefly, and its queue grows", SERVER_QUEUE,
     .clients = 100, .rate = 1000, .capacity = 1250, .fault = AGAIN_SECONDS(10),
     .aftermath = AGAIN_SECONDS(300), .runs = 1},
    {"brownout", "the server throttles part of the traffic for a while", SERVER_THROTTLING,
     .clients = 100, .rate = 1000, .capacity = 700, .burst = 0.05, .fault = AGAIN_SECONDS(60),
     .aftermath = AGAIN_SECONDS(35), .runs = 1},
    {"herd", "all clients call a rate-limited server at once", SERVER_THROTTLING, .clients = 1000,
     .capacity = 200, .burst = 0.25, .runs = 1},
    {"contention", "clients race to update one record", SERVER_VERSIONED, .clients = 100,
     .runs = 100},
    {"spread", "all clients fail together and keep failing: when do retries land?", SERVER_DEAD,
     .clients = 1000, .runs = 1},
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

period counted_period(const scenario *scene)
{
    if (!scene->rate)
        return (period){0, AGAIN_UNLIMITED};
    if (scene->server == SERVER_FLAKY) /* once the reserves no longer flatter it */
        return (period){AGAIN_SECONDS(200), arrivals_end(scene) - AGAIN_SECONDS(20)};
    if (scene->server == SERVER_QUEUE) /* the damage outlasts the fault */
        return (period){FAULT_BEGINS, arrivals_end(scene) - AGAIN_SECONDS(10)};
    return fault_period(scene);
}

double capacity_at(const scenario *scene, again_ns time)
{
    bool in_fault = is_within(fault_period(scene), time);
    if (scene->server == SERVER_QUEUE && in_fault)
        return (double)scene->capacity * SLOWED_SHARE;
    if (scene->server == SERVER_THROTTLING && scene->fault && !in_fault)
        return 0;
    return (double)scene->capacity;
}
