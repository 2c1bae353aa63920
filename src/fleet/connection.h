/* One blocking connection to the server, which runs scripts on whole numbers. */
#ifndef AGAIN_FLEET_CONNECTION_H
#define AGAIN_FLEET_CONNECTION_H

#include "url.h"

#include <again/fleet.h>

/* A script gets at least this many numbers. Beyond them, zeros at the end are left out. */
enum { USUAL_NUMBERS = 8, MOST_SENT_NUMBERS = 448 };

typedef struct connection {
    server_url server;
    struct redisContext *context;                   /* or NULL while it is closed */
    char why[sizeof((again_fleet_status *)0)->why]; /* of the latest failure */
} connection;

/* Each of these returns false if it fails, and the connection is then closed. */

/* Does nothing if it is open. */
bool again_fleet_connect(connection *self);
/* Only adds to a buffer. The script gets `host` and then the numbers. */
bool again_fleet_queue_script(connection *self, const char *script, const char *key,
                              const char *host, const int64_t *numbers, size_t count);
/* Sends what is queued, and waits for the result of the earliest script. If the server only
 * refuses that script, the connection stays open for the results of the others. */
bool again_fleet_await_result(connection *self, int64_t *numbers, size_t most);

void again_fleet_disconnect(connection *self);

#endif
