#include "../core/entropy.h"

#include <again/again.h>
#include <errno.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/random.h> /* macOS declares getentropy here. */
#endif

uint64_t again_entropy(void)
{
    uint64_t bits;
    /* A sandbox may forbid the call. Jitter needs no secrecy, so the clock will do there. */
    return getentropy(&bits, sizeof bits) == 0 ? bits : (uint64_t)again_now();
}

int again_key_make(char key[AGAIN_KEY_SIZE])
{
    static const char layout[AGAIN_KEY_SIZE] = "xxxxxxxx-xxxx-4xxx-vxxx-xxxxxxxxxxxx";
    unsigned char noise[AGAIN_KEY_SIZE];
    if (getentropy(noise, sizeof noise) != 0)
        return -errno;
    for (size_t i = 0; i < AGAIN_KEY_SIZE; i++) {
        if (layout[i] == 'x')
            key[i] = "0123456789abcdef"[noise[i] % 16];
        else if (layout[i] == 'v') /* RFC 9562's variant: two fixed bits, two random */
            key[i] = "89ab"[noise[i] % 4];
        else
            key[i] = layout[i];
    }
    return 0;
}
