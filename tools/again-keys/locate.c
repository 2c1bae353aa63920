#include "locate.h"

#include "say.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

failure failure_of(const again_keys *keys, int outcome)
{
    if (outcome >= 0)
        return (failure){0};
    return (failure){outcome == -ESTALE || outcome == -ENOENT ? EXIT_REFUSED : EXIT_TROUBLE,
                     again_keys_error(keys)};
}

void exit_on_failure(failure failed)
{
    if (!failed.status)
        return;
    say("%s", failed.why);
    exit(failed.status);
}

typedef struct search {
    uint64_t fence;
    located *found;
    size_t records, matches;
    bool spans_scopes;
} search;

static bool keep_match(const again_key_info *info, void *user)
{
    search *self = user;
    located *found = self->found;
    self->records++;
    if (self->fence && info->fence != self->fence)
        return true;
    if (self->matches++ > 0) {
        self->spans_scopes = strcmp(info->scope, found->scope) != 0;
        return !self->spans_scopes;
    }
    found->info = *info;
    snprintf(found->scope, sizeof found->scope, "%s", info->scope);
    snprintf(found->note, sizeof found->note, "%s", info->note);
    snprintf(found->cause, sizeof found->cause, "%s", info->cause);
    return true;
}

static const char *mistake_of(const search *done)
{
    if (done->records == 0)
        return "there is no such key";
    if (done->matches == 0)
        return "that key has no record with that fence; it may have changed since it was listed";
    if (done->spans_scopes)
        return "that key is in more than one scope; choose with --scope or --fence, as `list` "
               "shows them";
    if (done->matches > 1)
        return "several callers have used that key; choose with --fence, as `list` shows them";
    return NULL;
}

/* Only a listing describes a record, and only a claim can read its result or change it. The record
 * may move on between the two, as when its work ends, and then it is described anew. */
failure locate(again_keys *keys, key_choice choice, located *found)
{
    enum { MOST_TRIES = 4 };
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        *found = (located){0};
        search done = {.fence = choice.fence, .found = found};
        int outcome =
            again_keys_list(keys, choice.scope, choice.key, AGAIN_KEY_ANY, keep_match, &done);
        if (outcome < 0)
            return failure_of(keys, outcome);
        if (mistake_of(&done))
            return (failure){EXIT_REFUSED, mistake_of(&done)};
        again_key_info *info = &found->info;
        info->scope = found->scope;
        info->key = choice.key;
        info->note = found->note;
        info->cause = found->cause;
        outcome = again_keys_find_fence(keys, info->scope, info->key, info->fence, &found->claim);
        if (outcome < 0)
            return failure_of(keys, outcome);
        if (outcome == (int)info->state) {
            if (again_claim_result(found->claim, &info->code, &found->kept) == 0)
                found->result = &found->kept;
            return (failure){0};
        }
        again_claim_free(found->claim);
    }
    return (failure){EXIT_REFUSED, "that key keeps changing; try again"};
}
