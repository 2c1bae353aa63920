/* What each caller's throttles have taught, for the whole fleet.
 *
 * Each host posts its news: a row for each of the limited callers that it has served most lately.
 * It gets the other hosts' rows, and takes any longer pause or later ceiling from them. A caller's
 * rate is divided by the hosts' demand for it.
 *
 * The server only holds the latest news of each host, so its record has a bounded size. A host
 * posts only what it learnt itself. Otherwise a pause would grow with each round trip. */
#include "../core/guards/caller_table.h"
#include "member.h"
#include "rate_member.h"

/* Ceilings and demand are in millionths, and times in milliseconds. */
enum { NAME, KIND, DEMAND, PAUSE, CEILING, HAS_CUT, WAVE_AGE, COLUMNS };
enum { MOST_ROWS = 512, MOST_OWN_ROWS = 64, LEAST_OWN_ROWS = 4 };

_Static_assert(MOST_OWN_ROWS *COLUMNS <= MOST_SENT_NUMBERS, "a row would be cut");

/* By this time after a throttle, `auto` has no limit again. */
#define CEILING_LIFETIME AGAIN_SECONDS(300)

/* The record has a field "news:host:ID" for each host: the time of posting, and then its rows. The
 * script ages each row's pause and wave by the time since. Its 7 and 512 are COLUMNS and MOST_ROWS.
 */
static const char script[] = SCRIPT_PRELUDE
    "local result, gone = {#others + 1}, {[me] = true}\n"
    "for _, name in ipairs(silent) do\n"
    "  gone[name] = true\n"
    "  redis.call('HDEL', key, 'news:' .. name)\n"
    "end\n"
    "for i = 1, #fields, 2 do\n"
    "  if fields[i]:sub(1, 5) == 'news:' and not gone[fields[i]:sub(6)] then\n"
    "    local words = fields[i + 1]:gmatch('%d+')\n"
    "    local age = math.max(now - (words() or now), 0)\n"
    "    for name in words do\n"
    "      if name == '0' or #result > 7 * 512 then break end\n"
    "      local row = {tonumber(name)}\n"
    "      for column = 2, 7 do row[column] = tonumber(words() or 0) end\n"
    "      row[4], row[7] = math.max(row[4] - age, 0), row[7] + age\n"
    "      for _, value in ipairs(row) do result[#result + 1] = value end\n"
    "    end\n"
    "  end\n"
    "end\n"
    "save(0, 0, 'news:' .. me, string.format('%.0f ', now) .. table.concat(ARGV, ' ', 2))\n"
    "return result\n";

typedef struct callers_notes {
    again_ns looked_at;
} callers_notes;

static bool has_ceiling(const again_rate_state *rate, again_ns now)
{
    again_ns resumed =
        max64(instant_load(&rate->learnt.wave_at), instant_load(&rate->paused_until));
    return word_load(&rate->learnt.ceiling) && time_between(resumed, now) < CEILING_LIFETIME;
}

/* False if there is nothing to say. */
static bool write_row(const caller_entry *entry, again_ns now, int64_t row[COLUMNS])
{
    const again_rate_state *rate = const_rate_state(&entry->rate);
    again_ns pause_end = pause_asked_for(rate), wave_at = instant_load(&rate->learnt.wave_at);
    if (pause_end != entry->fleet.taken_pause)
        row[PAUSE] = time_between(now, pause_end) / AGAIN_MS(1);
    if (has_ceiling(rate, now)) {
        row[DEMAND] = (int64_t)(entry->fleet.demand * MILLIONTHS);
        if (wave_at != entry->fleet.taken_wave) {
            row[CEILING] = (int64_t)(number_load(&rate->learnt.ceiling) * MILLIONTHS);
            row[HAS_CUT] = word_load(&rate->learnt.has_cut) != 0;
            row[WAVE_AGE] = time_between(wave_at, now) / AGAIN_MS(1);
        }
    }
    if (!row[PAUSE] && !row[DEMAND] && !row[CEILING])
        return false;
    row[NAME] = (int64_t)entry->name;
    row[KIND] = entry->kind_count ? entry->kinds[entry->kind_count - 1] : 0;
    return true;
}

static void describe(const exchange *with, int64_t *numbers)
{
    callers_notes *notes = with->notes;
    int64_t room = min64(max64(MOST_ROWS / with->hosts, LEAST_OWN_ROWS), MOST_OWN_ROWS);
    caller_table *table = lock_callers(with->guard);
    for (caller_entry *entry = entry_at(table, table->taught.newest); entry;
         entry = entry_at(table, entry->older)) {
        caller_fleet_notes *kept = &entry->fleet;
        kept->demand = again_fleet_measure_demand(&entry->rate, notes->looked_at, with->now,
                                                  &kept->attempts, &kept->per_second);
        kept->others_demand = 0;
        if (room > 0 && write_row(entry, with->now, numbers)) {
            numbers += COLUMNS;
            room--;
        }
    }
    unlock_callers(table);
    notes->looked_at = with->now;
}

static void take_pause(caller_entry *entry, const int64_t row[COLUMNS], again_ns now)
{
    again_rate_state *rate = rate_state(&entry->rate);
    again_ns end = now + min64(saturating_multiply(AGAIN_MS(1), row[PAUSE]), LONGEST_RATE_PAUSE);
    again_ns known = max64(pause_asked_for(rate), entry->fleet.taken_pause);
    if (row[PAUSE] == 0 || time_between(known, end) <= PAUSE_TOLERANCE)
        return;
    if (known <= now)
        entry->throttled_at = now;
    entry->tested_at = now;
    word_store(&rate->paused_until, instant_word(end));
    entry->fleet.taken_pause = end;
}

static void take_ceiling(caller_entry *entry, const int64_t row[COLUMNS], again_ns now)
{
    again_rate_state *rate = rate_state(&entry->rate);
    again_ns own = instant_load(&rate->learnt.wave_at);
    again_ns wave_at = now - saturating_multiply(AGAIN_MS(1), row[WAVE_AGE]);
    bool is_later = time_between(own, wave_at) > PAUSE_TOLERANCE;
    /* Further throttles of one wave correct its ceiling. */
    bool is_update =
        own == entry->fleet.taken_wave && time_between(wave_at, own) <= PAUSE_TOLERANCE;
    if (row[CEILING] == 0 || !(is_later || is_update))
        return;
    if (is_later) {
        word_store(&rate->learnt.wave_end, word_load(&rate->sent));
        word_store(&rate->learnt.wave_at, instant_word(wave_at));
        entry->fleet.taken_wave = wave_at;
    }
    number_store(&rate->learnt.ceiling, (double)row[CEILING] / MILLIONTHS);
    word_store(&rate->learnt.has_cut, row[HAS_CUT] != 0);
}

static void take_row(caller_table *table, const int64_t row[COLUMNS], again_ns now)
{
    caller_entry *entry = again_caller_find(table, (uint64_t)row[NAME]);
    if (!entry)
        entry = again_caller_use(table, (uint64_t)row[NAME]);
    if (!entry->is_taught)
        again_caller_mark_taught(table, entry);
    if (row[KIND])
        again_caller_add_kind(entry, (uint32_t)row[KIND]);
    take_pause(entry, row, now);
    take_ceiling(entry, row, now);
    entry->fleet.others_demand += (double)row[DEMAND] / MILLIONTHS;
}

/* As with the shared rate, a tenth is divided equally, so that a quiet host can begin at once. */
static void divide_rate(caller_entry *entry, const exchange *with)
{
    again_rate_state *rate = rate_state(&entry->rate);
    double equal = 1 / (double)with->hosts,
           total = entry->fleet.demand + entry->fleet.others_demand;
    double share =
        total * MILLIONTHS >= 1 ? 0.9 * entry->fleet.demand / total + 0.1 * equal : equal;
    again_fleet_set_share(rate, has_ceiling(rate, with->now) ? share : 1, with->now);
    word_store(&rate->fleet_lease, instant_word(with->now));
}

static void apply(const exchange *with, const int64_t *result)
{
    caller_table *table = lock_callers(with->guard);
    const int64_t *row = result + RESULT_HOSTS + 1;
    for (int count = 0; count < MOST_ROWS && row[NAME]; count++, row += COLUMNS)
        take_row(table, row, with->now);
    for (caller_entry *entry = entry_at(table, table->taught.newest); entry;
         entry = entry_at(table, entry->older))
        divide_rate(entry, with);
    unlock_callers(table);
}

/* Each rate keeps its share for a minute, and then learns its own limit from its throttles. */
static void do_nothing(const exchange *with)
{
    (void)with;
}

static shared_word *lease_of(void *guard)
{
    return &((caller_table *)guard)->fleet_lease;
}

const member_kind again_fleet_callers_kind = {.name = "callers",
                                              .script = script,
                                              .most_numbers = 1 + MOST_ROWS * COLUMNS,
                                              .notes_size = sizeof(callers_notes),
                                              .lease_of = lease_of,
                                              .begin = do_nothing,
                                              .describe = describe,
                                              .apply = apply,
                                              .keep_equal_share = do_nothing};
