/* Keeping our own connection to PostgreSQL alive. */
#include "store.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

/* An idle server says nothing unless it is going away. Noticing that before a write spares the
 * caller a commit whose outcome is unknown. */
static bool is_usable(PGconn *db)
{
    return PQstatus(db) == CONNECTION_OK &&
           poll(&(struct pollfd){.fd = PQsocket(db), .events = POLLIN}, 1, 0) == 0;
}

static bool is_abstract_socket(const PQconninfoOption *one)
{
    return strcmp(one->keyword, "host") == 0 && one->val[0] == '@';
}

/* libpq's complaints quote the text, so it must not get to complain about a password. A '/' or '@'
 * in one moves its pieces into other fields, and leaves an '@' there. */
static bool is_well_formed(const char *uri)
{
    PQconninfoOption *options = PQconninfoParse(uri, NULL);
    bool sound = options != NULL;
    for (const PQconninfoOption *one = options; sound && one->keyword; one++)
        if (one->val && (!strcmp(one->keyword, "host") || !strcmp(one->keyword, "port") ||
                         !strcmp(one->keyword, "dbname")))
            sound = !strchr(one->val + is_abstract_socket(one), '@');
    PQconninfoFree(options);
    return sound;
}

static void ignore_notice(void *unused, const char *message)
{
    (void)unused, (void)message;
}

static int configure_session(postgres_store *store)
{
    char lock_timeout[48];
    (void)snprintf(lock_timeout, sizeof lock_timeout, "SET lock_timeout = %d",
                   timeout_milliseconds(store));
    PQsetNoticeProcessor(store->db, ignore_notice, NULL);
    return again_postgres_execute(
        store,
        (const char *[]){lock_timeout, "SET default_transaction_isolation = 'read committed'",
                         "SELECT set_config('synchronous_commit', 'on', false)"
                         " WHERE current_setting('synchronous_commit') = 'off'",
                         NULL},
        NULL);
}

int again_postgres_ensure_connection(postgres_store *store)
{
    if (!store->uri || is_usable(store->db))
        return 0;
    if (!is_well_formed(store->uri))
        return again_keys_private_fail(&store->keys, -EINVAL,
                                       "the PostgreSQL URI is malformed; write "
                                       "postgresql://user:password@host/database, percent-encoded");
    char seconds[16];
    (void)snprintf(seconds, sizeof seconds, "%d", (timeout_milliseconds(store) + 999) / 1000);
    drop_connection(store);
    /* The URI comes last, so that what it says wins. */
    store->db = PQconnectdbParams(
        (const char *[]){"connect_timeout", "fallback_application_name", "dbname", NULL},
        (const char *[]){seconds, "again", store->uri, NULL}, 1);
    int error =
        PQstatus(store->db) == CONNECTION_OK
            ? configure_session(store)
            : again_keys_private_fail(&store->keys, -EIO, "PostgreSQL: %s",
                                      store->db ? PQerrorMessage(store->db) : "out of memory");
    if (error)
        drop_connection(store);
    return error;
}
