/* What the head of a reply shows about whether its request ran. */
#ifndef PROXY_EFFECT_H
#define PROXY_EFFECT_H

#include "config/settings.h"
#include "http/message.h"
#include "keys/life_cycle.h"

/* KEY_NOT_RUN, KEY_MAYBE_RUN or KEY_ANSWERED. */
key_result effect_of_reply(const reply *head, const route *rules);

#endif
