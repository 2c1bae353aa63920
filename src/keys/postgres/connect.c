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

/* libpq's error messages quote the URI, so one with a badly written password must not reach it. An
 * unescaped '/' or '@' in a password moves its pieces into other fields, and leaves an '@' there.
 */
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

/* The URI comes last, so that what it says wins. A NULL `kind` leaves the choice to libpq. */
static PGconn *connect_to(const postgres_store *store, const char *kind)
{
    char seconds[16];
    (void)snprintf(seconds, sizeof seconds, "%d", (timeout_milliseconds(store) + 999) / 1000);
    PGconn *db = PQconnectdbParams((const char *[]){"connect_timeout", "fallback_application_name",
                                                    "target_session_attrs", "dbname", NULL},
                                   (const char *[]){seconds, "again", kind, store->uri, NULL}, 1);
    PQsetNoticeProcessor(db, ignore_notice, NULL);
    return db;
}

/* If none of the URI's hosts takes writes, we stay, as a standby still serves for reading. */
static int prefer_primary(postgres_store *store)
{
    int64_t is_read_only = 0;
    int error = again_postgres_query(store, "SELECT current_setting('transaction_read_only')::bool",
                                     &is_read_only);
    if (error || !is_read_only)
        return error;
    PGconn *primary = connect_to(store, "read-write");
    if (PQstatus(primary) == CONNECTION_OK) {
        drop_connection(store);
        store->db = primary;
    } else {
        PQfinish(primary);
    }
    return 0;
}

static int send_session_settings(postgres_store *store, void *unused)
{
    (void)unused;
    bool sent = again_postgres_send_timeout(
        store,
        SET_TIMEOUT_AND_DURABILITY(
            "false") ", set_config('default_transaction_isolation', 'read committed', false)",
        timeout_milliseconds(store));
    return sent ? 1 : -1;
}

/* A pooler greets us with a process id of its own making, as cancel requests must go through it. */
static int configure_session(postgres_store *store)
{
    int64_t process = 0;
    int error = again_postgres_query(store, "SELECT pg_backend_pid()", &process);
    if (error)
        return error;
    store->is_pooled = process != PQbackendPID(store->db);
    return store->is_pooled ? 0
                            : again_postgres_run_pipeline(
                                  store, &(again_pipeline){.send = send_session_settings});
}

/* In a store that was made anew, every key would run again. */
int again_postgres_check_identity(postgres_store *store)
{
    char ours[2 * SECRET_SIZE + 1], found[ERROR_TEXT_SIZE];
    for (size_t i = 0; i < SECRET_SIZE; i++)
        (void)snprintf(ours + 2 * i, 3, "%02x", store->keys.secret[i]);
    int error =
        again_postgres_query_text(store, "SELECT encode(secret, 'hex') FROM again_store", found);
    if (error ? error != -EPROTO : strcmp(found, ours) == 0)
        return error;
    if (store->uri)
        drop_connection(store);
    return again_keys_private_fail(&store->keys, -EIO,
                                   "PostgreSQL: the store was dropped or replaced while in use; "
                                   "put it back, or restart to do without its keys");
}

/* A backend that waits for a synchronous standby does not notice that its client has left, so each
 * further write would leave one more behind. Cancelling it would make its commit visible although
 * it is not replicated. So we write nothing while one is stuck. It is found by its name, since a
 * pooler hides process ids, and since it may be from before this process started. */
static int send_search_for_stuck_commit(postgres_store *store, void *unused)
{
    (void)unused;
    bool sent =
        again_postgres_send_timeout(store,
                                    "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
                                    " AND datname = current_database() AND usename = session_user"
                                    " AND application_name = current_setting('application_name')"
                                    " AND xact_start < now() - $1::int * interval '1 ms'"
                                    " AND current_setting('synchronous_commit') <> 'local'",
                                    timeout_milliseconds(store));
    return sent ? 1 : -1;
}

static void note_stuck_commit(void *store, int index, PGresult *result)
{
    (void)index;
    ((postgres_store *)store)->lacks_standby = PQntuples(result) > 0;
    PQclear(result);
}

/* A role that may not read pg_stat_activity can still use the store. */
static int look_for_stuck_commit(postgres_store *store)
{
    again_pipeline search = {
        .send = send_search_for_stuck_commit, .take = note_stuck_commit, .subject = store};
    store->lacks_standby = false;
    int error = again_postgres_run_pipeline(store, &search);
    return was_refused_with(store, STATE_NO_PRIVILEGE) ? 0 : error;
}

static int connect_anew(postgres_store *store)
{
    if (!is_well_formed(store->uri))
        return again_keys_private_fail(&store->keys, -EINVAL,
                                       "the PostgreSQL URI is malformed; write "
                                       "postgresql://user:password@host/database, percent-encoded");
    drop_connection(store);
    store->db = connect_to(store, NULL);
    int error =
        PQstatus(store->db) == CONNECTION_OK
            ? prefer_primary(store)
            : again_keys_private_fail(&store->keys, -EIO, "PostgreSQL: %s",
                                      store->db ? PQerrorMessage(store->db) : "out of memory");
    if (!error)
        error = configure_session(store);
    if (!error && store->is_open)
        error = again_postgres_check_identity(store);
    return error;
}

int again_postgres_ensure_connection(postgres_store *store)
{
    if (!store->uri)
        return 0;
    bool is_kept = is_usable(store->db);
    int error = is_kept ? 0 : connect_anew(store);
    if (!error && (!is_kept || store->lacks_standby))
        error = look_for_stuck_commit(store);
    if (error)
        drop_connection(store);
    return error;
}
