#include <again/curl.h>
#include <string.h>

/* Make the key once, with again_key_make, and keep it with the order. */
int place_order(CURL *easy, const char *json, const char *key)
{
    struct curl_slist type = {"Content-Type: application/json", NULL};
    again_curl_request request = {.method = "POST", .url = "https://shop.example/orders",
        .headers = &type, .idempotency_key = key, .body = json, .body_size = strlen(json)};
    again_curl_response response;
    again_curl_perform(easy, &request, &(again_policy){.timeout = AGAIN_SECONDS(10)}, NULL, &response);
    int status = response.status;
    again_curl_response_clear(&response);
    return status;
}
