/* Keeping the lease of a key alive for as long as this process lives. */
#ifndef KEYS_TOOL_LEASE_H
#define KEYS_TOOL_LEASE_H

#include <again/keys.h>
#include <sys/types.h>

typedef struct lease {
    pid_t renewer;
    int orders; /* a pipe to it, or -1 once it has been stopped */
} lease;

/* Call it before the store is opened, as a connection must not cross a fork. The key needs a token.
 * If we die with the key before lease_begin, it is released. */
lease lease_prepare(const char *place, again_keys_settings settings, const again_key *key);
/* The key is ours and its work may start. If we die from now on, it is put in doubt. */
void lease_begin(const lease *held);
/* Returns when the key will be touched no more. */
void lease_stop(lease *held);

/* A holder that lives renews within this time of its store's coming back. */
again_ns lease_grace(again_keys_settings settings);

#endif
