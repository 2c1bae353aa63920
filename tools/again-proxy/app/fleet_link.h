/* --fleet: shares the routes' budgets and rates with other proxies. For the main thread only. */
#ifndef PROXY_FLEET_LINK_H
#define PROXY_FLEET_LINK_H

#include "exchange/service_table.h"

#include <again/fleet.h>

/* Shares the guards of `current`. NULL without --fleet. Dies on failure. */
again_fleet *fleet_link_open(const service_table *current);
/* These accept a NULL fleet. Its status has no hosts. */
void fleet_link_reload(again_fleet *fleet, const service_table *old, const service_table *next);
again_fleet_status fleet_link_read(again_fleet *fleet);
void fleet_link_close(again_fleet *fleet);

#endif
