#include <again/core.h>
#include <stdio.h>

int main(void)
{
    again_call call;
    again_ns now = 0, until;
    again_init(&call, NULL, NULL, now);
    for (again_action action; (action = again_step(&call, now, &until)) != AGAIN_STOP;) {
        if (action == AGAIN_WAIT)
            now = until; /* a real loop arms a timer */
        else
            again_report(&call, (again_outcome){.verdict = AGAIN_TRANSIENT}, now);
    }
    puts(again_reason_text(again_status_of(&call)->reason));
}
