#include <again/keys.h>

again_keys_work charge_card; /* yours: sets a code and a result, and returns AGAIN_OK */
int respond(int status, again_bytes body);

int handle_charge(again_keys *keys, const char *user, const char *key, again_bytes body)
{
    again_claim *claim = NULL;
    again_key request = {.scope = user, .key = key, .request = body};
    int state = again_keys_run(keys, &request, charge_card, &body, &claim);
    int32_t status = state < 0 ? 503 : state == AGAIN_KEY_MISMATCH ? 422 : 409;
    again_bytes answer = {0};
    again_claim_result(claim, &status, &answer); /* the first result or its replay, if there is one */
    int sent = respond(status, answer);
    again_claim_free(claim);
    return sent;
}
