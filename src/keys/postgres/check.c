/* Telling the operator of a database that is set up wrongly. */
#include "store.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Several stores in one database may be intended, so this is only a warning. */
void again_postgres_warn_of_other_stores(postgres_store *store)
{
    char schemas[ERROR_TEXT_SIZE];
    int error = again_postgres_query_text(
        store,
        "SELECT ours.relnamespace::regnamespace || ', but there is another in '"
        " || string_agg(other.relnamespace::regnamespace::text, ' and in ' ORDER BY other.oid)"
        " FROM pg_class ours JOIN pg_class other USING (relname, relkind)"
        " WHERE ours.oid = to_regclass('again_keys') AND other.oid <> ours.oid"
        " GROUP BY ours.relnamespace",
        schemas);
    if (!error && *schemas)
        (void)snprintf(store->keys.warning, ERROR_TEXT_SIZE,
                       "this role uses the key store in schema %.250s; a key can run once in each,"
                       " so give all roles that share keys the same search_path",
                       schemas);
}

/* Either of two rights allows nextval, and rights on a table may be given by column. */
static int read_missing_grants(postgres_store *store, char grants[ERROR_TEXT_SIZE])
{
    return again_postgres_query_text(
        store,
        "SELECT string_agg(command, ' ' ORDER BY command) FROM ("
        " SELECT format('GRANT %s ON %s%s.%I TO %I;', string_agg(privilege, ', ' ORDER BY place),"
        "  CASE relkind WHEN 'S' THEN 'SEQUENCE ' END, relnamespace::regnamespace, relname,"
        "  current_user) AS command"
        " FROM (VALUES (1, 'again_store', 'SELECT'), (2, 'again_keys', 'SELECT'),"
        "  (3, 'again_keys', 'INSERT'), (4, 'again_keys', 'UPDATE'), (5, 'again_keys', 'DELETE'),"
        "  (6, 'again_fences', 'USAGE')) needed (place, name, privilege)"
        " JOIN pg_class c ON c.oid = to_regclass(name)"
        " WHERE NOT CASE privilege WHEN 'USAGE' THEN has_sequence_privilege(c.oid, 'USAGE, UPDATE')"
        "  WHEN 'DELETE' THEN has_table_privilege(c.oid, privilege)"
        "  ELSE has_any_column_privilege(c.oid, privilege) END"
        " GROUP BY relkind, relnamespace, relname) missing",
        grants);
}

int again_postgres_check_rights(again_keys *keys)
{
    char grants[ERROR_TEXT_SIZE];
    int error = read_missing_grants(postgres_store_of(keys), grants);
    if (error || !*grants)
        return error;
    return again_keys_private_fail(
        keys, -EIO, "PostgreSQL: permission denied; have the store's owner run: %s", grants);
}

/* The application's transaction has failed by now, and would answer no question. */
int again_postgres_explain(postgres_store *store, int error)
{
    if (was_refused_with(store, STATE_NO_PRIVILEGE) &&
        PQtransactionStatus(store->db) == PQTRANS_IDLE)
        again_postgres_check_rights(&store->keys);
    return error;
}
