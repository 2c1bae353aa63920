#include "descendants.h"

#include <signal.h>

void descendants_adopt(void)
{
}

void descendants_tie_to_parent(void)
{
}

void descendants_spare_present(void)
{
}

delivery descendants_signal(pid_t child, int signal)
{
    delivery sent = {0};
    if (child)
        deliver(&sent, child, signal);
    return sent;
}
