/* Checks that the notes, credentials and tokens of a store's keys all still count.
 * Usage: stored_details PATH|URI */
#include "store.h"

#define TWO_CENTURIES (AGAIN_SECONDS(86400) * 365 * 200)
#define NOTE "POST /caf\xc3\xa9 '\\"
#define KEY_WITH(name, ...)                                                                        \
    (&(again_key){.scope = "shop",                                                                 \
                  .key = (name),                                                                   \
                  .request = BYTES("amount=10"),                                                   \
                  .details = &(again_key_details){__VA_ARGS__}})
#define KEY_OF(who, name, own_token)                                                               \
    KEY_WITH(name, .note = NOTE, .credentials = BYTES(who), .token = (own_token))

static bool check_note(const again_key_info *info, void *visits)
{
    ++*(int *)visits;
    CHECK(same(info->note, NOTE));
    return true;
}

static void read_keys(again_keys *keys)
{
    int visits = 0;
    CHECK(again_keys_list(keys, NULL, NULL, 0, check_note, &visits) == 0 && visits == 5);
    check_replay(keys, KEY_OF("ada", "done", 0), 201, BYTES("for ada"));
    check_state(AGAIN_KEY_WITHHELD, keys, KEY_OF("eve", "done", 0));
    check_state(AGAIN_KEY_WITHHELD, keys, KEY("done"));

    check_state(AGAIN_KEY_BUSY, keys, KEY_OF("ada", "busy", 9));
    complete(keys, KEY_OF("ada", "busy", UINT64_MAX), 200, BYTES("at last"));
    check_state(AGAIN_KEY_BUSY, keys, KEY_OF("ada", "taken-over", 2));
    check_state(AGAIN_KEY_ACQUIRED, keys, KEY_OF("ada", "taken-over", 3));
    check_state(AGAIN_KEY_BUSY, keys, KEY_OF("ada", "reopened", 4));

    again_claim *claim = claim_as(AGAIN_KEY_IN_DOUBT, keys, KEY_OF("ada", "in-doubt", 9));
    CHECK(again_claim_take_over(claim) == 0 && again_claim_complete(claim, 1, BYTES("late")) == 0);
    again_claim_free(claim);
    check_replay(keys, KEY_OF("ada", "in-doubt", 0), 1, BYTES("late"));
    check_state(AGAIN_KEY_WITHHELD, keys, KEY_OF("eve", "in-doubt", 0));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    again_keys *keys = open_store(argv[1], (again_keys_settings){.lease = TWO_CENTURIES,
                                                                 .retention = TWO_CENTURIES,
                                                                 .timeout = AGAIN_SECONDS(50)});
    read_keys(keys);
    again_keys_close(keys);
    return 0;
}
