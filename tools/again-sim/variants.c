/* The variants are every combination of the policies and the guard settings to compare. The list
 * starts with the policies, and each kind of guard then multiplies it. */
#include "variants.h"

#include "flags.h"
#include "model/sizes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct preset {
    const char *label, *policy;
    bool has_budget;
} preset;

static const preset usual_presets[] = {
    {"no retry", "attempts=1", false},
    {"immediate", "delay=0", false},
    {"fixed", "backoff=fixed", false},
    {"exponential", "jitter=none", false},
    {"equal jitter", "jitter=equal", false},
    {"full jitter", "jitter=full", false},
    {"default", "", true},
    {NULL, NULL, false},
};

static const preset contention_presets[] = {
    {"none", "delay=0", false},
    {"exponential", "jitter=none", false},
    {"equal", "jitter=equal", false},
    {"full", "jitter=full", false},
    {"decorrelated", "jitter=decorrelated,delay=5ms", false},
    {NULL, NULL, false},
};

/* Other people's clients: they try three times, and have no budget. */
static const preset service_presets[] = {
    {"", "attempts=3,delay=100ms,jitter=full", false},
    {NULL, NULL, false},
};

static const preset default_preset[] = {
    {"", "", true},
    {NULL, NULL, false},
};

/* A label is printable ASCII. Valid policy text is too, once its white space is collapsed and a
 * micro sign is replaced by `u`. */
static char *label_for(const char *text)
{
    char *label = allocated(calloc(strlen(text) + sizeof "default", 1)), *end = label;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == 0xB5 || *at == 0xBC)
            *end++ = 'u';
        else if (*at > ' ' && *at <= '~')
            *end++ = (char)*at;
        else if (*at <= ' ' && end > label && end[-1] != ' ')
            *end++ = ' ';
    }
    if (end > label && end[-1] == ' ')
        end[-1] = '\0';
    return *label ? label : memcpy(label, "default", sizeof "default");
}

static void add_policies(study *work, const comparison *asked)
{
    bool contention = work->scene.server == SERVER_VERSIONED;
    again_policy base = {.timeout = work->scene.patience ? work->scene.patience : AGAIN_SECONDS(1)};
    if (contention)
        base = (again_policy){
            .attempts = AGAIN_UNLIMITED, .delay = AGAIN_MS(10), .max_delay = AGAIN_SECONDS(2)};
    if (work->scene.is_proxied)
        base.timeout = work->scene.patience;
    bool budgets = !asked->budget.off && (!contention || asked->budget.has_settings);
    const preset *presets = contention ? contention_presets : usual_presets;
    if (is_service(&work->scene))
        presets = service_presets;
    if (work->compares_rates || work->scene.is_proxied)
        presets = default_preset;
    preset own[MOST_VARIANTS + 1] = {0};
    for (size_t i = 0; i < asked->policy_count; i++)
        own[i] = (preset){asked->policies[i], asked->policies[i], true};

    for (const preset *one = asked->policy_count ? own : presets; one->label; one++) {
        char why[WHY_SIZE];
        variant *added = &work->variants[work->count++];
        *added = (variant){.label = label_for(one->label),
                           .is_named = asked->policy_count > 0,
                           .policy = base,
                           .limit = AGAIN_UNLIMITED,
                           .hedge_delay = AGAIN_UNLIMITED,
                           .has_budget = one->has_budget && budgets};
        if (again_policy_parse(&added->policy, one->policy, why, sizeof why) != 0)
            die("--policy: %s", why);
        if (!asked->policy_count && work->scene.attempts)
            added->policy.attempts = work->scene.attempts;
    }
}

/* Replaces each variant with `count` copies in a row, one for each setting of a guard. */
static void repeat_variants(study *work, size_t count)
{
    if (work->count * count > MOST_VARIANTS)
        die("%zu policies with %zu guards each are more than %d to compare", work->count, count,
            MOST_VARIANTS);
    for (size_t i = work->count; i-- > 0;) {
        variant policy = work->variants[i];
        for (size_t j = 0; j < count; j++) {
            work->variants[i * count + j] = policy;
            work->variants[i * count + j].label = allocated(strdup(policy.label));
        }
        free(policy.label);
    }
    work->count *= count;
}

/* Labels the variant with the guard's name, followed by its old label if that said anything. */
static void label_with_guard(variant *one, const char *name)
{
    size_t size = strlen(name) + sizeof ": " + strlen(one->label);
    char *label = allocated(malloc(size));
    snprintf(label, size, "%s%s%s", name, one->is_named ? ": " : "",
             one->is_named ? one->label : "");
    free(one->label);
    one->label = label;
    one->is_named = true;
}

/* What an operator would choose: the number of workers or, if that is unlimited, twice the number
 * of requests that are normally in progress. */
static int64_t suggested_limit(const scenario *scene)
{
    return has_workers(scene) ? scene->workers
                              : (int64_t)ceil(2 * (double)scene->rate * in_seconds(scene->time));
}

static void add_limits(study *work, const comparison *asked)
{
    const int64_t usual[] = {AGAIN_UNLIMITED, 0, suggested_limit(&work->scene)};
    const int64_t *limits = asked->limit_count ? asked->limits : usual;
    /* A fixed limit treats an outage as `auto` does. */
    size_t count =
        asked->limit_count ? asked->limit_count : COUNT_OF(usual) - work->scene.is_proxied;
    repeat_variants(work, count);
    for (size_t i = 0; i < work->count; i++) {
        variant *one = &work->variants[i];
        one->limit = limits[i % count];
        short_text name;
        if (one->limit == 0 || one->limit == AGAIN_UNLIMITED)
            snprintf(name.text, sizeof name.text, "%s", one->limit ? "no limit" : "auto");
        else
            snprintf(name.text, sizeof name.text, "limit %lld", (long long)one->limit);
        label_with_guard(one, name.text);
    }
}

/* The server's own limit. If the limit changes, this is the higher one, since a guard can learn a
 * lower rate than it was given but never a higher one. */
static rate_choice suggested_rate(const scenario *scene)
{
    rate_choice choice = {
        .settings = {.per_second = highest_capacity(scene), .burst = (int64_t)burst_of(scene)}};
    again_rate trial;
    if (again_rate_init(&trial, &choice.settings) != 0)
        die("a rate guard cannot be given that capacity or burst; use smaller sizes");
    return choice;
}

static void add_rates(study *work, const comparison *asked)
{
    rate_choice usual[] = {{.off = true}, {.off = false}, {.off = false}};
    if (!asked->rate_count)
        usual[2] = suggested_rate(&work->scene);
    const rate_choice *rates = asked->rate_count ? asked->rates : usual;
    size_t count = asked->rate_count ? asked->rate_count : COUNT_OF(usual);
    repeat_variants(work, count);
    for (size_t i = 0; i < work->count; i++) {
        variant *one = &work->variants[i];
        one->has_rate = !rates[i % count].off;
        one->rate = rates[i % count].settings;
        label_with_guard(one, one->has_rate ? rate_settings_text(&one->rate).text : "no guard");
    }
}

/* Long enough that a normal request is not hedged. */
static again_ns suggested_hedge_delay(const scenario *scene)
{
    again_ns delay = scene->time * 5 / 2;
    return delay > SHORTEST_HEDGE_DELAY ? delay : SHORTEST_HEDGE_DELAY;
}

static void add_hedges(study *work, const comparison *asked)
{
    const again_ns usual[] = {AGAIN_UNLIMITED, suggested_hedge_delay(&work->scene), 0};
    const again_ns *delays = asked->hedge_count ? asked->hedge_delays : usual;
    size_t count = asked->hedge_count ? asked->hedge_count : COUNT_OF(usual);
    repeat_variants(work, count);
    for (size_t i = 0; i < work->count; i++) {
        variant *one = &work->variants[i];
        one->hedge_delay = delays[i % count];
        char name[sizeof "hedge " + sizeof(short_text)] = "no hedge";
        if (one->hedge_delay != AGAIN_UNLIMITED)
            snprintf(name, sizeof name, "hedge %s",
                     one->hedge_delay ? duration_text(one->hedge_delay).text : "auto");
        label_with_guard(one, name);
    }
}

void choose_variants(study *work, const comparison *asked)
{
    const scenario *scene = &work->scene;
    work->compares_rates = is_batch(scene) || asked->rate_count > 0;
    work->compares_hedges = scene->is_about_hedges || asked->hedge_count > 0;
    work->queue_timeout = asked->queue_timeout;
    if (scene->is_proxied && !asked->budget.has_settings)
        work->budget.reserve_time = PROXY_RESERVE_TIME;
    bool compares_limits = asked->limit_count > 0 || (is_service(scene) && !work->compares_hedges);
    check_flag(scene, "concurrency", asked->limit_count > 0, is_service(scene));
    check_flag(scene, "hedge", asked->hedge_count > 0, is_service(scene));
    check_flag(scene, "rate-guard", asked->rate_count > 0, has_rate_limit(scene));
    check_flag(scene, "queue-timeout", asked->queue_timeout != 0,
               compares_limits || work->compares_rates);
    add_policies(work, asked);
    if (compares_limits)
        add_limits(work, asked);
    if (work->compares_hedges)
        add_hedges(work, asked);
    if (work->compares_rates)
        add_rates(work, asked);
}
