#include <again/again.h>
#include <again/guards.h>

void begin_work(again_ticket *ticket);
void refuse(again_ticket *ticket); /* answers 503, if the caller is still there */
void set_timer(again_ns at);

void consult_guard(again_concurrency *guard)
{
    again_ticket *ticket;
    again_ns until;
    again_action action;
    while ((action = again_concurrency_next(guard, again_now(), &ticket, &until)) != AGAIN_WAIT) {
        if (action == AGAIN_GO)
            begin_work(ticket);
        else
            refuse(ticket);
    }
    set_timer(until); /* AGAIN_UNLIMITED if nothing is due */
}
