/* The public functions that check a policy, and read and write it as text. */
#include "policy.h"

#include "text/fields.h"

#include <errno.h>

static const char *const backoff_names[] = {"exponential", "fixed", "linear", NULL};
static const char *const jitter_names[] = {"full", "equal", "decorrelated", "none", NULL};

_Static_assert(sizeof(again_backoff) == sizeof(int32_t) && sizeof(again_jitter) == sizeof(int32_t),
               "FIELD_CHOICE has 32 bits");

static const again_field policy_fields[] = {
    {"attempts", FIELD_COUNT, offsetof(again_policy, attempts), NULL},
    {"backoff", FIELD_CHOICE, offsetof(again_policy, backoff), backoff_names},
    {"jitter", FIELD_CHOICE, offsetof(again_policy, jitter), jitter_names},
    {"delay", FIELD_DURATION, offsetof(again_policy, delay), NULL},
    {"max-delay", FIELD_DURATION, offsetof(again_policy, max_delay), NULL},
    {"factor", FIELD_NUMBER, offsetof(again_policy, factor), NULL},
    {"timeout", FIELD_DURATION, offsetof(again_policy, timeout), NULL},
    {"deadline", FIELD_DURATION, offsetof(again_policy, deadline), NULL},
    {"max-retry-after", FIELD_DURATION, offsetof(again_policy, max_retry_after), NULL},
    {NULL, FIELD_COUNT, 0, NULL},
};

int again_policy_check(const again_policy *policy, char *why, size_t why_size)
{
    const char *problem = policy_problem(policy);
    if (!problem)
        return 0;
    again_writer writer = writer_into(why, why_size);
    again_write(&writer, "%s", problem);
    return -EINVAL;
}

int again_policy_parse(again_policy *policy, const char *text, char *why, size_t why_size)
{
    again_policy changed = *policy;
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_parse(policy_fields, &changed, text, &writer) ||
        again_policy_check(&changed, why, why_size) != 0)
        return -EINVAL;
    *policy = changed;
    return 0;
}

int again_policy_set(again_policy *policy, const char *name, const char *value, char *why,
                     size_t why_size)
{
    again_policy changed = *policy;
    again_writer writer = writer_into(why, why_size);
    if (!again_fields_set(policy_fields, &changed, name, value, &writer))
        return -EINVAL;
    *policy = changed;
    return 0;
}

again_policy again_policy_resolve(const again_policy *policy)
{
    again_plan plan = plan_of(policy);
    return (again_policy){
        .attempts = plan.attempts,
        .backoff = plan.backoff,
        .jitter = plan.jitter,
        .delay = setting_or(plan.delay, AGAIN_ZERO),
        .max_delay = setting_or(plan.max_delay, AGAIN_ZERO),
        .factor = plan.factor,
        .timeout = plan.timeout,
        .deadline = plan.deadline,
        .max_retry_after = setting_or(plan.max_retry_after, AGAIN_ZERO),
    };
}

size_t again_policy_format(const again_policy *policy, char *text, size_t size)
{
    again_policy resolved = again_policy_resolve(policy);
    again_writer writer = writer_into(text, size);
    again_fields_write(policy_fields, &resolved, &writer);
    return writer.length;
}
