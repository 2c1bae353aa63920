/* What the static build does differently, since it may be the only file in a container. The
 * linker sends the calls of each function here; see cmake/static.cmake. */
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* glibc's own getpwuid loads shared libraries even into a static program, and they may be missing
 * or of another version. */
struct passwd *__wrap_getpwuid(uid_t uid)
{
    FILE *users = fopen("/etc/passwd", "re");
    if (!users)
        return NULL;
    struct passwd *user = fgetpwent(users);
    while (user && user->pw_uid != uid)
        user = fgetpwent(users);
    fclose(users);
    return user;
}

int __real_scratch_file(void);

/* An image may have no /tmp, or a read-only one. A TMPDIR that does not work is still an error. */
int __wrap_scratch_file(void)
{
    const char *chosen = getenv("TMPDIR");
    int fd = __real_scratch_file();
    return fd >= 0 || (chosen && *chosen) ? fd : memfd_create("again", MFD_CLOEXEC);
}
