#include <again/again.h>
#include <errno.h>
#include <sys/file.h>

int lock_patiently(int fd)
{
    again_call call;
    for (again_begin(&call, NULL, NULL); again_next(&call);)
        again_record(&call, again_from_errno(flock(fd, LOCK_EX | LOCK_NB) ? errno : 0));
    return again_status_of(&call)->reason == AGAIN_SUCCEEDED ? 0 : -1;
}
