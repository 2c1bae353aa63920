/* The limits that have no flag. */
#ifndef PROXY_BOUNDS_H
#define PROXY_BOUNDS_H

enum {
    MOST_REQUEST_HEAD = 16 << 10,
    MOST_QUERY_PARAMETERS = 500,
    MOST_REPLY_HEAD = 32 << 10,
    /* libmicrohttpd holds both heads and its records of them in this, and clears all of it for each
       request. */
    CONNECTION_MEMORY = 64 << 10,
    MOST_BODY_IN_MEMORY = 256 << 10,
    MOST_BUFFERED_REPLY = 1 << 20,
    LEAST_UPLOAD_PER_SECOND = 1 << 10
};

#endif
