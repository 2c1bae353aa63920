#include "support.h"

#include "keys/caller.h"
#include "keys/credentials.h"
#include "keys/identity.h"

const char program_name[] = "test_identity";
const int program_failure = 1;

#define DEFAULTS .name = "test", .key_header = "Idempotency-Key", .key_methods = {"POST", "PATCH"}
static const route usual = {DEFAULTS};

/* The fields are names and values in turn. */
static problem begin(const char *line, const char *const *texts, const route *rules, bool has_store,
                     identity **out)
{
    request asked = {0};
    assert_int_equal(request_read_line(&asked, (span){line, strlen(line)}), 0);
    for (; *texts; texts += 2)
        fields_add(&asked.fields, texts[0], texts[1]);
    problem found = identity_begin(&asked, rules, has_store, out);
    request_clear(&asked);
    return found;
}

#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define KEY "Idempotency-Key", "k"
#define POST "POST /pay?a=1 HTTP/1.1"

static void finish(identity *who, const char *const *texts)
{
    request asked = {0};
    for (; *texts; texts += 2)
        fields_add(&asked.fields, texts[0], texts[1]);
    hash_secret *secret = hash_secret_new((span){"secret", strlen("secret")});
    identity_end(who, &asked, false, NULL);
    assert_true(identity_finish(who, secret));
    hash_secret_free(secret);
    request_clear(&asked);
}

static identity *finished(const route *rules, const char *const *texts)
{
    identity *who = NULL;
    assert_int_equal(begin(POST, texts, rules, true, &who), NO_PROBLEM);
    finish(who, texts);
    return who;
}

static void assert_scope(const route *rules, const char *const *texts, const char *expected)
{
    identity *who = finished(rules, texts);
    assert_string_equal(who->for_store.scope, expected);
    identity_free(who);
}

static void assert_former_scope(const route *rules, const char *const *texts, const char *expected)
{
    identity *who = finished(rules, texts);
    assert_string_equal(who->details.former_scope, expected);
    identity_free(who);
}

static void assert_no_identity(const char *line, const char *const *texts, const route *rules,
                               bool has_store, problem expected)
{
    identity *who = NULL;
    assert_int_equal(begin(line, texts, rules, has_store, &who), expected);
    assert_null(who);
}

/* The hashes in this file are frozen. Each is sha256sum's, of the bytes in the comment above it. */
TEST(the_former_scope_is_a_hash_of_the_credentials_in_a_fixed_order)
{
    /* authorization\0Bearer 1\0x-api-key\0a\0x-api-key\0b\0 */
    assert_former_scope(&usual,
                        FIELDS("X-API-Key", "a", KEY, "Cookie", "c=1", "AUTHORIZATION",
                               " Bearer 1 ", "x-api-key", "b"),
                        "72839ba7b3f2e22127f6d420380e851f");
}

TEST(the_former_scope_has_cookies_only_without_other_credentials)
{
    /* cookie\0c=1\0 */
    assert_former_scope(&usual, FIELDS(KEY, "Authorization", "", "Cookie", "c=1"),
                        "d35cfa99fdc9564f969d787bec1c4af7");
    assert_former_scope(&usual, FIELDS(KEY, "Cookie", ""), "anonymous");
}

TEST(chosen_headers_replace_the_usual_ones)
{
    route rules = {DEFAULTS, .scope_headers = {"x-team", "x-user"}};
    /* x-team\0 2\0 x-user\0 1\0, without the blanks */
    assert_former_scope(&rules, FIELDS(KEY, "X-User", "1", "Authorization", "a", "X-Team", "2"),
                        "b2e868c66bedb987eff00a8e4073f9c6");
    /* x-team\0 2\0 */
    assert_former_scope(&rules, FIELDS(KEY, "Authorization", "a", "X-Team", "2"),
                        "d0e91ae66ac8b2925b14f88383928549");
    /* cookie\0c=1\0 */
    assert_former_scope(&rules, FIELDS(KEY, "Cookie", "c=1"), "d35cfa99fdc9564f969d787bec1c4af7");
}

TEST(the_fingerprint_covers_method_target_and_body_however_the_body_is_cut)
{
    static const char text[] = "amount=5";
    for (size_t cut = 0; cut < sizeof text; cut++) {
        identity *who = NULL;
        const char *credential = cut % 2 ? "Bearer 1" : "";
        begin(POST, FIELDS("idempotency-key", "\"k\"", "Authorization", credential), &usual, true,
              &who);
        identity_add_body(who, (span){text, cut});
        identity_add_body(who, (span){text + cut, strlen(text) - cut});
        finish(who, FIELDS(KEY));
        again_key key = who->for_store;
        char hex[2 * SHA256_DIGEST_LENGTH + 1];
        assert_int_equal(key.request.size, SHA256_DIGEST_LENGTH);
        for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
            snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)key.request.data)[i]);
        /* POST\0/pay?a=1\0amount=5 */
        assert_string_equal(hex,
                            "48083c7fff7fe87ed15e122833776079f261433f4103708f6e3cbf816c0b228d");
        assert_string_equal(key.key, "k");
        identity_free(who);
    }
}

/* {"iss":"i","sub":7} */
#define TOKEN "Authorization", "bearer e30.eyJpc3MiOiJpIiwic3ViIjo3fQ.x"

TEST(a_cookie_and_a_claim_have_scopes_of_their_own)
{
    route rules = {DEFAULTS, .scope_cookie = "c"};
    /* cookie=\0 c\0 1=\0 */
    assert_former_scope(&rules, FIELDS(KEY, "Cookie", "cc=2;; c", "Cookie", "a=c=3; c = 1= ;c="),
                        "743fc8f9101b958926815003629fa562");
    rules.scope_claim = "sub";
    /* claim=\0 sub\0 i\0 7\0 */
    assert_former_scope(&rules, FIELDS(KEY, TOKEN), "jwt-d4ef8247c542c46385d808fd1194a6b5");
    /* The two above, one after the other. */
    assert_former_scope(&rules, FIELDS(KEY, TOKEN, "Cookie", "c=1="),
                        "jwt-9af2ce4dd6640ef004a44c64ab73e751");
}

/* An HMAC here has the key "secret", and covers a label, a NUL and the bytes that are named. */
TEST(a_scope_is_an_hmac_under_the_stores_secret)
{
    route rules = {DEFAULTS, .scope_headers = {"x-team", "x-user"}};
    /* "scope", of the hashes in the tests above */
    assert_scope(&rules, FIELDS(KEY, "X-User", "1", "X-Team", "2"),
                 "4b33133d8466a3824df9a3698ba5f223");
    assert_scope(&usual, FIELDS(KEY, TOKEN), "jwt-a5498273f21c6528717f5aa187a312fc");
    assert_scope(&usual, FIELDS(KEY, "Authorization", "Basic YTpi"), "anonymous");
}

TEST(credentials_are_an_hmac_of_the_headers_and_cookies_in_order_of_name)
{
    /* "credentials", of the "header" HMACs of api-key\0 \0 a\0 \0 b\0 and cookie\0 a\0 1\0 b\0 2\0
     */
    identity *who = finished(&usual, FIELDS("Cookie", "b=2; _ga=9", "API-Key", "a", KEY, "Date",
                                            "x", "cookie", "a = 1", "api-key", "b"));
    char hex[2 * SHA256_DIGEST_LENGTH + 1];
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)who->details.caller.data)[i]);
    assert_string_equal(hex, "bc65a276aec457cc34b4b2743f755ce7e5722a52a2c322fed818f04ba043ce93");
    identity_free(who);
}

TEST(a_hint_of_many_headers_is_bounded_and_names_only_true_differences)
{
    enum { HEADERS = 300 };
    static char names[HEADERS][8];
    const char *texts[2 * HEADERS + 3] = {KEY};
    for (size_t i = 0; i < HEADERS; i++) {
        snprintf(names[i], sizeof names[i], "h%03zu", i);
        texts[2 * i + 2] = texts[2 * i + 3] = names[i];
    }
    identity *first = finished(&usual, texts);
    texts[2] = "User-Agent"; /* in place of h000, so that this hint reaches one name further */
    identity *second = finished(&usual, texts);
    assert_true(first->hint.size > AGAIN_KEY_HINT_MAX / 2 &&
                first->hint.size <= AGAIN_KEY_HINT_MAX);
    identity_compare(second, buffer_span(&first->hint));
    assert_int_equal(second->differing_headers.size, sizeof "h000");
    assert_string_equal(second->differing_headers.data, "h000");
    identity_free(first);
    identity_free(second);
}

static void assert_claim(const char *claims, const char *expected)
{
    static char header[2 * LARGEST_JWT];
    char *at = stpcpy(header, "Bearer e30.");
    EVP_EncodeBlock((unsigned char *)at, (const unsigned char *)claims, (int)strlen(claims));
    for (; *at && *at != '='; at++)
        *at = (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at);
    memcpy(at, ".", 2);
    buffer found = {0};
    assert_int_equal(jwt_read_claim(header, "sub", &found), expected != NULL);
    if (expected)
        assert_string_equal(found.data + 1, expected);
    buffer_clear(&found);
}

TEST(a_claim_is_a_string_or_an_integer_in_a_token_of_bounded_size)
{
    assert_claim("{\"s\\u0075b\": \"???~~~\"}", "???~~~");
    assert_claim("{\"sub\":-9007199254740993}", "-9007199254740993");
    assert_claim("{\"n\":99999999999999999999,\"sub\":\"a\"}", "a");
    static const char *const unusable[] = {"",
                                           "[1]",
                                           "{\"sub\":\"\"}",
                                           "{\"sub\":1.5}",
                                           "{\"sub\":null}",
                                           "{\"a\":{\"sub\":1}}",
                                           "{\"sub\":1",
                                           "{\"sub\":\"a\\u0000b\"}",
                                           "{\"sub\":99999999999999999999}"};
    for (size_t i = 0; i < COUNT_OF(unusable); i++)
        assert_claim(unusable[i], NULL);
    static char large[LARGEST_JWT];
    snprintf(large, sizeof large, "{\"sub\":1%*s}", LARGEST_JWT * 3 / 4 - 20, "");
    assert_claim(large, "1");
    snprintf(large, sizeof large, "{\"sub\":1%*s}", LARGEST_JWT * 3 / 4, "");
    assert_claim(large, NULL);
    memset(large, '[', LARGEST_JWT / 2);
    large[LARGEST_JWT / 2] = '\0';
    assert_claim(large, NULL);
}

TEST(the_note_has_the_path_and_the_id_in_visible_ascii_and_cut_short)
{
    identity *who = NULL;
    begin(POST, FIELDS(KEY, "x-request-id", "a=% b\xFF"), &usual, true, &who);
    assert_string_equal(who->note.data, "POST /pay a%3D%25%20b%FF");
    identity_free(who);
    char line[4000];
    snprintf(line, sizeof line, "POST /%03000d HTTP/1.1", 0);
    begin(line, FIELDS(KEY, "X-Request-Id", line + 6), &usual, true, &who);
    assert_int_equal(strlen(who->note.data), strlen("POST ") + 512 + 1 + 128);
    identity_free(who);
}

static bool has_forms_fingerprint(const char *type, const char *text, size_t piece)
{
    /* POST\0/pay?a=1\0, and then for each text after a delimiter: \0, the hash so far, the text */
    static const char expected[] =
        "8cb5062cba909301420d4034678d16250b15307dcf5b635cd37d007222f46452";
    identity *who = NULL;
    begin(POST, FIELDS(KEY, "Content-Type", type), &usual, true, &who);
    for (span rest = {text, strlen(text)}; rest.size > 0;)
        identity_add_body(who, span_take(&rest, piece < rest.size ? piece : rest.size));
    finish(who, FIELDS(KEY));
    again_key key = who->for_store;
    char hex[2 * SHA256_DIGEST_LENGTH + 1];
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)key.request.data)[i]);
    identity_free(who);
    return strcmp(hex, expected) == 0;
}

#define FORM(cut) "--" cut "\r\n\r\na\r\n--c\r\r\n--" cut "\r\n\r\n--cut\r\n--" cut "--\r\n"

TEST(a_boundary_is_no_part_of_the_fingerprint_however_the_body_is_cut)
{
    for (size_t piece = 1; piece < sizeof FORM("a; b"); piece++) {
        assert_true(has_forms_fingerprint("multipart/form-data; boundary=cx", FORM("cx"), piece));
        assert_true(has_forms_fingerprint(
            "Multipart/Mixed;a=\";boundary=x\"; b; BOUNDARY=\"a;\\ b\"", FORM("a; b"), piece));
    }
    assert_false(has_forms_fingerprint("text/plain; boundary=x", FORM("x"), 7));
    assert_false(has_forms_fingerprint("multipart/mixed; boundary=cut", FORM("cut"), 7));
    for (size_t i = 0; i < strlen(FORM("x")); i++) {
        char changed[] = FORM("x");
        changed[i] = '!';
        assert_false(has_forms_fingerprint("multipart/mixed; boundary=x", changed, 7));
    }
}

TEST(only_a_listed_method_with_a_key_and_a_store_runs_once)
{
    identity *who = NULL;
    assert_int_equal(begin("PATCH / HTTP/1.1", FIELDS(KEY), &usual, true, &who), NO_PROBLEM);
    assert_non_null(who);
    identity_free(who);
    assert_no_identity("PUT / HTTP/1.1", FIELDS(KEY), &usual, true, NO_PROBLEM);
    assert_no_identity(POST, FIELDS("Host", "a"), &usual, true, NO_PROBLEM);
    assert_no_identity(POST, FIELDS(KEY, KEY), &usual, false, NO_PROBLEM);
}

TEST(a_missing_or_bad_key_is_named)
{
    route strict = {DEFAULTS, .require_key = true};
    assert_no_identity(POST, FIELDS("Host", "a"), &strict, false, KEY_MISSING);
    assert_no_identity(POST, FIELDS(KEY), &strict, false, NO_PROBLEM);
    assert_no_identity(POST, FIELDS("Idempotency-Key", ""), &strict, false, KEY_INVALID);
    assert_no_identity(POST, FIELDS(KEY, KEY), &usual, true, KEY_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_former_scope_is_a_hash_of_the_credentials_in_a_fixed_order),
        cmocka_unit_test(the_former_scope_has_cookies_only_without_other_credentials),
        cmocka_unit_test(chosen_headers_replace_the_usual_ones),
        cmocka_unit_test(the_fingerprint_covers_method_target_and_body_however_the_body_is_cut),
        cmocka_unit_test(a_cookie_and_a_claim_have_scopes_of_their_own),
        cmocka_unit_test(a_scope_is_an_hmac_under_the_stores_secret),
        cmocka_unit_test(credentials_are_an_hmac_of_the_headers_and_cookies_in_order_of_name),
        cmocka_unit_test(a_hint_of_many_headers_is_bounded_and_names_only_true_differences),
        cmocka_unit_test(a_claim_is_a_string_or_an_integer_in_a_token_of_bounded_size),
        cmocka_unit_test(the_note_has_the_path_and_the_id_in_visible_ascii_and_cut_short),
        cmocka_unit_test(a_boundary_is_no_part_of_the_fingerprint_however_the_body_is_cut),
        cmocka_unit_test(only_a_listed_method_with_a_key_and_a_store_runs_once),
        cmocka_unit_test(a_missing_or_bad_key_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
