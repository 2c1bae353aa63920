/* What the other files of libagain-keys need from a store. */
#ifndef AGAIN_KEYS_STORE_H
#define AGAIN_KEYS_STORE_H

#include "backend.h"

#define keys_fail again_keys_private_fail

/* Reads the store's secret, and whether it has former keys. */
int again_keys_describe(again_keys *keys);

#endif
