/* The functions for one key. Each step is a batch of one. */
#include "claim.h"

#include <errno.h>

static int claim_one(again_keys *keys, const again_key *key, bool in_transaction, again_claim **out)
{
    if (!keys || !key || !out)
        return -EINVAL;
    again_keys_item item = {.action = AGAIN_KEYS_CLAIM, .key = *key};
    if (again_keys_run_items(keys, &item, 1, in_transaction) == 0)
        *out = item.claim;
    return item.outcome;
}

int again_keys_claim(again_keys *keys, const again_key *key, again_claim **out)
{
    return claim_one(keys, key, false, out);
}

int again_keys_claim_in_transaction(again_keys *keys, const again_key *key, again_claim **out)
{
    return claim_one(keys, key, true, out);
}

static int act_on(again_claim *claim, again_keys_item item)
{
    item.claim = claim;
    return claim ? again_keys_batch(claim->keys, &item, 1) : -EINVAL;
}

int again_claim_complete(again_claim *claim, int32_t code, again_bytes result)
{
    return act_on(claim,
                  (again_keys_item){.action = AGAIN_KEYS_COMPLETE, .code = code, .result = result});
}

int again_claim_complete_without_result(again_claim *claim, int32_t code)
{
    return act_on(claim,
                  (again_keys_item){.action = AGAIN_KEYS_COMPLETE_WITHOUT_RESULT, .code = code});
}

int again_claim_release(again_claim *claim)
{
    return act_on(claim, (again_keys_item){.action = AGAIN_KEYS_RELEASE});
}

int again_claim_abandon(again_claim *claim)
{
    return act_on(claim, (again_keys_item){.action = AGAIN_KEYS_ABANDON});
}

int again_claim_renew(again_claim *claim)
{
    return act_on(claim, (again_keys_item){.action = AGAIN_KEYS_RENEW});
}

int again_claim_take_over(again_claim *claim)
{
    return act_on(claim, (again_keys_item){.action = AGAIN_KEYS_TAKE_OVER});
}

int again_claim_reopen(again_claim *claim)
{
    return act_on(claim, (again_keys_item){.action = AGAIN_KEYS_REOPEN});
}

/* Work that fails is undone, and the claim before it stays. In PostgreSQL that also revives a
 * transaction that the work's error has aborted. */
static int work_in_savepoint(again_claim *claim, again_keys_work *work, void *arg, int32_t *code,
                             again_bytes *result, int *verdict)
{
    again_keys *keys = claim->keys;
    int error = keys->backend->execute(keys, "SAVEPOINT again_work");
    if (error)
        return error;
    *verdict = work(claim, code, result, arg);
    if (*verdict != AGAIN_OK)
        error = keys->backend->execute(keys, "ROLLBACK TO again_work");
    /* SQLite refuses this while the work has a statement open, which may hold its result. The
     * savepoint then ends with the transaction. Any other failure shows in the next step. */
    if (!error)
        (void)keys->backend->execute(keys, "RELEASE again_work");
    return *verdict == AGAIN_PERMANENT ? error : 0;
}

static int work_and_record(again_claim *claim, again_keys_work *work, void *arg,
                           bool in_transaction)
{
    int32_t code = 0;
    again_bytes result = {0};
    int verdict = in_transaction ? 0 : work(claim, &code, &result, arg);
    int failure =
        in_transaction ? work_in_savepoint(claim, work, arg, &code, &result, &verdict) : 0;
    if (failure)
        return failure;
    if (verdict == AGAIN_OK || verdict == AGAIN_PERMANENT) {
        int error = again_claim_complete(claim, code, result);
        if ((result.data || result.size == 0) && !again_claim_keep(claim, code, &result))
            return keys_fail(claim->keys, -ENOMEM, "the work ran, but its result found no memory");
        if (error)
            return in_transaction || error == -ESTALE ? error : AGAIN_KEY_IN_DOUBT;
        return AGAIN_KEY_ACQUIRED;
    }
    if (verdict == AGAIN_TRANSIENT) {
        int error = again_claim_release(claim);
        if (error && !in_transaction)
            return error;
        return keys_fail(claim->keys, -ECANCELED, "the work failed without taking effect");
    }
    again_claim_abandon(claim); /* if this fails, the lease runs out by itself */
    claim->state = AGAIN_KEY_IN_DOUBT;
    return keys_fail(claim->keys, in_transaction ? -ECANCELED : AGAIN_KEY_IN_DOUBT,
                     verdict == 0 ? "the work returned 0, which is no verdict; success is AGAIN_OK"
                                  : "the work may or may not have taken effect");
}

static int run_once(again_keys *keys, const again_key *key, again_keys_work *work, void *arg,
                    bool in_transaction, again_claim **out)
{
    if (!keys || !work || !out)
        return -EINVAL;
    again_claim *claim = NULL;
    int state = claim_one(keys, key, in_transaction, &claim);
    if (claim && state == AGAIN_KEY_ACQUIRED)
        state = work_and_record(claim, work, arg, in_transaction);
    if (state < 0)
        again_claim_free(claim);
    else
        *out = claim;
    return state;
}

int again_keys_run(again_keys *keys, const again_key *key, again_keys_work *work, void *arg,
                   again_claim **out)
{
    return run_once(keys, key, work, arg, keys && keys->backend->in_transaction(keys), out);
}

int again_keys_run_in_transaction(again_keys *keys, const again_key *key, again_keys_work *work,
                                  void *arg, again_claim **out)
{
    return run_once(keys, key, work, arg, true, out);
}
