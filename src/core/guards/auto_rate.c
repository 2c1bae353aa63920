/* Learns a server's rate limit from its throttles.
 *
 * There is no limit until the first throttle. The rate then starts below what the server had
 * just accepted, and doubles. Attempts that were in flight together are throttled together. Such
 * a group is called a wave, and counts once. Each later wave sets a ceiling: the server's limit,
 * as estimated. The rate resumes below the ceiling, stays just under it for a while, and then
 * grows ever faster, as TCP's CUBIC does. That finds a limit which has risen, and ends one which
 * is gone.
 *
 * A rate that the user gave is the most that is sent. If the server throttles even that, the
 * same rules find a lower one.
 *
 * In a fleet the rate and the ceiling are those of all hosts. So each attempt of this host
 * counts as 1/share attempts. */
#include "auto_rate.h"

enum { SECOND_BITS = 32 };

/* Doubling starts at this fraction of the ceiling. */
#define FIRST_FRACTION 0.7
/* A new ceiling lies between these fractions of the rate that was being sent. */
#define DEEPEST_CUT 0.5
#define MILDEST_CUT 0.95
/* A server that accepts this fraction of a burst may be counting in fixed windows. */
#define MOST_OF_BURST 0.75
/* The curve starts DIP below the plateau, a fraction of the ceiling, and rises to it quickly. By
 * PLATEAU_STEPS it has about doubled. */
#define PLATEAU 0.98
#define DIP 0.15
#define PLATEAU_STEPS 25.0
/* A step of the curve is a second. At a low rate it is the time of a few attempts. */
#define ATTEMPTS_IN_STEP 2.0
#define LONGEST_STEP 4.0
/* Growth by this factor without a throttle ends the limit. */
#define NO_LIMIT_FACTOR 1000.0
#define LOWEST_CEILING (1.0 / 60)

static again_ns resumed_at(const again_rate_state *rate)
{
    return max64(instant_load(&rate->learnt.wave_at), instant_load(&rate->paused_until));
}

static double doubled(double seconds)
{
    unsigned whole = (unsigned)within(seconds, 0, 32);
    return FIRST_FRACTION * (double)(UINT64_C(1) << whole) * (1 + seconds - whole);
}

static double cubic(double steps)
{
    double probe = steps / PLATEAU_STEPS;
    return PLATEAU - DIP / (1 + steps * steps) + probe * probe * probe;
}

bool again_auto_rate_is_doubling(const again_rate_state *rate)
{
    return word_load(&rate->learnt.ceiling) && !word_load(&rate->learnt.has_cut);
}

double again_auto_rate_ceiling(const again_rate_state *rate)
{
    double ceiling = number_load(&rate->learnt.ceiling);
    return ceiling >= LOWEST_CEILING && ceiling <= HIGHEST_RATE ? ceiling : 0;
}

static double learnt_rate_at(const again_rate_state *rate, again_ns now)
{
    double ceiling = again_auto_rate_ceiling(rate);
    if (ceiling == 0)
        return 0;
    double seconds = in_seconds(time_between(resumed_at(rate), now));
    double step = within(ATTEMPTS_IN_STEP / ceiling, 1, LONGEST_STEP);
    double factor = again_auto_rate_is_doubling(rate) ? doubled(seconds) : cubic(seconds / step);
    return factor < NO_LIMIT_FACTOR ? within(ceiling * factor, 0, HIGHEST_RATE) : 0;
}

double again_auto_rate(const again_rate_state *rate, again_ns now)
{
    double given = rate->settings.per_second, learnt = learnt_rate_at(rate, now);
    return given != 0 && (learnt == 0 || learnt > given) ? given : learnt;
}

/* ---- The attempts of the last second ---- */

static uint64_t second_of(again_ns now)
{
    return instant_word(now) / AGAIN_SECONDS(1);
}

void again_auto_rate_note_attempt(again_rate_state *rate, again_ns now)
{
    learnt_rate *learnt = &rate->learnt;
    for (uint64_t seen = word_load(&learnt->this_second);;) {
        uint64_t word = seen;
        int64_t passed = stamp_distance(word, second_of(now), SECOND_BITS);
        /* Another caller's clock may be just past the second's end. */
        bool is_same = passed == 0 || passed == -1;
        uint64_t wanted =
            (is_same ? word : low_bits(second_of(now), SECOND_BITS)) + (UINT64_C(1) << SECOND_BITS);
        if (!word_cas(&learnt->this_second, &seen, wanted))
            continue;
        if (!is_same)
            word_store(&learnt->last_second, passed == 1 ? word >> SECOND_BITS : 0);
        return;
    }
}

double again_auto_rate_recent_attempts(const again_rate_state *rate, again_ns now)
{
    const learnt_rate *learnt = &rate->learnt;
    uint64_t word = word_load(&learnt->this_second);
    double count = (double)(word >> SECOND_BITS);
    double overlap = 1 - in_seconds((again_ns)(instant_word(now) % AGAIN_SECONDS(1)));
    int64_t passed = stamp_distance(word, second_of(now), SECOND_BITS);
    if (passed <= 0)
        return count + overlap * (double)word_load(&learnt->last_second);
    return passed == 1 ? overlap * count : 0;
}

/* ---- Throttles ---- */

/* At a low rate one second holds too few attempts to go by, but the time since the last wave does.
 */
static double accepted_rate(const learnt_rate *learnt, double last_second, double since_wave,
                            again_ns now)
{
    again_ns time = max64(time_between(instant_load(&learnt->wave_at), now), AGAIN_SECONDS(1));
    return within(last_second, since_wave / in_seconds(time), HIGHEST_RATE);
}

/* The first ceiling was the count of attempts sent, and should be the count accepted. So each
 * further throttle of that wave lowers it by one. */
static void join_wave(again_rate_state *rate, double share)
{
    if (again_auto_rate_is_doubling(rate))
        number_store(&rate->learnt.ceiling,
                     within(number_load(&rate->learnt.ceiling) - 1 / share, 1, HIGHEST_RATE));
}

/* A limit that is counted in fixed windows accepts a whole burst, and then asks for about the time
 * that the burst takes to earn. The given rate is right then, and the pause is all that it needs.
 */
static bool is_end_of_window(const stored_rate_settings *given, double since_wave, again_ns wait)
{
    double half_burst = (double)given->burst / 2, earned = in_seconds(wait) * given->per_second;
    return given->burst > 1 && since_wave >= MOST_OF_BURST * (double)given->burst &&
           earned >= half_burst && earned <= 3 * half_burst;
}

void again_auto_rate_note_throttle(again_rate_state *rate, uint64_t attempt, again_ns wait,
                                   again_ns now)
{
    learnt_rate *learnt = &rate->learnt;
    double share = host_share(rate, now);
    uint64_t wave_end = word_load(&learnt->wave_end);
    if (attempt <= wave_end || !word_cas(&learnt->wave_end, &wave_end, word_load(&rate->sent))) {
        join_wave(rate, share);
        return;
    }
    double since_wave = (double)(attempt - wave_end - 1) / share;
    bool has_windows = is_end_of_window(&rate->settings, since_wave, wait);
    word_store(&rate->has_windows, has_windows);
    if (has_windows)
        return;
    double sending = again_auto_rate(rate, now);
    double ceiling = (again_auto_rate_recent_attempts(rate, now) - 1) / share;
    /* If nothing was accepted since the last wave, the server may be down for all rates. Doubling
     * comes back from that quickly. */
    bool is_down = sending != 0 && attempt == wave_end + 1;
    if (is_down)
        ceiling = DEEPEST_CUT * sending;
    else if (sending != 0)
        ceiling = within(accepted_rate(learnt, ceiling, since_wave, now), DEEPEST_CUT * sending,
                         MILDEST_CUT * sending);
    bool starts_over = sending == 0 || is_down;
    word_store(&learnt->wave_at, instant_word(now));
    number_store(&learnt->ceiling, within(ceiling, starts_over ? 1 : LOWEST_CEILING, HIGHEST_RATE));
    word_store(&learnt->has_cut, !starts_over);
}
