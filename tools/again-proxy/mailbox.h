/* Handing work to another thread's loop. */
#ifndef PROXY_MAILBOX_H
#define PROXY_MAILBOX_H

#include "loop.h"

#include <sys/queue.h>

/* The first member of whatever is sent. */
typedef struct letter {
    STAILQ_ENTRY(letter) next;
    void (*open)(struct letter *self); /* runs on the receiver's loop */
} letter;
typedef STAILQ_HEAD(letters, letter) letters;

typedef struct mailbox {
    uv_async_t bell;
    uv_mutex_t lock;
    letters waiting;
} mailbox;

void mailbox_init(mailbox *box, uv_loop_t *loop);
void mailbox_post(mailbox *box, letter *sent);

#endif
