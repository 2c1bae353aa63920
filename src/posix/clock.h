#ifndef AGAIN_CLOCK_H
#define AGAIN_CLOCK_H

#include <again/again.h>

/* again_now() as of the last kernel tick, at a quarter of the cost. */
again_ns again_coarse_now(void);
/* Sleeps for at most `duration`; a signal may end it sooner. False if `cancel` fired. */
bool again_sleep(again_ns duration, const again_cancel *cancel);

#endif
