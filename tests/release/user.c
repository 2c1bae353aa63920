/* A program outside the checkout, valid as C and as C++. With EVERY_PART it uses each library. */
#include <again/again.h>
#include <errno.h>
#include <stdio.h>

#ifdef EVERY_PART
#include <again/curl.h>
#include <again/fleet.h>
#include <again/keys.h>

static bool other_parts_work(void)
{
    static again_curl_request request;
    static again_key key;
    static again_fleet_settings fleet_settings;
    again_fleet *fleet = NULL;
    again_keys *keys = NULL;
    again_claim *claim = NULL;
    CURL *easy = curl_easy_init();
    request.url = fleet_settings.url = "nonsense://";
    fleet_settings.name = "shop";
    key.scope = key.key = "k";
    key.request.data = "";
    bool works = again_curl_perform(easy, &request, NULL, NULL, NULL) == AGAIN_STOP_PERMANENT &&
                 again_fleet_open(&fleet_settings, &fleet, NULL, 0) == -EINVAL &&
                 again_keys_open_postgres(NULL, NULL, &keys) == -EINVAL &&
                 again_keys_open_sqlite("keys.db", NULL, &keys) == 0 &&
                 again_keys_claim(keys, &key, &claim) == AGAIN_KEY_ACQUIRED &&
                 again_claim_release(claim) == 0;
    again_claim_free(claim);
    again_keys_close(keys);
    curl_easy_cleanup(easy);
    return works;
}
#else
#define other_parts_work() true
#endif

int main(void)
{
    static again_policy policy;
    again_call call;
    int failures = 2;
    policy.delay = AGAIN_MS(1);
    for (again_begin(&call, &policy, NULL); again_next(&call);)
        again_record(&call, again_from_errno(failures-- > 0 ? EBUSY : 0));
    printf("%s after %d\n", again_reason_name(again_status_of(&call)->reason),
           (int)again_status_of(&call)->attempts);
    return other_parts_work() ? 0 : 1;
}
