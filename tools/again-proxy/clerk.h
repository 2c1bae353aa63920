/* The thread that uses the key store. Whatever arrives during one commit shares the next. */
#ifndef PROXY_CLERK_H
#define PROXY_CLERK_H

#include "mailbox.h"

#include <again/keys.h>

typedef struct errand {
    letter letter; /* posted to `sender` when the item has its outcome */
    mailbox *sender;
    again_keys_item item;
    again_ns sent;
} errand;

/* Dies if the store could never work, but not if it is merely down. */
void clerk_start(void);
void clerk_send(errand *one);
bool clerk_finds_store_up(void);
/* So lately that the holder of a lapsed lease may not have caught up yet. */
bool clerk_found_store_down_lately(void);
/* After all errands are back. */
void clerk_stop(void);

#endif
