/* The limits that have no flag. */
#ifndef PROXY_BOUNDS_H
#define PROXY_BOUNDS_H

enum {
    MOST_BODY_IN_MEMORY = 256 << 10,
    MOST_BUFFERED_REPLY = 1 << 20,
    LEAST_UPLOAD_PER_SECOND = 1 << 10
};

#endif
