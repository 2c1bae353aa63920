/* --fleet: shares the routes' budgets and rates with other proxies. For the main thread only. */
#ifndef PROXY_FLEET_LINK_H
#define PROXY_FLEET_LINK_H

#include "exchange/roster.h"

#include <again/fleet.h>

/* Shares the guards of `current`. NULL without --fleet. Dies on failure. */
again_fleet *fleet_link_open(const roster *current);
/* These accept a NULL fleet. Its status has no hosts. */
void fleet_link_reload(again_fleet *fleet, const roster *old, const roster *next);
again_fleet_status fleet_link_read(again_fleet *fleet);
void fleet_link_close(again_fleet *fleet);

#endif
