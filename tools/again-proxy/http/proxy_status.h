/* The Proxy-Status header (RFC 9209), in which proxies say what went wrong with them. */
#ifndef PROXY_PROXY_STATUS_H
#define PROXY_PROXY_STATUS_H

#include "http/fields.h"

typedef enum proxy_error { NO_PROXY_ERROR, PROXY_NEVER_SENT, PROXY_MAY_HAVE_SENT } proxy_error;

/* Of several errors, one that may have sent the request decides. */
proxy_error proxy_status_read(const fields *all);

#endif
