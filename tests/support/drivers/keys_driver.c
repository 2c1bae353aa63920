/* Calls libagain-keys on one store. Claims live in numbered slots. */
#include "database.h"
#include "order.h"
#include "sqlite_trouble.h"

#include <errno.h>
#include <signal.h>

enum { SLOTS = 256 };

static database db;
static again_claim *claims[SLOTS];
static int runs;

static bool is(const char *action)
{
    return strcmp(item("do"), action) == 0;
}

static again_bytes text_bytes(const char *text)
{
    return (again_bytes){text, text ? strlen(text) : 0};
}

/* With a size, every byte value in turn. */
static again_bytes ordered_result(void)
{
    static unsigned char pattern[2 << 20];
    for (size_t i = 0; i < number("size"); i++)
        pattern[i] = (unsigned char)i;
    return item("size") ? (again_bytes){pattern, (size_t)number("size")}
                        : text_bytes(item("result"));
}

/* In a batch, the first value of a name serves the items that have none of their own. */
static const char *item_for(const char *name, int slot)
{
    const char *own = nth_item(name, slot);
    return own ? own : item(name);
}

static again_key ordered_key(int slot)
{
    static again_key_details details[SLOTS];
    details[slot] =
        (again_key_details){.note = item("note"),
                            .credentials = text_bytes(item_for("credentials", slot)),
                            .other_request = text_bytes(item("other_request")),
                            .token = number("token"),
                            .caller = text_bytes(item_for("caller", slot)),
                            .hint = text_bytes(item_for("hint", slot)),
                            .former_scope = item("former_scope"),
                            .former_credentials = text_bytes(item("former_credentials"))};
    return (again_key){.details = &details[slot],
                       .scope = item("scope"),
                       .key = item_for("key", slot),
                       .request = text_bytes(item_for("request", slot))};
}

static void print_bytes(const char *name, again_bytes bytes)
{
    printf("\"%s\":", name);
    print_json_text(bytes.data, bytes.size);
    printf(",");
}

static bool print_listed(const again_key_info *info, void *count)
{
    printf("%s{", (*(int *)count)++ ? "," : "");
    print_bytes("scope", text_bytes(info->scope));
    print_bytes("key", text_bytes(info->key));
    print_bytes("note", text_bytes(info->note));
    print_bytes("cause", text_bytes(info->cause));
    printf("\"state\":%d,\"fence\":%llu,\"size\":%lld}", (int)info->state,
           (unsigned long long)info->fence, (long long)info->result_size);
    return true;
}

static int list_keys(void)
{
    int count = 0;
    printf("\"listed\":[");
    int error = again_keys_list(db.keys, item("scope"), item("key"),
                                (again_key_state)number("state"), print_listed, &count);
    printf("],");
    return error;
}

static int work(again_claim *claim, int32_t *code, again_bytes *result, void *arg)
{
    (void)claim, (void)arg;
    runs++;
    for (int i = 0; nth_item("sql", i); i++)
        run_sql(&db, nth_item("sql", i));
    *code = (int32_t)number("code");
    *result = ordered_result();
    return (int)number("verdict");
}

static int open_store(void)
{
    again_keys_settings settings = {.lease = AGAIN_MS((int64_t)number("lease_ms")),
                                    .retention = AGAIN_MS((int64_t)number("retention_ms")),
                                    .keep_keys = AGAIN_MS((int64_t)number("keep_keys_ms")),
                                    .timeout = AGAIN_MS((int64_t)number("timeout_ms")),
                                    .max_result_size = number("max_size"),
                                    .flags = number("flags")};
    close_database(&db);
    return open_database(&db, item("place"), is("attach"), &settings);
}

/* Item i is the action in the i-th `action`, on the i-th `key` and the claim in slot i. */
static int run_batch(void)
{
    again_keys_item batch[SLOTS];
    int count = 0;
    for (; count < SLOTS && nth_item("action", count); count++) {
        again_keys_action action = (again_keys_action)strtol(nth_item("action", count), NULL, 10);
        batch[count] = (again_keys_item){.action = action,
                                         .key = ordered_key(count),
                                         .cause = item("cause"),
                                         .claim = claims[count],
                                         .result = ordered_result()};
        if (action == AGAIN_KEYS_CLAIM || action == AGAIN_KEYS_PEEK)
            again_claim_free(claims[count]);
    }
    int error = again_keys_batch(db.keys, batch, (size_t)count);
    printf("\"outcomes\":[");
    for (int i = 0; i < count; i++) {
        claims[i] = batch[i].claim;
        printf("%s%d", i ? "," : "", batch[i].outcome);
    }
    printf("],");
    return error;
}

static int obey(again_claim **claim)
{
    if (is("open") || is("attach"))
        return open_store();
    if (is("sql"))
        return run_sql(&db, item("sql")) ? 0 : -EIO;
    if (is("batch"))
        return run_batch();
    if (is("list"))
        return list_keys();
    if (is("secret")) {
        print_bytes("secret", again_keys_secret(db.keys));
        return 0;
    }
    if (is("warning")) {
        print_bytes("warning", text_bytes(again_keys_warning(db.keys)));
        return 0;
    }
    if (is("purge"))
        return again_keys_purge(db.keys, (int)number("rows"));
    if (is("complete"))
        return again_claim_complete(*claim, (int32_t)number("code"), ordered_result());
    if (is("release") || is("abandon"))
        return (is("release") ? again_claim_release : again_claim_abandon)(*claim);
    if (is("reopen"))
        return again_claim_reopen(*claim);
    if (is("renew") || is("take_over"))
        return (is("renew") ? again_claim_renew : again_claim_take_over)(*claim);

    again_key key = ordered_key(0);
    again_claim_free(*claim);
    *claim = NULL;
    if (is("find"))
        return again_keys_find_fence(db.keys, key.scope, key.key, number("fence"), claim);
    if (is("run_in_transaction"))
        return again_keys_run_in_transaction(db.keys, &key, work, NULL, claim);
    if (is("run"))
        return again_keys_run(db.keys, &key, work, NULL, claim);
    return (is("claim") ? again_keys_claim : again_keys_claim_in_transaction)(db.keys, &key, claim);
}

int main(void)
{
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size stands in for a full disk */
    prepare_sqlite_trouble();
    while (read_order()) {
        begin_sqlite_trouble();
        again_claim **claim = &claims[number("slot") % SLOTS];
        printf("{");
        int outcome = obey(claim);
        print_bytes("hint", again_claim_hint(*claim));
        int32_t code = 0;
        again_bytes result = {0};
        int kept = again_claim_result(*claim, &code, &result);
        printf("\"outcome\":%d,\"runs\":%d,\"fence\":%llu,\"kept\":%d,\"code\":%d,\"result\":",
               outcome, runs, *claim ? (unsigned long long)again_claim_fence(*claim) : 0, kept,
               code);
        print_json_text(result.data, result.size);
        printf(",\"error\":");
        print_json_text(again_keys_error(db.keys), strlen(again_keys_error(db.keys)));
        printf("}\n");
    }
    for (size_t i = 0; i < SLOTS; i++)
        again_claim_free(claims[i]);
    close_database(&db);
    return 0;
}
