/* One rate for the fleet.
 *
 * Each host tells the server its demand, and gets a share of the rate. Nine tenths are divided by
 * demand and the rest equally, so that a quiet host can begin at once. A share grows only by what
 * the other hosts have already given up, so together they never exceed the rate.
 *
 * The longest pause and the latest learnt ceiling go to all hosts. Instants travel as distances
 * from now, so the hosts' clocks need not agree. */
#include "rate_member.h"

#include "member.h"

enum { DEMAND, LEAST_HOSTS, PAUSE, CEILING, HAS_CUT, WAVE_AGE };
enum {
    RESULT_SHARE = RESULT_HOSTS + 1,
    RESULT_PAUSE,
    RESULT_VERSION,
    RESULT_CEILING,
    RESULT_HAS_CUT,
    RESULT_WAVE_AGE
};

/* The weight of the latest exchange in the average of attempts a second. */
#define LATEST_WEIGHT 0.4
/* After the server is back, the other hosts get this long to return before their shares go. */
#define REJOIN_TIME AGAIN_SECONDS(3)

/* The record has `paused_until`, and `ceiling`, `has_cut` and `wave_at` with the `version` that
 * they came in. A host's numbers are its demand and its share. */
static const char script[] = SCRIPT_PRELUDE
    "local demand, hosts, pause = number(0), math.max(number(1), #others + 1), number(2)\n"
    "local ceiling, has_cut, wave_at = number(3), number(4), now - number(5)\n"
    "local total, free = demand, 1e6 * (#others + 1) / hosts\n"
    "for _, host in ipairs(others) do total, free = total + host[1], free - host[2] end\n"
    "local fair = total > 0 and 0.9 * demand / total + 0.1 / hosts or 1 / hosts\n"
    "local share = math.floor(math.max(math.min(1e6 * fair, free), 0))\n"
    "local paused_until = math.max(record.paused_until or 0, pause > 0 and now + pause or 0)\n"
    "save(demand, share, 'paused_until', paused_until)\n"
    "if ceiling > 0 and wave_at > (record.wave_at or 0) - 1000 then\n"
    "  record = {ceiling = ceiling, has_cut = has_cut, wave_at = wave_at,\n"
    "            version = math.max(now, (record.version or 0) + 1)}\n"
    "  for name, value in pairs(record) do redis.call('HSET', key, name, value) end\n"
    "end\n"
    "return {hosts, share, math.max(paused_until - now, 0), record.version or 0,\n"
    "        record.ceiling or 0, record.has_cut or 0, math.max(now - (record.wave_at or now), "
    "0)}\n";

/* The learnt ceiling as raw words, to tell whether it has changed. */
typedef struct ceiling_words {
    uint64_t ceiling, wave_at;
} ceiling_words;

typedef struct rate_notes {
    again_ns looked_at;
    int64_t attempts;  /* at that look */
    double per_second; /* an average */
    again_ns rejoining_until;
    again_ns shared_pause; /* the end of the latest pause that the server knows */
    again_ns sent_pause;
    ceiling_words shared, sent; /* what the server knows, and what it is being told */
    int64_t version;            /* of the fleet's ceiling that the guard has */
} rate_notes;

static ceiling_words ceiling_words_of(const again_rate_state *rate)
{
    return (ceiling_words){word_load(&rate->learnt.ceiling), word_load(&rate->learnt.wave_at)};
}

static bool is_same_ceiling(ceiling_words a, ceiling_words b)
{
    return a.ceiling == b.ceiling && a.wave_at == b.wave_at;
}

double again_fleet_measure_demand(const again_rate *rate, again_ns looked_at, again_ns now,
                                  int64_t *attempts, double *per_second)
{
    again_rate_status status;
    again_rate_read(rate, now, &status);
    double seconds = in_seconds(max64(time_between(looked_at, now), AGAIN_MS(100)));
    double latest = (double)((uint64_t)status.attempts - (uint64_t)*attempts) / seconds;
    *per_second += LATEST_WEIGHT * (latest - *per_second);
    *attempts = status.attempts;
    double demand = *per_second + (double)max64(status.queued, 0);
    return demand < HIGHEST_RATE ? demand : HIGHEST_RATE;
}

static void begin(const exchange *with)
{
    const again_rate_state *rate = rate_state(with->guard);
    *(rate_notes *)with->notes = (rate_notes){.looked_at = with->now,
                                              .attempts = (int64_t)word_load(&rate->sent),
                                              .rejoining_until = INT64_MIN,
                                              .shared_pause = INT64_MIN};
}

static void describe(const exchange *with, int64_t *numbers)
{
    rate_notes *notes = with->notes;
    const again_rate_state *rate = rate_state(with->guard);
    double demand = again_fleet_measure_demand(with->guard, notes->looked_at, with->now,
                                               &notes->attempts, &notes->per_second);
    notes->looked_at = with->now;
    numbers[DEMAND] = (int64_t)(demand * MILLIONTHS);
    numbers[LEAST_HOSTS] = with->now < notes->rejoining_until ? with->hosts : 1;
    /* An instant far ahead is from before a reboot, and the guard has not been used since. */
    bool is_stale = time_between(with->now, instant_load(&rate->latest)) > CLOCK_SPREAD;
    notes->sent_pause = is_stale ? INT64_MIN : pause_asked_for(rate);
    if (notes->sent_pause > notes->shared_pause)
        numbers[PAUSE] =
            min64(time_between(with->now, notes->sent_pause), LONGEST_RATE_PAUSE) / AGAIN_MS(1);
    notes->sent = ceiling_words_of(rate);
    double ceiling = number_load(&rate->learnt.ceiling);
    if (is_stale || is_same_ceiling(notes->sent, notes->shared) ||
        !(ceiling > 0 && ceiling <= HIGHEST_RATE))
        return;
    numbers[CEILING] = (int64_t)(ceiling * MILLIONTHS);
    numbers[HAS_CUT] = word_load(&rate->learnt.has_cut) != 0;
    numbers[WAVE_AGE] = time_between(word_instant(notes->sent.wave_at), with->now) / AGAIN_MS(1);
}

/* The wait for the next attempt was reckoned at the old share, so it is scaled to the new one. */
void again_fleet_set_share(again_rate_state *rate, double share, again_ns now)
{
    share = share < SMALLEST_SHARE ? SMALLEST_SHARE : share < 1 ? share : 1;
    double factor = host_share(rate, now) / share;
    number_store(&rate->fleet_share, share);
    for (uint64_t seen = word_load(&rate->next_at); word_instant(seen) > now;) {
        again_ns wait = scaled_time(time_between(now, word_instant(seen)), factor);
        if (word_cas(&rate->next_at, &seen, instant_word(saturating_add(now, wait))))
            return;
    }
}

static void take_pause(const exchange *with, again_ns pause)
{
    rate_notes *notes = with->notes;
    again_ns end = saturating_add(with->now, min64(pause, LONGEST_RATE_PAUSE));
    notes->shared_pause = max64(notes->shared_pause, notes->sent_pause);
    if (pause == 0 || time_between(notes->shared_pause, end) <= PAUSE_TOLERANCE)
        return;
    word_raise(&rate_state(with->guard)->paused_until, instant_word(end));
    notes->shared_pause = end;
}

static void take_ceiling(const exchange *with, const int64_t *result)
{
    rate_notes *notes = with->notes;
    again_rate_state *rate = rate_state(with->guard);
    notes->shared = notes->sent;
    /* What this host has learnt during the exchange is newer, and goes out with the next one. */
    if (result[RESULT_VERSION] == notes->version || result[RESULT_CEILING] == 0 ||
        !is_same_ceiling(ceiling_words_of(rate), notes->sent))
        return;
    notes->version = result[RESULT_VERSION];
    again_ns age = saturating_multiply(AGAIN_MS(1), result[RESULT_WAVE_AGE]);
    again_ns wave_at = with->now - age;
    /* The attempts in flight belong to that wave, so their throttles must not cut again. */
    if (time_between(word_instant(notes->sent.wave_at), wave_at) > PAUSE_TOLERANCE) {
        word_store(&rate->learnt.wave_end, word_load(&rate->sent));
        word_store(&rate->learnt.wave_at, instant_word(wave_at));
    }
    number_store(&rate->learnt.ceiling, (double)result[RESULT_CEILING] / MILLIONTHS);
    word_store(&rate->learnt.has_cut, result[RESULT_HAS_CUT] != 0);
    notes->shared = ceiling_words_of(rate);
}

static void apply(const exchange *with, const int64_t *result)
{
    again_fleet_set_share(rate_state(with->guard), (double)result[RESULT_SHARE] / MILLIONTHS,
                          with->now);
    take_pause(with, saturating_multiply(AGAIN_MS(1), result[RESULT_PAUSE]));
    take_ceiling(with, result);
}

static void keep_equal_share(const exchange *with)
{
    rate_notes *notes = with->notes;
    notes->rejoining_until = saturating_add(with->now, REJOIN_TIME);
    /* A share that an earlier process left in a file is a better guess than the whole rate. */
    if (with->hosts > 1)
        again_fleet_set_share(rate_state(with->guard), 1 / (double)with->hosts, with->now);
}

static shared_word *lease_of(void *guard)
{
    return &rate_state(guard)->fleet_lease;
}

const member_kind again_fleet_rate_kind = {
    "rate", script,   USUAL_NUMBERS, sizeof(rate_notes), lease_of,
    begin,  describe, apply,         keep_equal_share};
