/* One racer of the crash test, which kills it at any moment. Usage: keys_racer STORE MODE SEED
 *
 * It works on keys picked at random, below the number that is the size of the file "open", and
 * appends each result that the store acknowledged to "acks". Its effect is a row of the table
 * "effects" in transaction mode, and a line of the file "effects" in lease mode. */
#include "database.h"

#include <again/again.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RACED_AT_ONCE = 6, LIFETIME_SECONDS = 120 };

static database db;
static bool in_transaction;
static char key[24], token[AGAIN_KEY_SIZE];

static void append(const char *file, const void *text, size_t size)
{
    char line[128];
    int length = snprintf(line, sizeof line, "%s %.*s\n", key, (int)size, (const char *)text);
    int fd = open(file, O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(fd, line, (size_t)length) != length || close(fd) != 0)
        abort();
}

static void dawdle(void)
{
    usleep((useconds_t)(random() % 8000));
}

static int take_effect(again_claim *claim, int32_t *code, again_bytes *result, void *arg)
{
    (void)claim, (void)code, (void)arg;
    char insert[128];
    again_key_make(token);
    *result = (again_bytes){token, strlen(token)};
    snprintf(insert, sizeof insert, "INSERT INTO effects VALUES ('%s', '%s')", key, token);
    dawdle();
    if (!in_transaction)
        append("effects", token, strlen(token));
    else if (!run_sql(&db, insert))
        return AGAIN_TRANSIENT;
    dawdle();
    return AGAIN_OK;
}

static bool race_once(void)
{
    struct stat open_keys;
    if (stat("open", &open_keys) != 0 || (in_transaction && !run_sql(&db, "BEGIN")))
        return false;
    snprintf(key, sizeof key, "%ld", labs((long)open_keys.st_size - 1 - random() % RACED_AT_ONCE));
    again_claim *claim = NULL;
    int state =
        again_keys_run(db.keys, &(again_key){.scope = "race", .key = key, .request.data = ""},
                       take_effect, NULL, &claim);
    bool stands = state > 0 && (!in_transaction || run_sql(&db, "COMMIT"));
    again_bytes result;
    if (stands && state <= AGAIN_KEY_REPLAY && again_claim_result(claim, NULL, &result) == 0)
        append("acks", result.data, result.size);
    again_claim_free(claim);
    return stands;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    alarm(LIFETIME_SECONDS);
    in_transaction = strcmp(argv[2], "transaction") == 0;
    srandom((unsigned)strtoul(argv[3], NULL, 10));
    for (;; dawdle()) {
        again_keys_settings settings = {.lease = AGAIN_MS(50)};
        if (open_database(&db, argv[1], in_transaction, &settings) == 0)
            while (race_once() || !in_transaction) /* a store of our own reconnects by itself */
                dawdle();
        close_database(&db);
    }
}
