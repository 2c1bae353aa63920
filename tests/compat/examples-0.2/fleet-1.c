#include <again/fleet.h>

static again_budget payments;

again_fleet *join_fleet(const char *url)
{
    again_fleet *fleet = NULL;
    again_fleet_settings settings = {.url = url, .name = "shop"};
    if (again_fleet_open(&settings, &fleet, NULL, 0) == 0)
        again_fleet_add_budget(fleet, "payments", &payments);
    return fleet;
}
