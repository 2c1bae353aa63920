/* The file that gives a listening Unix socket its name. */
#ifndef PROXY_SOCKET_FILE_H
#define PROXY_SOCKET_FILE_H

#include "config/address.h"

/* Zeroed, there is no file. */
typedef struct socket_file {
    address name;
    dev_t device;
    ino_t inode;
} socket_file;

/* Makes `fd` listen under that name. It replaces a socket that nobody listens on, and a live one
 * only if `may_take_over`. Returns NULL, or why it could not. */
const char *socket_file_listen(socket_file *self, int fd, const address *name, bool may_take_over);
/* Leaves the name alone if another socket has taken it. Call it while the socket is still open, as
 * its inode's number may be used again afterwards. */
void socket_file_remove(const socket_file *self);

#endif
