/* --access-log: a line of JSON for each request. */
#ifndef PROXY_ACCESS_LOG_H
#define PROXY_ACCESS_LOG_H

#include "exchange.h"

/* Both do nothing without the flag. Opening again follows a file that was rotated. */
bool access_log_open(void);
void access_log_write(const exchange *done);

#endif
