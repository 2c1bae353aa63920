#include "keyed.h"

#include "call.h"
#include "clerk.h"
#include "metrics.h"
#include "say.h"
#include "stored_reply.h"

#include <errno.h>
#include <stdlib.h>

/* If the store fails after the request has run, the client waits for the first of these. The proxy
 * goes on trying for the second, since every success is a key less in doubt. */
#define CLIENT_PATIENCE AGAIN_SECONDS(5)
#define OWN_PATIENCE AGAIN_SECONDS(600)
enum { RENEWALS_PER_LEASE = 3 };

struct keyed {
    errand errand; /* one at a time; its item has the key and the claim */
    uv_timer_t timer;
    exchange *exchange;
    bool is_at_store;
    int32_t next_action;
    bool was_taken_over;
    again_ns since; /* the start of claiming, or of settling */
    int64_t tries;
    buffer record;
    int32_t code;
};

static void ask_store(keyed *self)
{
    again_keys_item *item = &self->errand.item;
    if (self->next_action == AGAIN_KEYS_CLAIM) {
        again_claim_free(item->claim);
        item->claim = NULL;
    }
    item->action = self->next_action;
    item->code = self->code;
    item->result = (again_bytes){self->record.data, self->record.size};
    self->is_at_store = true;
    uv_timer_stop(&self->timer);
    clerk_send(&self->errand);
}

static void on_timer(uv_timer_t *timer)
{
    ask_store(timer->data);
}

static void ask_again_soon(keyed *self, again_ns at_the_latest)
{
    static const again_policy pace = {.delay = AGAIN_MS(5), .max_delay = AGAIN_MS(250)};
    again_ns until = again_now() + again_policy_window(&pace, ++self->tries);
    timer_set(&self->timer, on_timer, until < at_the_latest ? until : at_the_latest);
}

static void renew_later(keyed *self)
{
    timer_set(&self->timer, on_timer, again_now() + config->keys.lease / RENEWALS_PER_LEASE);
}

static void free_keyed(uv_handle_t *timer)
{
    free(timer->data);
}

static void finish(keyed *self, key_state state)
{
    exchange *owner = self->exchange;
    owner->key_state = key_state_name(state);
    metrics_count_key(state);
    again_claim_free(self->errand.item.claim);
    buffer_clear(&self->record);
    uv_close((uv_handle_t *)&self->timer, free_keyed);
    owner->keyed = NULL;
    exchange_let_go(owner);
}

static void refuse(keyed *self, problem kind, key_state state)
{
    exchange_refuse(self->exchange, kind);
    finish(self, state);
}

static void replay(keyed *self)
{
    int32_t code;
    again_bytes result;
    if (again_claim_result(self->errand.item.claim, &code, &result) == 0)
        exchange_answer_with(self->exchange, stored_reply_unpack(code, result));
    else
        exchange_refuse(self->exchange, REPLY_NOT_KEPT);
    finish(self, KEY_STATE_REPLAYED);
}

/* By asking, since the first request may be in another proxy. */
static void await_first_request(keyed *self)
{
    again_ns give_up = self->since + config->key_wait;
    problem obstacle = again_now() >= give_up ? KEY_BUSY : exchange_obstacle(self->exchange);
    self->next_action = AGAIN_KEYS_CLAIM;
    if (obstacle)
        refuse(self, obstacle, KEY_STATE_BUSY);
    else
        ask_again_soon(self, give_up);
}

static void run(keyed *self)
{
    self->next_action = AGAIN_KEYS_RENEW;
    renew_later(self);
    call_begin(self->exchange);
}

static void on_claim(keyed *self, int outcome)
{
    if (outcome == AGAIN_KEY_ACQUIRED) {
        run(self);
    } else if (outcome == AGAIN_KEY_REPLAY) {
        replay(self);
    } else if (outcome == AGAIN_KEY_BUSY ||
               (outcome == AGAIN_KEY_IN_DOUBT && clerk_found_store_down_lately())) {
        await_first_request(self);
    } else if (outcome == AGAIN_KEY_MISMATCH) {
        refuse(self, KEY_MISMATCH, KEY_STATE_MISMATCH);
    } else if (outcome != AGAIN_KEY_IN_DOUBT) {
        refuse(self, STORE_DOWN, KEY_STATE_STORE_DOWN);
    } else if (!config->upstream_dedupes) {
        refuse(self, KEY_IN_DOUBT, KEY_STATE_IN_DOUBT);
    } else {
        self->next_action = AGAIN_KEYS_TAKE_OVER;
        ask_store(self);
    }
}

static void on_take_over(keyed *self, int outcome)
{
    self->was_taken_over = outcome == 0;
    if (self->was_taken_over)
        run(self);
    else
        on_claim(self, outcome == -ESTALE ? AGAIN_KEY_BUSY : outcome);
}

static void on_settlement(keyed *self, int outcome)
{
    exchange *owner = self->exchange;
    int32_t action = self->errand.item.action;
    bool is_completion = action != AGAIN_KEYS_RELEASE && action != AGAIN_KEYS_ABANDON;
    again_ns waited = again_now() - self->since;
    bool gives_up = outcome == -ESTALE || waited > OWN_PATIENCE || owner->worker->stage == STOPPING;

    if (outcome == 0 || !is_completion)
        exchange_answer(owner);
    else if (gives_up || waited > CLIENT_PATIENCE)
        exchange_refuse(owner, outcome == -ESTALE ? KEY_TAKEN_OVER : REPLY_NOT_RECORDED);

    if (outcome == 0 && is_completion)
        finish(self, KEY_STATE_COMPLETED);
    else if (outcome == 0 || gives_up)
        finish(self, outcome == 0 && action == AGAIN_KEYS_RELEASE ? KEY_STATE_RELEASED
                                                                  : KEY_STATE_LEFT_IN_DOUBT);
    else
        ask_again_soon(self, AGAIN_UNLIMITED);
}

static void on_return(letter *sent)
{
    keyed *self = (keyed *)sent;
    const again_keys_item *item = &self->errand.item;
    self->is_at_store = false;
    if (item->action == AGAIN_KEYS_CLAIM)
        on_claim(self, item->outcome);
    else if (item->action == AGAIN_KEYS_TAKE_OVER)
        on_take_over(self, item->outcome);
    else if (item->action != AGAIN_KEYS_RENEW)
        on_settlement(self, item->outcome);
    else if (self->next_action != AGAIN_KEYS_RENEW)
        ask_store(self);
    else if (item->outcome == 0 || item->outcome == -ESTALE)
        renew_later(self); /* a lost key does not stop a request that is running */
    else
        ask_again_soon(self, AGAIN_UNLIMITED);
}

void keyed_begin(exchange *owner)
{
    keyed *self = owner->keyed = allocated(malloc(sizeof *self));
    *self = (keyed){.errand = {.letter.open = on_return,
                               .sender = &owner->worker->mailbox,
                               .item.key = identity_finish(&owner->request.identity)},
                    .exchange = owner,
                    .next_action = AGAIN_KEYS_CLAIM,
                    .since = again_now()};
    uv_timer_init(&owner->worker->loop, &self->timer);
    self->timer.data = self;
    ask_store(self);
}

static bool did_no_work(int status)
{
    return status < STATUS_LIMIT && config->releases_on[status];
}

static int32_t settlement_for(const again_curl_response *response)
{
    bool streams = response->retry.reason == AGAIN_RUNNING;
    bool is_answered = response->status && response->result == CURLE_OK &&
                       response->retry.reason != AGAIN_STOP_CANCELLED;
    if (!streams && !is_answered)
        return response->retry.flags & AGAIN_MAYBE_APPLIED ? AGAIN_KEYS_ABANDON
                                                           : AGAIN_KEYS_RELEASE;
    if (did_no_work(response->status))
        return AGAIN_KEYS_RELEASE;
    return streams ? AGAIN_KEYS_COMPLETE_WITHOUT_RESULT : AGAIN_KEYS_COMPLETE;
}

bool keyed_settle(keyed *self, const again_curl_response *response, const reply *given)
{
    int32_t action = settlement_for(response);
    /* That this request did no work says nothing of the one that left the key in doubt. */
    self->next_action =
        action == AGAIN_KEYS_RELEASE && self->was_taken_over ? AGAIN_KEYS_ABANDON : action;
    if (action == AGAIN_KEYS_COMPLETE)
        self->record = stored_reply_pack(given);
    self->code = response->status;
    self->since = again_now();
    self->tries = 0;
    if (!self->is_at_store)
        ask_store(self);
    return action == AGAIN_KEYS_RELEASE || (!given->problem && did_no_work(given->status));
}
