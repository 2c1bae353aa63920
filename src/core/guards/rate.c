/* Spaces attempts evenly, in order of arrival, with no lock and no list of waiting calls.
 *
 * Spacing: one shared word holds the instant of the next attempt. From that instant on, the call
 * that moves the word forward by one interval may send. No call reserves a later instant, so a
 * pause or a new rate applies at once to all that wait.
 *
 * Order: a call that has to wait takes a numbered ticket. For each ticket ahead of its own, it
 * waits a short extra time, the stagger, before it tries to move the word. So the first in the
 * queue normally wins. If its process has died, the second goes one stagger later.
 *
 * Leaving: a ticket cannot be removed from the middle of the queue. Such departed tickets are
 * counted, and the extra wait shrinks in proportion. Otherwise callers who hang up quickly would
 * add staggers faster than time passes, and no call would ever be sent. */
#include "rate.h"

#include "auto_rate.h"
#include "rate_quota.h"
#include "rate_tokens.h"

/* The stagger is this fraction of the interval, up to a limit. */
enum { STAGGERS_IN_INTERVAL = 8 };
#define LONGEST_STAGGER AGAIN_MS(50)
/* Timers fire late, which would lower the rate. So a call that has waited may count as sent up
 * to this much earlier than it was. */
#define LATENESS AGAIN_MS(10)
/* Once a burst is spent the server has no room either, and an attempt that travels a little faster
 * than the others would be throttled. So queued calls leave this much of the burst unused. */
#define BURST_MARGIN AGAIN_MS(20)
/* A turn can come sooner than expected, so those who wait look again this often. */
#define LONGEST_SLEEP AGAIN_MS(250)
enum { LATENCY_WEIGHT = 8 };
/* No rate or pause leads to a wait of this length, and no queue is this long. */
#define IMPOSSIBLE_WAIT AGAIN_SECONDS(30 * INT64_C(86400))
#define IMPOSSIBLE_QUEUE (INT64_C(1) << 32)

/* Rounded up, to keep the bound. 0 if there is no limit. */
static again_ns interval_of(double per_second)
{
    return per_second > 0 ? (again_ns)(1e9 / per_second + 0.999) : 0;
}

static again_ns earlier_by(again_ns instant, again_ns amount)
{
    return instant < INT64_MIN + amount ? INT64_MIN : instant - amount;
}

static void forget_instants(again_rate_state *rate)
{
    word_store(&rate->next_at, 0);
    word_store(&rate->paused_until, 0);
    word_store(&rate->learnt.ceiling, 0);
    word_store(&rate->learnt.wave_at, 0);
    word_store(&rate->quota.noted_at, 0);
    word_store(&rate->quota.resets_at, 0);
    word_store(&rate->has_windows, 0);
    again_tokens_forget(&rate->tokens);
}

/* A file outlasts a reboot, after which the clock begins again and its instants mean nothing. */
static void note_time(again_rate_state *rate, again_ns now)
{
    again_ns latest = instant_load(&rate->latest);
    bool has_rebooted = time_between(now, latest) > CLOCK_SPREAD;
    if (has_rebooted)
        forget_instants(rate);
    if (has_rebooted || time_between(latest, now) >= AGAIN_SECONDS(1))
        word_store(&rate->latest, instant_word(now));
}

/* A server that counts in fixed windows accepts one burst in each, and nothing that the rate earns
 * while the burst is being sent. The end of its last pause was the start of a window, so that tells
 * in which window the next attempt fits. A host in a fleet cannot count the others' attempts. */
static again_ns next_window_with_room(const again_rate_state *rate, double share)
{
    again_ns start = instant_load(&rate->paused_until);
    if (!word_load(&rate->has_windows) || share < 1 || rate->settings.burst <= 1)
        return start;
    uint64_t wave_end = word_load(&rate->learnt.wave_end);
    int64_t sent = max64((int64_t)(word_load(&rate->sent) - wave_end), 0);
    int64_t in_full_windows = sent - sent % rate->settings.burst;
    return saturating_add(
        start, saturating_multiply(interval_of(rate->settings.per_second), in_full_windows));
}

/* The instant until which the server wants no attempt. */
static again_ns pause_end(const again_rate_state *rate, double share)
{
    return max64(next_window_with_room(rate, share),
                 again_quota_allows_at(&rate->quota, word_load(&rate->sent) + 1));
}

/* The guard's state as one call sees it at one instant. */
typedef struct rate_view {
    uint64_t next_word;
    double share; /* of a fleet's rate */
    again_ns interval;
    again_ns stagger;
    again_ns pause_end;
    again_ns next;        /* the instant of the next attempt, without a burst */
    again_ns opens;       /* when the first in the queue may go */
    int64_t ahead;        /* tickets before this call's; negative if it was passed over */
    double waiting_ahead; /* how many of those still wait, if departures are spread evenly */
} rate_view;

static double still_waiting(const again_rate_state *rate, int64_t ahead)
{
    uint64_t departed = word_load(&rate->departed);
    if (departed == 0 || ahead <= 0)
        return (double)max64(ahead, 0);
    uint64_t length = word_load(&rate->tickets) - word_load(&rate->front);
    return departed < length ? (double)ahead * (double)(length - departed) / (double)length : 0;
}

/* `each` for every call that waits ahead of this one. */
static again_ns time_for_those_ahead(rate_view seen, again_ns each)
{
    double time = (double)each * seen.waiting_ahead;
    return time < (double)AGAIN_UNLIMITED ? (again_ns)time : AGAIN_UNLIMITED;
}

/* How far ahead of their even spacing attempts may go. */
static again_ns burst_time(const again_rate_state *rate)
{
    if (rate->settings.burst <= 1)
        return 0;
    double given = rate->settings.per_second;
    again_ns interval = interval_of(given != 0 ? given : again_auto_rate_ceiling(rate));
    return saturating_multiply(interval, rate->settings.burst - 1);
}

static rate_view view_rate(const again_rate_state *rate, const again_turn *turn, again_ns now)
{
    double share = host_share(rate, now);
    token_turn tokens = again_tokens_next_turn(&rate->tokens);
    rate_view seen = {.next_word = word_load(&rate->next_at),
                      .share = share,
                      .interval = interval_of(again_auto_rate(rate, now) * share),
                      .pause_end = max64(pause_end(rate, share), tokens.at)};
    again_ns pace =
        max64(seen.interval, max64(again_quota_interval(&rate->quota), tokens.interval));
    seen.stagger = min64(pace / STAGGERS_IN_INTERVAL, LONGEST_STAGGER);
    uint64_t earlier_tickets = turn->ticket ? turn->ticket - 1 : word_load(&rate->tickets);
    seen.ahead = (int64_t)(earlier_tickets - word_load(&rate->front));
    if (!turn->ticket)
        seen.ahead = max64(seen.ahead, 0);
    seen.waiting_ahead = still_waiting(rate, seen.ahead);

    /* A throttle shows that the server has no room, so it uses up the burst. */
    again_ns burst = burst_time(rate);
    again_ns after_throttle = saturating_add(instant_load(&rate->learnt.wave_at), seen.interval);
    seen.next = max64(word_instant(seen.next_word), saturating_add(after_throttle, burst));
    if (turn->ticket || seen.ahead > 0)
        burst = max64(burst - BURST_MARGIN, 0);
    seen.opens = max64(earlier_by(seen.next, burst), seen.pause_end);
    return seen;
}

/* A damaged file must not stop all calls for years. What the guard has learnt is soon learnt again,
 * so it starts afresh. */
static rate_view view_and_repair(again_rate_state *rate, const again_turn *turn, again_ns now)
{
    rate_view seen = view_rate(rate, turn, now);
    if (scaled_time(time_between(now, seen.opens), seen.share) < IMPOSSIBLE_WAIT &&
        seen.ahead < IMPOSSIBLE_QUEUE)
        return seen;
    forget_instants(rate);
    word_store(&rate->front, word_load(&rate->tickets));
    return view_rate(rate, turn, now);
}

/* A call that a later ticket has overtaken may try even before the first in the queue. */
static again_ns may_try_at(rate_view seen)
{
    if (seen.ahead < 0)
        return max64(earlier_by(seen.opens, seen.stagger), seen.pause_end);
    return saturating_add(seen.opens, time_for_those_ahead(seen, seen.stagger));
}

/* False if another call took the instant first. */
static bool take_instant(again_rate_state *rate, rate_view seen, bool has_waited, again_ns now)
{
    if (seen.interval == 0)
        return true;
    again_ns made_up = has_waited ? max64(LATENESS, seen.interval / STAGGERS_IN_INTERVAL) : 0;
    again_ns instant = max64(max64(seen.next, seen.pause_end), earlier_by(now, made_up));
    return word_cas(&rate->next_at, &seen.next_word,
                    instant_word(saturating_add(instant, seen.interval)));
}

/* Moves the front of the queue, and takes the tickets that it skips off the departed count. If
 * some had not departed, the count is too low, which only makes waits a little longer. The count
 * never exceeds the queue's length, so an error does not last. */
static void move_front(again_rate_state *rate, uint64_t front, int64_t passed_over)
{
    word_raise(&rate->front, front);
    for (uint64_t seen = word_load(&rate->departed); seen != 0;) {
        int64_t length = (int64_t)(word_load(&rate->tickets) - word_load(&rate->front));
        int64_t left = min64((int64_t)(seen - (uint64_t)passed_over), length);
        if (word_cas(&rate->departed, &seen, (uint64_t)max64(left, 0)))
            return;
    }
}

static void number_attempt(again_rate_state *rate, again_turn *turn, again_ns now)
{
    *turn = (again_turn){.attempt = word_add(&rate->sent, 1), .since = now};
    again_auto_rate_note_attempt(rate, now);
    again_tokens_note_attempt(&rate->tokens, now);
}

static void record_start(again_rate_state *rate, again_turn *turn, rate_view seen, again_ns now)
{
    if (turn->ticket || seen.ahead > 0)
        move_front(rate, turn->ticket ? turn->ticket : word_load(&rate->tickets),
                   max64(seen.ahead, 0));
    number_attempt(rate, turn, now);
}

static again_ns expected_turn(const again_rate_state *rate, rate_view seen, again_ns now)
{
    again_ns interval =
        again_auto_rate_is_doubling(rate) ? interval_of(rate->settings.per_second) : seen.interval;
    again_ns queue = time_for_those_ahead(seen, interval);
    again_ns turn = max64(saturating_add(max64(seen.opens, now), queue), may_try_at(seen));
    if (seen.share == 1)
        return turn;
    /* In a fleet, a host's share grows once it has a queue. So estimate the wait at the fleet's
     * whole rate, or calls would be refused that could go in time. */
    again_ns resumes = max64(seen.pause_end, now);
    return saturating_add(resumes, scaled_time(time_between(resumes, turn), seen.share));
}

/* If calls joined whenever their turn came just before their deadline, a full queue would send
 * each with no time left for its answer. So a call needs twice the usual latency to spare when
 * it joins, and once that to stay. */
static bool is_too_late(const again_rate_state *rate, const again_turn *turn,
                        const again_turn_limits *limits, again_ns expected)
{
    again_ns latency = (again_ns)(word_load(&rate->latency) & INT64_MAX);
    again_ns spare = turn->ticket ? latency : saturating_multiply(latency, 2);
    return time_between(turn->since, expected) > limits->queue_timeout ||
           (limits->deadline != AGAIN_UNLIMITED &&
            saturating_add(expected, spare) >= limits->deadline);
}

again_action again_rate_take_turn(again_rate *handle, again_turn *turn,
                                  const again_turn_limits *limits, again_ns now,
                                  again_turn_wait *wait)
{
    again_rate_state *rate = rate_state(handle);
    note_time(rate, now);
    rate_view seen = view_and_repair(rate, turn, now);
    for (; now >= may_try_at(seen); seen = view_rate(rate, turn, now)) {
        if (take_instant(rate, seen, turn->ticket != 0, now)) {
            record_start(rate, turn, seen, now);
            return AGAIN_GO;
        }
    }
    if (!turn->ticket)
        turn->since = now;
    if (limits->waits_out_pauses)
        turn->since = max64(turn->since, seen.pause_end);
    wait->expected = expected_turn(rate, seen, now);
    wait->ask_again = min64(may_try_at(seen), saturating_add(now, LONGEST_SLEEP));
    if (time_between(now, seen.pause_end) > limits->longest_pause ||
        is_too_late(rate, turn, limits, wait->expected)) {
        word_add(&rate->refused, 1);
        again_rate_leave(handle, turn);
        return AGAIN_STOP;
    }
    if (!turn->ticket)
        turn->ticket = word_add(&rate->tickets, 1);
    return AGAIN_WAIT;
}

bool again_rate_take_free_turn(again_rate *handle, again_turn *turn, again_ns now)
{
    again_rate_state *rate = rate_state(handle);
    rate_view seen = view_rate(rate, turn, now);
    if (seen.waiting_ahead > 0 || now < seen.opens || !take_instant(rate, seen, false, now))
        return false;
    record_start(rate, turn, seen, now);
    return true;
}

void again_rate_number_attempt(again_rate *handle, again_turn *turn, again_ns now)
{
    number_attempt(rate_state(handle), turn, now);
}

void again_rate_count_attempt(again_rate *handle, again_turn *turn, again_ns now)
{
    again_rate_state *rate = rate_state(handle);
    number_attempt(rate, turn, now);
    /* It did not keep to the rate, so its throttle must not count as a new wave. */
    if (again_rate_holds_back(handle, now))
        word_store(&rate->learnt.wave_end, turn->attempt);
}

/* A ticket at either end of the queue is taken out. One in the middle is passed over later. */
void again_rate_leave(again_rate *handle, again_turn *turn)
{
    again_rate_state *rate = rate_state(handle);
    uint64_t before = turn->ticket - 1, last = turn->ticket;
    if (turn->ticket > word_load(&rate->front) && !word_cas(&rate->front, &before, turn->ticket) &&
        !word_cas(&rate->tickets, &last, turn->ticket - 1))
        word_add(&rate->departed, 1);
    turn->ticket = 0;
}

/* Racing writers can lose a sample, which does an average no harm. */
void again_rate_note_answer(again_rate *handle, const again_turn *turn, again_ns now)
{
    shared_word *latency = &rate_state(handle)->latency;
    uint64_t mean = word_load(latency), sample = (uint64_t)time_between(turn->since, now);
    word_store(latency, mean ? mean - mean / LATENCY_WEIGHT + sample / LATENCY_WEIGHT : sample);
}

void again_rate_note_throttle(again_rate *handle, const again_turn *turn, again_ns wait,
                              again_ns now)
{
    word_add(&rate_state(handle)->throttles, 1);
    again_rate_learn_from_throttle(handle, turn, wait, now);
}

void again_rate_learn_from_throttle(again_rate *handle, const again_turn *turn, again_ns wait,
                                    again_ns now)
{
    again_rate_state *rate = rate_state(handle);
    /* If too few tokens are left, their quota explains the throttle and already sets the pace. */
    if (again_tokens_next_turn(&rate->tokens).at <= now)
        again_auto_rate_note_throttle(rate, turn->attempt, wait, now);
    again_quota_note_throttle(&rate->quota, turn->attempt, wait, now);
    if (wait > 0)
        word_raise(&rate->paused_until,
                   instant_word(saturating_add(now, min64(wait, LONGEST_RATE_PAUSE))));
}

void again_rate_note_quota(again_rate *handle, const again_turn *turn, int64_t remaining,
                           again_ns reset_after, again_ns now)
{
    again_quota_note(&rate_state(handle)->quota, turn->attempt, remaining, reset_after, now);
}

void again_rate_note_tokens(again_rate *handle, const again_turn *turn,
                            const again_token_report *report, again_ns now)
{
    again_rate_state *rate = rate_state(handle);
    int64_t sent_since = max64((int64_t)(word_load(&rate->sent) - turn->attempt), 0);
    again_tokens_note(&rate->tokens, report,
                      (token_attempt){turn->attempt, turn->since, sent_since}, now);
}

bool again_rate_holds_back(const again_rate *handle, again_ns now)
{
    const again_rate_state *rate = const_rate_state(handle);
    return again_auto_rate(rate, now) != rate->settings.per_second ||
           max64(pause_end(rate, 1), again_tokens_next_turn(&rate->tokens).at) > now;
}

bool again_rate_was_spent_by(const again_rate *handle, const again_turn *turn)
{
    const known_quota *quota = &const_rate_state(handle)->quota;
    return word_load(&quota->source) == turn->attempt && word_load(&quota->last) == turn->attempt;
}

void again_rate_end_pause(again_rate *handle, const again_turn *turn, again_ns now)
{
    again_rate_state *rate = rate_state(handle);
    if (instant_load(&rate->paused_until) > now)
        word_store(&rate->paused_until, instant_word(now));
    if (word_load(&rate->quota.source) < turn->attempt)
        word_store(&rate->quota.resets_at, 0);
}

void again_rate_read(const again_rate *handle, again_ns now, again_rate_status *out)
{
    const again_rate_state *rate = const_rate_state(handle);
    rate_view seen = view_rate(rate, &(again_turn){0}, now);
    *out = (again_rate_status){
        .settings = rate_settings_of(rate),
        .per_second = again_auto_rate(rate, now) * seen.share,
        .pause = time_between(now, seen.pause_end),
        .queued = now >= may_try_at(seen) ? 0 : (int64_t)(seen.waiting_ahead + 0.5),
        .attempts = (int64_t)word_load(&rate->sent),
        .throttles = (int64_t)word_load(&rate->throttles),
        .refused = (int64_t)word_load(&rate->refused)};
}
