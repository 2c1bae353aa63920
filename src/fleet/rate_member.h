/* The steps that a shared rate and a caller's rate have in common. */
#ifndef AGAIN_FLEET_RATE_MEMBER_H
#define AGAIN_FLEET_RATE_MEMBER_H

#include "../core/guards/rate_state.h"

/* Shares, ceilings and demand are sent in millionths, and times in milliseconds. */
#define MILLIONTHS 1e6
/* A pause comes back from the server longer by the round trip. So small a change is ignored. */
#define PAUSE_TOLERANCE AGAIN_MS(50)

/* Attempts a second, and a second's worth for each call in the queue. It updates the count of
 * attempts at the last look, and their average. */
double again_fleet_measure_demand(const again_rate *rate, again_ns looked_at, again_ns now,
                                  int64_t *attempts, double *per_second);
void again_fleet_set_share(again_rate_state *rate, double share, again_ns now);

#endif
