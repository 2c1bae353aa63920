/* The variants are every combination of the policies and the guard settings to compare. The list
 * starts with the policies, and each kind of guard then multiplies it. */
#include "variants.h"

#include "flags.h"
#include "model/sizes.h"
#include "shared_budget.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct preset {
    const char *label, *policy;
    enum { BARE, BUDGET, BUDGET_AND_BREAKER } guards;
} preset;

/* What services commonly use when they call each other. */
#define SERVICE_POLICY "attempts=3,delay=100ms,jitter=full"

static const preset usual_presets[] = {
    {"no retry", "attempts=1", BARE},
    {"immediate", "delay=0", BARE},
    {"fixed", "backoff=fixed", BARE},
    {"exponential", "jitter=none", BARE},
    {"equal jitter", "jitter=equal", BARE},
    {"full jitter", "jitter=full", BARE},
    {"default", "", BUDGET},
    {NULL, NULL, BARE},
};

static const preset contention_presets[] = {
    {"none", "delay=0", BARE},
    {"exponential", "jitter=none", BARE},
    {"equal", "jitter=equal", BARE},
    {"full", "jitter=full", BARE},
    {"decorrelated", "jitter=decorrelated,delay=5ms", BARE},
    {NULL, NULL, BARE},
};

/* Other people's clients: they try three times, and have no budget. */
static const preset service_presets[] = {
    {"", SERVICE_POLICY, BARE},
    {NULL, NULL, BARE},
};

static const preset custom_presets[] = {
    {"no retry", "attempts=1", BARE},         {"no budget", "", BARE}, {"default", "", BUDGET},
    {"with breaker", "", BUDGET_AND_BREAKER}, {NULL, NULL, BARE},
};

static const preset chain_presets[] = {
    {"no budget", SERVICE_POLICY, BARE},
    {"budget", SERVICE_POLICY, BUDGET},
    {NULL, NULL, BARE},
};

static const preset chain_preset[] = {
    {"", SERVICE_POLICY, BUDGET},
    {NULL, NULL, BARE},
};

static const preset default_preset[] = {
    {"", "", BUDGET},
    {NULL, NULL, BARE},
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

/* The policies to compare if the user gave none. Guards are compared under a single policy. */
static const preset *presets_for(const study *work, const comparison *asked)
{
    const scenario *scene = &work->scene;
    bool has_guards = asked->budget_count > 0 || asked->breaker_count > 0;
    if (is_chain(scene))
        return has_guards ? chain_preset : chain_presets;
    if (work->compares_rates || scene->is_proxied)
        return default_preset;
    if (scene->is_custom)
        return has_guards || asked->limit_count > 0 || work->compares_hedges ? default_preset
                                                                             : custom_presets;
    if (is_service(scene))
        return service_presets;
    if (asked->budget_count > 1 || asked->breaker_count > 0)
        return default_preset;
    return scene->server == SERVER_VERSIONED ? contention_presets : usual_presets;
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
    const preset *presets = presets_for(work, asked);
    preset own[MOST_VARIANTS + 1] = {0};
    for (size_t i = 0; i < asked->policy_count; i++)
        own[i] = (preset){asked->policies[i], asked->policies[i], BUDGET};

    for (const preset *one = asked->policy_count ? own : presets; one->label; one++) {
        char why[WHY_SIZE];
        variant *added = &work->variants[work->count++];
        *added = (variant){.label = label_for(one->label),
                           .is_named = asked->policy_count > 0 || *one->label,
                           .policy = base,
                           .limit = AGAIN_UNLIMITED,
                           .hedge_delay = AGAIN_UNLIMITED,
                           .has_budget = one->guards != BARE && !contention,
                           .takes_budget = one->guards != BARE || !*one->label,
                           .has_breaker = one->guards == BUDGET_AND_BREAKER,
                           .breaker.flags = AGAIN_BREAKER_ONCE_PER_CALL};
        if (work->scene.is_proxied)
            added->budget.reserve_time = PROXY_RESERVE_TIME;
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
        die("every combination is compared, and %zu rows with %zu settings each are more than %d; "
            "give fewer",
            work->count, count, MOST_VARIANTS);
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

/* Labels it "no budget", "budget" or "budget percent=10", and likewise for a breaker. */
static void label_with_setting(variant *one, const char *guard, const char *text)
{
    char *settings = label_for(text);
    size_t size = sizeof "no " + strlen(guard) + strlen(settings);
    char *name = allocated(malloc(size));
    if (is_word(text, "off"))
        snprintf(name, size, "no %s", guard);
    else if (is_word(text, ""))
        snprintf(name, size, "%s", guard);
    else
        snprintf(name, size, "%s %s", guard, settings);
    label_with_guard(one, name);
    free(name);
    free(settings);
}

static void add_budgets(study *work, const comparison *asked)
{
    repeat_variants(work, asked->budget_count);
    for (size_t i = 0; i < work->count; i++) {
        variant *one = &work->variants[i];
        const char *text = asked->budgets[i % asked->budget_count];
        budget_choice choice = {0};
        budget_choose_policy(&choice, text);
        if (!choice.has_reserve)
            choice.settings.reserve_time = one->budget.reserve_time;
        one->budget = choice.settings;
        one->has_budget = one->takes_budget && !choice.off;
        if (asked->budget_count > 1 || (work->scene.is_custom && !one->is_named))
            label_with_setting(one, "budget", text);
    }
}

static void add_breakers(study *work, const comparison *asked)
{
    repeat_variants(work, asked->breaker_count);
    for (size_t i = 0; i < work->count; i++) {
        char why[WHY_SIZE];
        variant *one = &work->variants[i];
        const char *text = asked->breakers[i % asked->breaker_count];
        one->has_breaker = !is_word(text, "off");
        if (one->has_breaker && again_breaker_parse(&one->breaker, text, why, sizeof why) != 0)
            die("--breaker-policy: %s", why);
        label_with_setting(one, "breaker", text);
    }
}

static void add_chain_rules(study *work, const comparison *asked)
{
    static const chain_rule usual[] = {CHAIN_ALL, CHAIN_FIRST, CHAIN_LAST, CHAIN_SIGNALS};
    static const char *const names[] = {"all retry", "first retries", "last retries", "signals"};
    const chain_rule *rules = asked->chain_count ? asked->chains : usual;
    size_t count = asked->chain_count ? asked->chain_count : COUNT_OF(usual);
    repeat_variants(work, count);
    for (size_t i = 0; i < work->count; i++) {
        variant *one = &work->variants[i];
        one->chain = rules[i % count];
        label_with_guard(one, names[one->chain]);
    }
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
    work->compares_hedges = (scene->is_about_hedges && !is_chain(scene)) || asked->hedge_count > 0;
    work->queue_timeout = asked->queue_timeout;
    bool compares_limits = asked->limit_count > 0 || (is_service(scene) && !work->compares_hedges &&
                                                      !scene->is_custom && !is_chain(scene));
    if (asked->chain_count > 0 && !is_chain(scene))
        die("--chain needs --layers, with 2 or more");
    if (is_chain(scene) && (work->compares_hedges || work->compares_rates))
        die("--hedge and --rate-guard do not apply to a chain; use --layers 1");
    check_flag(scene, "concurrency", asked->limit_count > 0, is_service(scene));
    check_flag(scene, "hedge", asked->hedge_count > 0, is_service(scene));
    check_flag(scene, "rate-guard", asked->rate_count > 0, has_rate_limit(scene));
    check_flag(scene, "queue-timeout", asked->queue_timeout != 0,
               compares_limits || work->compares_rates);
    add_policies(work, asked);
    if (asked->budget_count > 0)
        add_budgets(work, asked);
    if (asked->breaker_count > 0)
        add_breakers(work, asked);
    if (is_chain(scene))
        add_chain_rules(work, asked);
    if (compares_limits)
        add_limits(work, asked);
    if (work->compares_hedges)
        add_hedges(work, asked);
    if (work->compares_rates)
        add_rates(work, asked);
    for (size_t i = 0; i < work->count; i++)
        work->has_breakers |= work->variants[i].has_breaker;
}
