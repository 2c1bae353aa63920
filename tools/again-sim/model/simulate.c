/* The clients, and the event loop. Every decision to retry, wait or stop is the library's own.
 *
 * The clock jumps from one event to the next. An event is one of five things: new calls arrive, a
 * call's wait or attempt ends, a hedge is due, an attempt on the next layer times out, or the
 * service has something to do.
 *
 * There are two models of a server. server.c says at once when an attempt's next step is, so the
 * call goes back on the heap for that time. In service.c that time depends on later requests, so
 * the call stays off the heap until the service hands back a reply.
 *
 * In a chain, only the last layer calls the server. An attempt of any other layer begins a call in
 * the next one, and stays off the heap until that call ends or the attempt times out. The inner
 * call then goes on, as it does in a real service, unless it was given the deadline. */
#include "simulate.h"

#include "event_heap.h"
#include "ranking.h"
#include "say.h"
#include "server.h"
#include "service.h"

#include <errno.h>
#include <stdlib.h>

/* A policy without limits could run for ever. So a call is cut off once it is this long past the
 * last arrival, and has made more than this many attempts. */
#define CUT_OFF_TIME AGAIN_SECONDS(600)
enum { CUT_OFF_ATTEMPTS = 20 };
/* The time that a layer's reply takes to reach the layer before it. */
#define REPLY_TIME AGAIN_MS(1)
/* The client of the neighbour's calls. */
enum { NEIGHBOUR = -1 };
enum { EVENTS_PER_CHECK = 1 << 14, CACHE_LINE = 64 };

typedef struct caller {
    struct caller *next_free;
    int64_t client;
    int64_t number; /* tells a late reply from one for the call that now reuses this struct */
    int64_t layer;
    struct caller *outer; /* the call in the layer before, whose attempt this is; or NULL */
    int64_t inner_number; /* of the call in the next layer that it waits for, or 0 */
    again_ns began;       /* when the client's call did, even in a later layer */
    again_ns hedge_at;    /* a timer for any other instant is out of date */
    bool attempting;
    bool cancels;
    exchange attempt;
    again_call call;
} caller;

typedef struct simulation {
    const scenario *scene;
    const variant *tried;
    tally *sums; /* of this run alone */
    server server;
    service service;           /* takes the place of `server` in the scenarios of a service */
    random_source arrivals;    /* not the server's, so that all policies meet the same calls */
    random_source inner_seeds; /* for the jitter of later layers, for the same reason */
    again_ns next_arrival;     /* or AGAIN_UNLIMITED */
    again_ns next_neighbour;   /* the arrival of its next call or its workers, or AGAIN_UNLIMITED */
    event_heap heap, hedge_timers, timeouts;
    again_budget *budgets;   /* one for each client, and then for each later layer; or NULL */
    again_breaker *breakers; /* likewise */
    again_rate rate;
    again_hedge hedge;
    again_ns queue_timeout;
    caller *free_list; /* ended calls, kept for reuse */
    again_ns now;
    again_ns last_affected; /* see tally_run */
    int64_t calls, attempts, waits;
    int64_t callers; /* how many are allocated */
} simulation;

static void call_next_layer(simulation *run, caller *outer);

static void advance_attempt(simulation *run, caller *one)
{
    again_ns at = server_advance(&run->server, &one->attempt, run->now);
    const again_status *status = again_status_of(&one->call);
    if (at > status->finish_by) {
        at = status->finish_by;
        one->attempt = (exchange){.answer = again_from_errno(ETIMEDOUT)};
        if (status->attempts == 1 && one->began > run->last_affected)
            run->last_affected = one->began;
    }
    event_heap_push(&run->heap, (event){at, one});
}

static void set_hedge_timer(simulation *run, caller *one)
{
    one->hedge_at = again_hedge_time(&one->call);
    if (one->hedge_at != AGAIN_UNLIMITED)
        event_heap_push(&run->hedge_timers, (event){one->hedge_at, one});
}

static sender sender_of(const simulation *run, caller *one)
{
    const scenario *scene = run->scene;
    int64_t attempt = again_status_of(&one->call)->attempts;
    sender from = {one, one->number, attempt,
                   .work = {.caller = (uint64_t)one->client,
                            .is_read = !scene->has_writes,
                            .has_failed = attempt > 1},
                   .meets_errors = !scene->neighbour.has_own_path || one->client == NEIGHBOUR};
    if (scene->is_proxied && run->breakers) /* the proxy then fails fast */
        from.work.hold = AGAIN_ZERO;
    if (one->client != NEIGHBOUR)
        return from;
    from.work.kind = scene->neighbour.has_own_path;
    from.work.priority = scene->neighbour.priority;
    if (scene->neighbour.is_same_caller)
        from.work.caller = 0;
    return from;
}

/* An attempt begins a call in the next layer, so these call each other at most MOST_LAYERS deep.
 * NOLINTBEGIN(misc-no-recursion) */
static void send_attempt(simulation *run, caller *one)
{
    const again_status *status = again_status_of(&one->call);
    run->attempts++;
    if (one->layer < last_layer(run->scene)) {
        call_next_layer(run, one);
        return;
    }
    if (!run->service.load)
        tally_attempt(run->sums, run->now, status->attempts > 1);
    if (is_service(run->scene)) {
        service_send(&run->service, sender_of(run, one), status->finish_by, run->now);
        set_hedge_timer(run, one);
    } else {
        one->attempt = (exchange){0};
        advance_attempt(run, one);
    }
}

static void consider_hedge(simulation *run, caller *one)
{
    if (one->hedge_at != run->now)
        return;
    /* The guard may have learnt a longer delay since the timer was set. */
    if (again_hedge_time(&one->call) > run->now)
        set_hedge_timer(run, one);
    else if (!service_has_queue(&run->service) && again_hedge_begin(&one->call, run->now))
        send_attempt(run, one);
}

/* As most services do, a layer answers 503 whatever made its own call fail. */
static void reply_to_outer(simulation *run, const caller *inner)
{
    caller *outer = inner->outer;
    again_ns arrives = run->now + REPLY_TIME;
    if (outer->inner_number != inner->number || arrives > again_status_of(&outer->call)->finish_by)
        return;
    bool succeeded = again_status_of(&inner->call)->reason == AGAIN_SUCCEEDED;
    outer->inner_number = 0;
    outer->attempt = (exchange){.answer = again_from_http(succeeded ? SERVED : UNAVAILABLE, 0)};
    event_heap_push(&run->heap, (event){arrives, outer});
}

static void count_clients_call(simulation *run, const caller *one)
{
    const again_status *status = again_status_of(&one->call);
    tally_call(run->sums, one->began, status);
    bool is_affected = is_service(run->scene) || is_chain(run->scene)
                           ? status->reason != AGAIN_SUCCEEDED
                           : status->reason == AGAIN_STOP_BREAKER;
    if (is_affected && one->began > run->last_affected)
        run->last_affected = one->began;
}

static void end_call(simulation *run, caller *one)
{
    const again_status *status = again_status_of(&one->call);
    bool is_counted = one->client != NEIGHBOUR && !one->cancels;
    if (is_counted)
        tally_layer(run->sums, one->layer, one->began, status);
    if (one->outer)
        reply_to_outer(run, one);
    else if (is_counted)
        count_clients_call(run, one);
    else if (one->client == NEIGHBOUR)
        tally_neighbour_call(run->sums, one->began, status);
    one->next_free = run->free_list;
    run->free_list = one;
}

/* False if the call has ended. */
static bool take_step(simulation *run, caller *one)
{
    again_ns until;
    again_action action = again_step(&one->call, run->now, &until);
    one->attempting = action == AGAIN_GO;
    if (action == AGAIN_GO) {
        send_attempt(run, one);
    } else if (action == AGAIN_WAIT && until < AGAIN_UNLIMITED / 2) {
        run->waits += run->tried->has_rate;
        event_heap_push(&run->heap, (event){until, one});
    } else {
        end_call(run, one);
        return false;
    }
    return true;
}

static caller *new_caller(simulation *run, int64_t client, caller *outer)
{
    run->callers += !run->free_list;
    caller *one = run->free_list ? run->free_list : allocated(calloc(1, sizeof *one));
    run->free_list = one->next_free;
    one->client = client;
    one->number = ++run->calls;
    one->outer = outer;
    one->layer = outer ? outer->layer + 1 : 0;
    one->began = outer ? outer->began : run->now;
    return one;
}

static again_policy policy_of(const simulation *run, const caller *one)
{
    again_policy policy = run->tried->policy;
    if ((run->tried->chain == CHAIN_FIRST && one->layer != 0) ||
        (run->tried->chain == CHAIN_LAST && one->layer != last_layer(run->scene)))
        policy.attempts = 1;
    if (one->cancels && !one->outer)
        policy.deadline = run->scene->cancel_time;
    if (one->client == NEIGHBOUR && run->scene->neighbour.workers > 0)
        policy.timeout = AGAIN_UNLIMITED;
    return policy;
}

/* Adds the call's guards to `context`, and takes its first step. False if it has ended at once. */
static bool start_call(simulation *run, caller *one, again_context context)
{
    int64_t owner = one->client == NEIGHBOUR ? 0 : one->client;
    if (one->outer)
        owner = run->scene->clients + one->layer - 1;
    context.flags |= run->scene->has_writes ? 0 : AGAIN_IDEMPOTENT;
    context.seed = random_bits(one->outer ? &run->inner_seeds : &run->arrivals) | 1;
    context.budget = run->budgets ? &run->budgets[owner] : NULL;
    context.breaker = run->breakers ? &run->breakers[owner] : NULL;
    context.rate = run->tried->has_rate ? &run->rate : NULL;
    context.queue_timeout = run->queue_timeout;
    context.hedge = run->tried->hedge_delay != AGAIN_UNLIMITED ? &run->hedge : NULL;
    again_policy policy = policy_of(run, one);
    again_init(&one->call, &policy, &context, run->now);
    return take_step(run, one);
}

/* False if the call has ended at once. */
static bool begin_call(simulation *run, int64_t client)
{
    caller *one = new_caller(run, client, NULL);
    one->cancels = run->scene->cancels > 0 && random_uniform(&run->arrivals) < run->scene->cancels;
    return start_call(run, one, (again_context){0});
}

static void call_next_layer(simulation *run, caller *outer)
{
    caller *inner = new_caller(run, 0, outer);
    inner->cancels = outer->cancels;
    outer->inner_number = inner->number;
    again_ns finish_by = again_status_of(&outer->call)->finish_by;
    if (finish_by != AGAIN_UNLIMITED)
        event_heap_push(&run->timeouts, (event){finish_by, outer});
    start_call(run, inner,
               run->tried->chain == CHAIN_SIGNALS ? again_child(&outer->call) : (again_context){0});
}

/* NOLINTEND(misc-no-recursion) */

/* The client takes the batch's next call, and another for each that is refused at once. */
static void continue_batch(simulation *run, int64_t client)
{
    while (run->calls < run->scene->calls)
        if (begin_call(run, client))
            return;
}

static void continue_call(simulation *run, caller *one)
{
    /* Contention always ends, since some write wins each round. */
    if (run->scene->server != SERVER_VERSIONED &&
        again_status_of(&one->call)->attempts > CUT_OFF_ATTEMPTS &&
        run->now > arrivals_end(run->scene) + CUT_OFF_TIME)
        again_abandon(&one->call, AGAIN_STOP_CANCELLED, run->now);
    if (take_step(run, one))
        return;
    if (one->client != NEIGHBOUR)
        continue_batch(run, one->client);
    else if (run->scene->neighbour.workers > 0 && is_within(fault_period(run->scene), run->now))
        begin_call(run, NEIGHBOUR);
}

static void resume_call(simulation *run, caller *one)
{
    if (one->attempting && !one->attempt.answer.verdict) {
        advance_attempt(run, one);
        return;
    }
    if (one->attempting && one->attempt.reset_after)
        again_report_quota(&one->call, one->attempt.remaining, one->attempt.reset_after, run->now);
    if (one->attempting)
        again_report(&one->call, one->attempt.answer, run->now);
    continue_call(run, one);
}

/* Timers are never taken back, so this one may be for an attempt that has ended. */
static void consider_timeout(simulation *run, caller *one)
{
    if (!one->inner_number || again_status_of(&one->call)->finish_by != run->now)
        return;
    one->inner_number = 0;
    one->attempt = (exchange){.answer = again_from_errno(ETIMEDOUT)};
    resume_call(run, one);
}

/* After a hedge, the slower attempt's reply comes when the call has ended, and is ignored. */
static void take_reply(simulation *run, const reply *taken)
{
    caller *one = taken->to.caller;
    const again_status *status = again_status_of(&one->call);
    if (taken->to.call != one->number || status->in_flight == 0)
        return;
    run->now = run->service.now;
    again_report_attempt(&one->call, taken->to.attempt, taken->outcome, run->now);
    if (status->in_flight == 0)
        continue_call(run, one);
}

static void schedule_arrival(simulation *run)
{
    const scenario *scene = run->scene;
    bool is_surging = scene->fault_rate && is_within(fault_period(scene), run->now);
    double gap = random_exponential(&run->arrivals,
                                    1e9 / (double)(is_surging ? scene->fault_rate : scene->rate));
    again_ns at = run->now + (again_ns)(gap * fmax((double)scene->clump, 1));
    run->next_arrival = at < arrivals_end(scene) ? at : AGAIN_UNLIMITED;
}

static void let_calls_arrive(simulation *run)
{
    for (int64_t i = 0; i == 0 || i < run->scene->clump; i++)
        begin_call(run, (int64_t)(random_bits(&run->arrivals) % (uint64_t)run->scene->clients));
    schedule_arrival(run);
}

static void let_neighbour_call(simulation *run)
{
    const neighbour *other = &run->scene->neighbour;
    for (int64_t i = 0; i == 0 || i < other->workers; i++)
        begin_call(run, NEIGHBOUR);
    run->next_neighbour = AGAIN_UNLIMITED;
    if (other->rate == 0)
        return;
    again_ns at =
        run->now + (again_ns)random_exponential(&run->arrivals, 1e9 / (double)other->rate);
    if (is_within(fault_period(run->scene), at))
        run->next_neighbour = at;
}

/* Tens of thousands of calls wait in an overload, too many for the processor's cache. So the next
 * one is fetched while this one is handled. */
static caller *pop_caller(simulation *run)
{
    caller *one = event_heap_pop(&run->heap).subject;
    for (size_t at = 0; run->heap.count > 0 && at < sizeof(caller); at += CACHE_LINE)
        __builtin_prefetch((char *)run->heap.events[0].subject + at);
    return one;
}

/* False if nothing more will happen. */
static bool handle_next_event(simulation *run)
{
    again_ns call_due = event_heap_first(&run->heap);
    again_ns hedge_due = event_heap_first(&run->hedge_timers);
    again_ns timeout_due = event_heap_first(&run->timeouts);
    again_ns due = earlier(earlier(call_due, earlier(hedge_due, timeout_due)),
                           earlier(run->next_arrival, run->next_neighbour));
    again_ns server_due = is_service(run->scene) ? service_due(&run->service) : AGAIN_UNLIMITED;
    if (earlier(server_due, due) == AGAIN_UNLIMITED)
        return false;
    if (server_due <= due) {
        reply taken;
        if (service_take_reply(&run->service, &taken))
            take_reply(run, &taken);
        else
            service_advance(&run->service);
        return true;
    }
    run->now = due;
    if (due == call_due) {
        resume_call(run, pop_caller(run));
    } else if (due == hedge_due) {
        consider_hedge(run, event_heap_pop(&run->hedge_timers).subject);
    } else if (due == timeout_due) {
        consider_timeout(run, event_heap_pop(&run->timeouts).subject);
    } else if (due == run->next_neighbour) {
        let_neighbour_call(run);
    } else {
        let_calls_arrive(run);
    }
    return true;
}

static void open_budgets_and_breakers(simulation *run)
{
    size_t owners = (size_t)(run->scene->clients + last_layer(run->scene));
    if (run->tried->has_budget)
        run->budgets = allocated(calloc(owners, sizeof(again_budget)));
    if (run->tried->has_breaker)
        run->breakers = allocated(calloc(owners, sizeof(again_breaker)));
    for (size_t i = 0; run->budgets && i < owners; i++)
        again_budget_init(&run->budgets[i], &run->tried->budget);
    for (size_t i = 0; run->breakers && i < owners; i++)
        again_breaker_init(&run->breakers[i], &run->tried->breaker);
}

static void open_simulation(simulation *run, const study *work, const variant *tried,
                            random_source *seeds)
{
    const scenario *scene = &work->scene;
    *run = (simulation){.scene = scene,
                        .tried = tried,
                        .sums = allocated(calloc(1, sizeof(tally))),
                        .arrivals = {random_bits(seeds)},
                        .next_arrival = AGAIN_UNLIMITED,
                        .next_neighbour = has_neighbour(scene) ? FAULT_BEGINS : AGAIN_UNLIMITED};
    run->sums->scene = scene;
    run->inner_seeds = (random_source){~run->arrivals.state};
    run->server = (server){.scene = scene, .random = {random_bits(seeds)}, .tokens = INFINITY};
    run->service = (service){.scene = scene,
                             .random = run->server.random,
                             .has_guard = tried->limit != AGAIN_UNLIMITED,
                             .load = scene->is_proxied ? run->sums : NULL};
    again_concurrency_init(
        &run->service.guard,
        &(again_concurrency_settings){.limit = tried->limit, .queue_timeout = work->queue_timeout});
    again_rate_init(&run->rate, &tried->rate);
    again_hedge_init(&run->hedge, &(again_hedge_settings){.delay = tried->hedge_delay});
    run->queue_timeout = work->queue_timeout;
    open_budgets_and_breakers(run);
    if (scene->rate)
        schedule_arrival(run);
    for (int64_t client = 0; !scene->rate && client < scene->clients; client++)
        if (is_batch(scene))
            continue_batch(run, client);
        else
            begin_call(run, client);
}

static void close_simulation(simulation *run, variant *tried)
{
    tally_run(run->sums, run->last_affected, run->now);
    again_concurrency_status guard;
    again_concurrency_read(&run->service.guard, &guard);
    run->sums->refusals += guard.refused;
    if (has_workers(run->scene))
        run->sums->possible_answers += service_possible_answers(&run->service);
    record_run(tried, run->sums);
    free(run->sums);
    service_close(&run->service);
    for (caller *next; run->free_list; run->free_list = next) {
        next = run->free_list->next_free;
        free(run->free_list);
    }
    free(run->heap.events);
    free(run->hedge_timers.events);
    free(run->timeouts.events);
    free(run->budgets);
    free(run->breakers);
}

typedef struct progress_report {
    progress_function *show;
    void *context;
    double runs_done, runs;
} progress_report;

static double share_done(const simulation *run)
{
    if (is_batch(run->scene))
        return (double)run->calls / (double)run->scene->calls;
    return fmin((double)run->now / (double)(arrivals_end(run->scene) + AGAIN_SECONDS(10)), 1);
}

/* False if it has grown too large. */
static bool run_simulation(simulation *run, const progress_report *report)
{
    for (int64_t events = 0; handle_next_event(run); events++) {
        if (events % EVENTS_PER_CHECK != 0)
            continue;
        report->show(report->context, (report->runs_done + share_done(run)) / report->runs);
        if (run->attempts > MOST_ATTEMPTS || run->waits > MOST_WAITS ||
            run->callers > MOST_IN_FLIGHT ||
            (int64_t)(run->heap.count + run->timeouts.count) + run->service.requests >
                MOST_IN_FLIGHT)
            return false;
    }
    return true;
}

const variant *simulate(study *work, progress_function *show_progress, void *context)
{
    static simulation run; /* not freed if it grows too large, since the program then ends */
    progress_report report = {show_progress, context, 0,
                              (double)work->count * (double)work->scene.runs};
    for (variant *tried = work->variants; tried < work->variants + work->count; tried++) {
        tried->sums = allocated(calloc(1, sizeof(tally)));
        tried->sums->scene = &work->scene;
        random_source seeds = {work->seed};
        for (int64_t i = 0; i < work->scene.runs; i++, report.runs_done++) {
            open_simulation(&run, work, tried, &seeds);
            if (!run_simulation(&run, &report))
                return tried;
            close_simulation(&run, tried);
        }
    }
    return NULL;
}
