/* Checks that a store still has its key in each state.
 * Usage: stored_keys PATH|URI */
#include "store.h"

#define TWO_CENTURIES (AGAIN_SECONDS(86400) * 365 * 200)
#define OTHER_SCOPE                                                                                \
    (&(again_key){.scope = "caf\xc3\xa9 '\\\xff", .key = "done", .request = BYTES("")})

/* The last claim was released, so the highest fence is on no row and the store must remember it. */
enum { CLAIMS_WRITTEN = 9 };

static const again_keys_settings lasting = {.lease = TWO_CENTURIES,
                                            .retention = TWO_CENTURIES,
                                            .max_result_size = 8,
                                            .timeout = AGAIN_SECONDS(50)};

static bool check_times(const again_key_info *info, void *visits)
{
    ++*(int *)visits;
    again_ns life = info->expires_at - info->claimed_at;
    CHECK(life >= TWO_CENTURIES && life < TWO_CENTURIES + AGAIN_SECONDS(60) && info->fence == 2);
    return true;
}

static void read_keys(const char *place)
{
    int visits = 0;
    again_keys_counts counts;
    again_keys *keys = open_store(place, lasting);
    CHECK(again_keys_count(keys, &counts) == 0 && counts.completed == 5 && counts.expired == 1);
    CHECK(counts.busy == 1 && counts.in_doubt == 1);
    CHECK(again_keys_list(keys, "shop", "done", 0, check_times, &visits) == 0 && visits == 1);
    again_claim *claim = claim_as(AGAIN_KEY_ACQUIRED, keys, KEY("released"));
    CHECK(again_claim_fence(claim) > CLAIMS_WRITTEN);
    again_claim_free(claim);
    CHECK(again_keys_purge(keys, 100) == 1);
    check_state(AGAIN_KEY_ACQUIRED, keys, KEY("expired"));

    check_replay(keys, KEY("done"), 201, BYTES("\0made\xff"));
    check_replay(keys, OTHER_SCOPE, -5, BYTES("other"));
    check_replay(keys, KEY("empty"), 204, BYTES(""));
    check_dropped(keys, KEY("too-large"), 200);
    check_dropped(keys, KEY("without-result"), 202);
    check_state(AGAIN_KEY_MISMATCH, keys,
                &(again_key){.scope = "shop", .key = "done", .request = BYTES("")});
    check_state(AGAIN_KEY_BUSY, keys, KEY("busy"));
    claim = claim_as(AGAIN_KEY_IN_DOUBT, keys, KEY("in-doubt"));
    CHECK(again_claim_take_over(claim) == 0 && again_claim_complete(claim, 1, BYTES("late")) == 0);
    again_claim_free(claim);
    check_replay(keys, KEY("in-doubt"), 1, BYTES("late"));
    again_keys_close(keys);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    read_keys(argv[1]);
    return 0;
}
