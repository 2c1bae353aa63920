/* A guard that is shared, and what each kind of guard has to provide. */
#ifndef AGAIN_FLEET_MEMBER_H
#define AGAIN_FLEET_MEMBER_H

#include "../core/guards/shared_word.h"
#include "connection.h"

/* A guard's record on the server is one hash. This is format 1 of it: the field "format", a field
 * "host:ID" for each host, and the fields that each kind's script names. A host's value is three
 * numbers: when it was last heard, in milliseconds on the server's clock, and two for the script.
 *
 * Each script begins with this. It drops the hosts that have been silent for three seconds, and
 * leaves this host's earlier numbers in `own`, the other hosts' in `others`, and the other fields
 * in `record`. The script ends with a call of `save`. */
#define SCRIPT_PRELUDE                                                                             \
    "local key, me = KEYS[1], 'host:' .. ARGV[1]\n"                                                \
    "local function number(place) return tonumber(ARGV[place + 2]) end\n"                          \
    "local clock = redis.call('TIME')\n"                                                           \
    "local now = clock[1] * 1000 + math.floor(clock[2] / 1000)\n"                                  \
    "local fields, record, others, silent, own = redis.call('HGETALL', key), {}, {}, {}\n"         \
    "for i = 1, #fields, 2 do\n"                                                                   \
    "  local name, heard, a, b = fields[i], fields[i + 1]:match('^(%d+) (%d+) (%d+)$')\n"          \
    "  if not heard then record[name] = tonumber(fields[i + 1])\n"                                 \
    "  elseif name == me then own = {tonumber(a), tonumber(b)}\n"                                  \
    "  elseif math.abs(now - heard) > 3000 then silent[#silent + 1] = name\n"                      \
    "  else others[#others + 1] = {tonumber(a), tonumber(b)} end\n"                                \
    "end\n"                                                                                        \
    "if #fields > 0 and record.format ~= 1 then\n"                                                 \
    "  return redis.error_reply('FORMAT ' .. key .. ' is not a fleet record of format 1')\n"       \
    "end\n"                                                                                        \
    "local function save(a, b, ...)\n"                                                             \
    "  for _, name in ipairs(silent) do redis.call('HDEL', key, name) end\n"                       \
    "  local numbers = string.format('%.0f %.0f %.0f', now, a, b)\n"                               \
    "  redis.call('HSET', key, 'format', 1, me, numbers, ...)\n"                                   \
    "  redis.call('EXPIRE', key, 86400)\n"                                                         \
    "end\n"

/* Every script's result begins with the number of hosts. */
enum { RESULT_HOSTS };

/* The argument of a member_kind's functions. */
typedef struct exchange {
    void *guard;
    void *notes; /* the kind's own, of notes_size bytes */
    again_ns now;
    int64_t number; /* grows with each exchange of this process */
    int64_t hosts;  /* at the latest exchange that worked, or 1 */
} exchange;

typedef struct member_kind {
    const char *name;
    const char *script;
    size_t most_numbers; /* for the script, or in its result */
    size_t notes_size;
    shared_word *(*lease_of)(void *guard);
    /* This process has taken the guard's lease. The notes are zeroed. */
    void (*begin)(const exchange *with);
    /* Before each exchange: fills in the script's numbers. */
    void (*describe)(const exchange *with, int64_t *numbers);
    /* After an exchange that worked. */
    void (*apply)(const exchange *with, const int64_t *result);
    /* After an exchange that failed. */
    void (*keep_equal_share)(const exchange *with);
} member_kind;

extern const member_kind again_fleet_budget_kind, again_fleet_rate_kind, again_fleet_callers_kind;

#endif
