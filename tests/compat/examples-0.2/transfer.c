/* Moves money between two accounts exactly once, through conflicts, restarts and failovers.
 * Usage: transfer POSTGRES_URI FROM TO AMOUNT
 *
 * Each attempt is one whole SERIALIZABLE transaction. If the answer to COMMIT is lost, nobody knows
 * whether the money moved. So the transaction also records the transfer's id, and a repeat that
 * finds that id does nothing. That is what makes AGAIN_IDEMPOTENT true here. */
#include <again/again.h>
#include <libpq-fe.h>
#include <stdio.h>
#include <string.h>

static const char usage[] =
    "usage: transfer POSTGRES_URI FROM TO AMOUNT\n"
    "It needs: CREATE TABLE accounts (name text PRIMARY KEY, balance bigint CHECK (balance >= "
    "0));\n"
    "  CREATE TABLE transfers (id uuid PRIMARY KEY, payer text REFERENCES accounts,\n"
    "    payee text REFERENCES accounts CHECK (payee <> payer), amount bigint CHECK (amount > "
    "0))\n";

static const char move_money[] =
    "WITH new AS (INSERT INTO transfers VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING *)"
    " UPDATE accounts SET balance = balance + CASE name WHEN payee THEN amount ELSE -amount END"
    " FROM new WHERE name IN (payer, payee)";

typedef struct transfer {
    PGconn *db;
    const char *values[4]; /* the id, payer, payee and amount */
} transfer;

static again_outcome execute(PGconn *db, const char *sql, int count, const char *const *values)
{
    PGresult *result = PQexecParams(db, sql, count, NULL, values, NULL, NULL, 0);
    bool is_done = PQresultStatus(result) == PGRES_COMMAND_OK;
    const char *state = is_done ? "00000" : PQresultErrorField(result, PG_DIAG_SQLSTATE);
    again_outcome outcome = again_from_sqlstate(state, strcmp(sql, "COMMIT") == 0);
    PQclear(result);
    return outcome;
}

static again_outcome attempt_transfer(const again_call *call, void *arg)
{
    const transfer *job = arg;
    if (again_status_of(call)->last.flags & AGAIN_RECONNECT)
        PQreset(job->db);
    again_outcome outcome = again_from_sqlstate("08001", false);
    if (PQstatus(job->db) == CONNECTION_OK)
        outcome = execute(job->db, "BEGIN ISOLATION LEVEL SERIALIZABLE", 0, NULL);
    if (outcome.verdict == AGAIN_OK)
        outcome = execute(job->db, move_money, 4, job->values);
    if (outcome.verdict == AGAIN_OK)
        outcome = execute(job->db, "COMMIT", 0, NULL);
    if (outcome.verdict != AGAIN_OK)
        fputs(PQerrorMessage(job->db), stderr);
    if (PQtransactionStatus(job->db) == PQTRANS_INERROR)
        execute(job->db, "ROLLBACK", 0, NULL);
    return outcome;
}

int main(int argc, char **argv)
{
    char id[AGAIN_KEY_SIZE], summary[200];
    if (argc != 5 || again_key_make(id) != 0) {
        fputs(usage, stderr);
        return 2;
    }
    transfer job = {PQconnectdb(argv[1]), {id, argv[2], argv[3], argv[4]}};
    again_policy policy = {.attempts = 30, .delay = AGAIN_MS(10), .max_delay = AGAIN_SECONDS(2)};
    again_status status;
    again_run(&policy, &(again_context){.flags = AGAIN_IDEMPOTENT}, attempt_transfer, &job,
              &status);
    PQfinish(job.db);
    again_status_format(&status, summary, sizeof summary);
    printf("transfer %s %s\n", id, summary);
    return status.reason != AGAIN_SUCCEEDED;
}
