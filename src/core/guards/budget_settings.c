/* A budget's settings: checked, applied, read and written. */
#include "../text/fields.h"
#include "budget.h"
#include "budget_state.h"

#include <errno.h>
#include <string.h>

enum { HOLD_ON = 1, HOLD_OFF };

/* The settings as text sees them, with the hold and the two kinds of reserve as fields. */
typedef struct budget_as_fields {
    again_budget_settings settings;
    again_count_or_time reserve;
    int32_t hold;
} budget_as_fields;

static const char *const hold_names[] = {"on", "off", NULL};

static const again_field budget_fields[] = {
    {"percent", FIELD_NUMBER, offsetof(budget_as_fields, settings.percent), NULL},
    {"reserve", FIELD_COUNT_OR_TIME, offsetof(budget_as_fields, reserve), NULL},
    {"refill", FIELD_DURATION, offsetof(budget_as_fields, settings.refill), NULL},
    {"hold", FIELD_CHOICE, offsetof(budget_as_fields, hold), hold_names},
    {NULL, FIELD_COUNT, 0, NULL},
};

static stored_budget_settings to_stored(const again_budget_settings *settings)
{
    return (stored_budget_settings){.percent = settings->percent,
                                    .reserve = settings->reserve,
                                    .refill = settings->refill,
                                    .no_hold = settings->no_hold,
                                    .reserve_time = settings->reserve_time};
}

static double budget_percent(const again_budget_settings *settings)
{
    return settings->percent != 0 ? number_value(settings->percent) : 100.0 / 3;
}

static const char *budget_problem(const again_budget_settings *settings)
{
    stored_budget_settings stored = to_stored(settings);
    if (!(budget_percent(settings) >= 0 && budget_percent(settings) < 100))
        return "percent must be from 0 to below 100, as it is the retries' share of all attempts";
    if (budget_reserve(&stored) < 0 || budget_reserve(&stored) > LARGEST_RESERVE)
        return "reserve must be from 0 to 1000000; for no limit, use no budget";
    if (settings->reserve != 0 && settings->reserve_time != 0)
        return "reserve and reserve_time are both set; keep one";
    if (settings->reserve_time != 0 &&
        (settings->reserve_time < AGAIN_SECONDS(1) || settings->reserve_time > AGAIN_SECONDS(3600)))
        return "as a time, reserve must be from 1s to 1h";
    if (!is_length_setting(settings->refill))
        return NOT_A_LIMIT("refill");
    return NULL;
}

/* The parts of a retry that one answer earns. It rounds down so that retries stay within the
 * percentage. The 1e-6 undoes floating-point error, so that 100/3 earns exactly half a retry. */
static int64_t earning_for(const again_budget_settings *settings)
{
    double percent = budget_percent(settings);
    double retries = percent / (100 - percent);
    if (retries >= LARGEST_RESERVE)
        return LARGEST_RESERVE * RETRY_PARTS;
    return (int64_t)(retries * RETRY_PARTS + 1e-6);
}

int again_budget_init(again_budget *handle, const again_budget_settings *settings)
{
    if (settings && budget_problem(settings))
        return -EINVAL;
    memset(handle, 0, sizeof *handle);
    if (settings) {
        budget_state(handle)->settings = to_stored(settings);
        budget_state(handle)->earning = setting_or(earning_for(settings), AGAIN_ZERO);
    }
    return 0;
}

bool again_budget_is_valid(const again_budget *handle)
{
    const again_budget_state *budget = const_budget_state(handle);
    again_budget_settings settings = budget_settings_of(budget);
    return !budget_problem(&settings) && budget->settings.no_hold <= 1 &&
           budget_earning(budget) >= 0 && budget_earning(budget) <= LARGEST_RESERVE * RETRY_PARTS;
}

bool again_budget_has_same_settings(const again_budget *one, const again_budget *other)
{
    const again_budget_state *a = const_budget_state(one), *b = const_budget_state(other);
    return budget_earning(a) == budget_earning(b) && a->settings.no_hold == b->settings.no_hold &&
           budget_reserve(&a->settings) == budget_reserve(&b->settings) &&
           a->settings.reserve_time == b->settings.reserve_time &&
           budget_refill(&a->settings) == budget_refill(&b->settings);
}

static budget_as_fields as_budget_fields(const again_budget_settings *settings)
{
    return (budget_as_fields){*settings,
                              {settings->reserve, settings->reserve_time},
                              settings->no_hold ? HOLD_OFF : HOLD_ON};
}

int again_budget_parse(again_budget_settings *settings, const char *text, char *why,
                       size_t why_size)
{
    budget_as_fields changed = as_budget_fields(settings);
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_parse(budget_fields, &changed, text, &writer))
        return -EINVAL;
    changed.settings.reserve = changed.reserve.count;
    changed.settings.reserve_time = changed.reserve.time;
    changed.settings.no_hold = changed.hold == HOLD_OFF;
    if (!is_without_problem(budget_problem(&changed.settings), &writer))
        return -EINVAL;
    *settings = changed.settings;
    return 0;
}

size_t again_budget_format(const again_budget_settings *settings, char *text, size_t size)
{
    stored_budget_settings stored = to_stored(settings);
    budget_as_fields resolved = as_budget_fields(settings);
    resolved.settings.percent = budget_percent(settings);
    resolved.reserve.count = budget_reserve(&stored);
    resolved.settings.refill = budget_refill(&stored);
    again_writer writer = writer_into(text, size);
    again_fields_write(budget_fields, &resolved, &writer);
    return writer.length;
}
