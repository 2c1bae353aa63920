#include "mailbox.h"

static void open_letters(uv_async_t *bell)
{
    mailbox *box = bell->data;
    letters taken = STAILQ_HEAD_INITIALIZER(taken);
    uv_mutex_lock(&box->lock);
    STAILQ_CONCAT(&taken, &box->waiting);
    uv_mutex_unlock(&box->lock);
    for (letter *one = STAILQ_FIRST(&taken), *next; one; one = next) {
        next = STAILQ_NEXT(one, next);
        one->open(one);
    }
}

void mailbox_init(mailbox *box, uv_loop_t *loop)
{
    must(uv_async_init(loop, &box->bell, open_letters));
    must(uv_mutex_init(&box->lock));
    box->bell.data = box;
    STAILQ_INIT(&box->waiting);
}

/* The bell rings under the lock, since the receiver may close the box once it has the letter. */
void mailbox_post(mailbox *box, letter *sent)
{
    uv_mutex_lock(&box->lock);
    if (STAILQ_EMPTY(&box->waiting))
        uv_async_send(&box->bell);
    STAILQ_INSERT_TAIL(&box->waiting, sent, next);
    uv_mutex_unlock(&box->lock);
}
