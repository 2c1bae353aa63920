/* All that the core needs from the platform. posix/entropy.c supplies it. */
#ifndef AGAIN_ENTROPY_H
#define AGAIN_ENTROPY_H

#include <stdint.h>

/* Random bits. */
uint64_t again_entropy(void);

#endif
