#include <again/again.h>

static again_budget payments; /* zeroed memory is a full budget with the default settings */

again_reason call_payments(again_operation *operation, void *arg)
{
    return again_run(NULL, &(again_context){.budget = &payments}, operation, arg, NULL);
}
