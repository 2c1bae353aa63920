/* Checks that a budget file still has its settings and its debt of seven retries.
 * The clock is a fake one, so the debt is not paid off as the fixture ages.
 * Usage: stored_budget PATH */
#include "check.h"

#include <again/again.h>
#include <errno.h>

#define REFILL AGAIN_SECONDS(3600)
#define WRITTEN_AT (5 * REFILL)

static const again_budget_settings settings = {
    .percent = 20, .reserve = 50, .refill = REFILL, .no_hold = true};

static void call_once(again_budget *budget)
{
    again_call call;
    again_init(&call, &(again_policy){.attempts = 1}, &(again_context){.budget = budget},
               WRITTEN_AT);
    CHECK(again_step(&call, WRITTEN_AT, NULL) == AGAIN_GO);
    again_report(&call, (again_outcome){.verdict = AGAIN_OK}, WRITTEN_AT);
}

static again_budget_status status_at(const again_budget *budget, again_ns now)
{
    again_budget_status status;
    again_budget_read(budget, now, &status);
    return status;
}

static void read_budget(const char *path)
{
    again_budget *budget = NULL;
    CHECK(again_budget_map(path, &(again_budget_settings){0}, &budget) == -EEXIST);
    CHECK(again_budget_map(path, NULL, &budget) == 0);
    again_budget_settings found = status_at(budget, WRITTEN_AT).settings;
    CHECK(found.percent == 20 && found.reserve == 50 && found.refill == REFILL && found.no_hold);
    again_budget_unmap(budget);

    CHECK(again_budget_map(path, &settings, &budget) == 0);
    CHECK(status_at(budget, WRITTEN_AT).available == 43);
    CHECK(status_at(budget, WRITTEN_AT + 2 * REFILL).available == 45);
    call_once(budget);
    CHECK(status_at(budget, WRITTEN_AT).available == 43.25);
    again_budget_unmap(budget);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    read_budget(argv[1]);
    return 0;
}
