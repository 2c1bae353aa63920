/* The circuit breaker, in one shared word.
 *
 * While it is closed, the word counts failures in a row. While it is open, the word has its top
 * bit set and holds the instant at which the cooldown began. After a cooldown one attempt goes
 * through as a probe. That begins the next cooldown, and the probe remembers the new word, which
 * shows later whether it was sent since the breaker last opened. The answer to any such probe
 * closes the breaker, because an answer may take longer than a cooldown. */
#include "breaker.h"

#include "../settings.h"
#include "../text/fields.h"
#include "shared_word.h"

#include <errno.h>
#include <string.h>

enum { INSTANT_BITS = 62, DEFAULT_FAILURES = 5, ANSWER_TIME_DECAY = 16 };
#define DEFAULT_COOLDOWN AGAIN_SECONDS(10)
#define OVERDUE_AT_FIRST AGAIN_SECONDS(1)
#define SHORTEST_ANSWER_TIME AGAIN_MS(10) /* the coarse clock cannot tell less */
#define BREAKER_OPEN (UINT64_C(1) << 63)

typedef struct __attribute__((may_alias)) breaker_state {
    shared_word word;
    again_breaker_settings settings; /* as given, so that zero is the default */
    shared_word opened;              /* the word as it was when it last opened */
    shared_word answer_time;         /* of a slow answer of late, or 0 before the first */
    shared_word loop_places;         /* see ../guards.c */
} breaker_state;

_Static_assert(sizeof(breaker_state) <= sizeof(again_breaker), "again_breaker is too small");

static breaker_state *breaker_of(again_breaker *breaker)
{
    return (breaker_state *)(void *)breaker;
}

static uint64_t open_since(again_ns now)
{
    return BREAKER_OPEN | low_bits((uint64_t)now, INSTANT_BITS);
}

static const again_field breaker_fields[] = {
    {"failures", FIELD_COUNT, offsetof(again_breaker_settings, failures), NULL},
    {"cooldown", FIELD_DURATION, offsetof(again_breaker_settings, cooldown), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

static const char *breaker_problem(const again_breaker_settings *settings)
{
    if (settings->flags & ~(uint64_t)AGAIN_BREAKER_ONCE_PER_CALL)
        return "an unknown flag is set; start from a zeroed again_breaker_settings";
    if (settings->failures < 0)
        return "failures must be at least 1";
    return is_length_setting(settings->cooldown) ? NULL : NOT_A_LIMIT("cooldown");
}

int again_breaker_parse(again_breaker_settings *settings, const char *text, char *why,
                        size_t why_size)
{
    again_breaker_settings changed = *settings;
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_parse(breaker_fields, &changed, text, &writer) ||
        !is_without_problem(breaker_problem(&changed), &writer))
        return -EINVAL;
    *settings = changed;
    return 0;
}

size_t again_breaker_format(const again_breaker_settings *settings, char *text, size_t size)
{
    again_breaker_settings resolved = {.failures = setting_or(settings->failures, DEFAULT_FAILURES),
                                       .cooldown =
                                           setting_or(settings->cooldown, DEFAULT_COOLDOWN)};
    again_writer writer = writer_into(text, size);
    again_fields_write(breaker_fields, &resolved, &writer);
    return writer.length;
}

int again_breaker_init(again_breaker *handle, const again_breaker_settings *settings)
{
    if (settings && breaker_problem(settings))
        return -EINVAL;
    memset(handle, 0, sizeof *handle);
    if (settings)
        breaker_of(handle)->settings = *settings;
    return 0;
}

bool again_breaker_is_open(const again_breaker *handle)
{
    return word_load(&((const breaker_state *)(const void *)handle)->word) & BREAKER_OPEN;
}

void again_breaker_read(const again_breaker *handle, again_breaker_status *out)
{
    const breaker_state *breaker = (const breaker_state *)(const void *)handle;
    uint64_t word = word_load(&breaker->word);
    bool is_open = word & BREAKER_OPEN;
    *out = (again_breaker_status){
        .settings = breaker->settings, .is_open = is_open, .failures = is_open ? 0 : (int64_t)word};
}

bool again_breaker_admit(again_breaker *handle, again_ns now, uint64_t *probe)
{
    breaker_state *breaker = breaker_of(handle);
    *probe = 0;
    for (uint64_t seen = word_load(&breaker->word); seen & BREAKER_OPEN;) {
        if (stamp_distance(seen, (uint64_t)now, INSTANT_BITS) <
            setting_or(breaker->settings.cooldown, DEFAULT_COOLDOWN))
            return false;
        if (word_cas(&breaker->word, &seen, open_since(now))) {
            *probe = open_since(now);
            break;
        }
    }
    return true;
}

static bool is_current_probe(const breaker_state *breaker, uint64_t probe)
{
    return probe && stamp_distance(word_load(&breaker->opened), probe, INSTANT_BITS) > 0;
}

void again_breaker_note_answer(again_breaker *handle, uint64_t probe)
{
    breaker_state *breaker = breaker_of(handle);
    for (uint64_t seen = word_load(&breaker->word); seen != 0;)
        if (((seen & BREAKER_OPEN) && !is_current_probe(breaker, probe)) ||
            word_cas(&breaker->word, &seen, 0))
            return;
}

void again_breaker_note_failure(again_breaker *handle, bool call_failed_before, again_ns now)
{
    breaker_state *breaker = breaker_of(handle);
    if (call_failed_before && (breaker->settings.flags & AGAIN_BREAKER_ONCE_PER_CALL))
        return;
    for (uint64_t seen = word_load(&breaker->word); !(seen & BREAKER_OPEN);) {
        bool opens = seen + 1 >= (uint64_t)setting_or(breaker->settings.failures, DEFAULT_FAILURES);
        if (opens)
            word_store(&breaker->opened, open_since(now));
        if (word_cas(&breaker->word, &seen, opens ? open_since(now) : seen + 1))
            return;
    }
}

/* It rises at once and falls slowly. Steady traffic does not write the shared word at all. */
void again_breaker_note_time(again_breaker *handle, again_ns took)
{
    shared_word *word = &breaker_of(handle)->answer_time;
    uint64_t usual = word_load(word), sample = (uint64_t)max64(took, SHORTEST_ANSWER_TIME);
    if (sample > usual)
        word_raise(word, sample);
    else if (sample < usual / 2)
        word_cas(word, &usual, usual - usual / ANSWER_TIME_DECAY);
}

bool again_breaker_is_overdue(again_breaker *handle, again_ns waited)
{
    again_ns usual = (again_ns)word_load(&breaker_of(handle)->answer_time);
    return usual ? waited / 2 >= usual : waited >= OVERDUE_AT_FIRST;
}

shared_word *again_breaker_loop_places(again_breaker *handle)
{
    return &breaker_of(handle)->loop_places;
}
