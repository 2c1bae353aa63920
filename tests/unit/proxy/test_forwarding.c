/* Seeded requests, most of them damaged, go through the real exchanges in random pieces. */
#include "flags.h"
#include "proto/http1_writer.h"
#include "proxy_rig.h"
#include "strict_http.h"

const char program_name[] = "test_forwarding";
const int program_failure = 1;

enum { CASES = 2000 };
#define ANY(seed, choices) ((choices)[pick(seed, COUNT_OF(choices))])

static const char *const methods[] = {"GET", "POST", "PUT", "DELETE", "PURGE"};
static const char *const targets[] = {"/", "/a?b=c", "http://other/a", "/%0d%0a"};
static const char *const bodies[] = {"", "a", "0\r\n\r\n",
                                     "GET /inner HTTP/1.1\r\nHost: a\r\n\r\n"};
static const char *const harmless_fields[] = {
    "", "A:\r\n", "Via: 1.0 b\r\n", "Connection: Content-Length, Host\r\n", "TE: trailers\r\n"};
static const char *const damage[] = {"\r",
                                     "\n",
                                     "\r\n",
                                     " ",
                                     "\t",
                                     ":",
                                     ",",
                                     "0",
                                     "-",
                                     "\x01",
                                     "\xff",
                                     "\r\n ",
                                     "Host: b\r\n",
                                     "Content-Length: 1\r\n",
                                     "Transfer-Encoding: chunked\r\n",
                                     "Transfer-Encoding: gzip\r\n"};

static void write_request(uint64_t *seed, const char *content, buffer *out)
{
    buffer_printf(out, "%s ", ANY(seed, methods));
    buffer_printf(out, "%s HTTP/1.1\r\nHost: a\r\n", ANY(seed, targets));
    buffer_add_text(out, ANY(seed, harmless_fields));
    if (pick(seed, 2)) {
        buffer_printf(out, "Content-Length: %zu\r\n\r\n%s", strlen(content), content);
        return;
    }
    buffer_add_text(out, "Transfer-Encoding: chunked\r\n\r\n");
    for (int size; *content; content += size) {
        size = 1 + (int)pick(seed, (int64_t)strlen(content));
        buffer_printf(out, "%x%s\r\n%.*s\r\n", size, pick(seed, 4) ? "" : ";a=b", size, content);
    }
    buffer_add_text(out, pick(seed, 4) ? "0\r\n\r\n" : "0\r\nA: b\r\n\r\n");
}

/* Half of the damage is at the start of a line, where a field can go. */
static void add_damage(uint64_t *seed, buffer *text)
{
    size_t at = (size_t)pick(seed, (int64_t)text->size);
    for (bool seeks_line = pick(seed, 2); seeks_line && at > 0 && text->data[at - 1] != '\n';)
        at--;
    size_t rest = at + (pick(seed, 4) == 0);
    buffer damaged = {0};
    buffer_add(&damaged, text->data, at);
    buffer_add_text(&damaged, ANY(seed, damage));
    buffer_add(&damaged, text->data + rest, text->size - rest);
    buffer_clear(text);
    *text = damaged;
}

static size_t count_in(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* Returns how many requests came through, and the first in *first. Damage can make two of one. */
static size_t send_through(uint64_t *seed, span text, strict_message *first)
{
    peer *user = rig_connect();
    for (span rest = text; rest.size > 0 && !user->has_ended;) {
        span piece = span_take(&rest, 1 + (size_t)pick(seed, (int64_t)rest.size));
        rig_send_bytes(user, piece.data, piece.size);
    }
    for (size_t i = 0; i < rig.upstream_count; i++) {
        peer *reached = &rig.upstreams[i];
        rig_send(reached, "HTTP/1.1 204 Done\r\nConnection: close\r\n\r\n");
        strict_message later;
        const char *fault = strict_read_request(reached->got, reached->size, i ? &later : first);
        if (fault)
            fail_msg("%s:\n%s\ncame from:\n%.*s", fault, reached->got, (int)text.size, text.data);
    }
    assert_int_equal(count_in(user->got, "HTTP/1.1 204"), rig.upstream_count);
    return rig.upstream_count;
}

TEST(a_valid_request_arrives_once_with_its_body)
{
    uint64_t seed = 1;
    for (int i = 0; i < CASES / 4; i++) {
        const char *content = ANY(&seed, bodies);
        buffer text = {0};
        strict_message seen = {.body = "nothing"};
        write_request(&seed, content, &text);
        assert_int_equal(send_through(&seed, buffer_span(&text), &seen), 1);
        assert_string_equal(seen.body, content);
        buffer_clear(&text);
        rig_reset();
    }
}

TEST(whatever_is_accepted_arrives_as_exactly_one_well_formed_request)
{
    uint64_t seed = 2;
    int accepted = 0;
    for (int i = 0; i < CASES; i++) {
        buffer text = {0};
        write_request(&seed, ANY(&seed, bodies), &text);
        for (int64_t left = 1 + pick(&seed, 2); left > 0; left--)
            add_damage(&seed, &text);
        accepted += send_through(&seed, buffer_span(&text), &(strict_message){0}) > 0;
        buffer_clear(&text);
        rig_reset();
    }
    assert_between(accepted, 0.1 * CASES, 0.9 * CASES);
}

TEST(the_strict_reader_refuses_what_could_be_read_in_two_ways)
{
    static const char *const endings[] = {"\r\nGET / HTTP/1.1\r\n\r\n",
                                          "Host: b\r\n\r\n",
                                          "A : b\r\n\r\n",
                                          "A: b\n\r\n",
                                          " b\r\n\r\n",
                                          "Content-Length: 2\r\n\r\na",
                                          "Content-Length: +1\r\n\r\na",
                                          "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
                                          "Transfer-Encoding: chunked\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char text[128];
        snprintf(text, sizeof text, "PUT / HTTP/1.1\r\nHost: a\r\n%s", endings[i]);
        assert_non_null(strict_read_request(text, strlen(text), &(strict_message){0}));
    }
}

TEST(a_trailer_past_the_limit_is_refused_even_if_it_comes_with_the_body)
{
    rig.settings->limits.max_headers = LEAST_MAX_HEADERS;
    buffer text = {0};
    buffer_add_text(&text, "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    buffer_printf(&text, "1\r\na\r\n0\r\nA: %0*d\r\n\r\n", LEAST_MAX_HEADERS, 0);
    peer *user = rig_connect();
    rig_send_bytes(user, text.data, text.size);
    buffer_clear(&text);
    assert_contains(user->got, "head-too-large");
    assert_int_equal(rig.upstream_count, 0);
}

static void assert_told(const char *ip, bool is_tls, bool gets_host, bool gets_forwarding)
{
    char why[WHY_SIZE];
    address at;
    request asked = {0};
    buffer head = {0};
    assert_true(read_address("at", ip, &at, why));
    assert_int_equal(request_read_line(&asked, (span){"GET / HTTP/1.1", 14}), 0);
    fields_add(&asked.fields, "Host", "front");
    forwarded_request from = {&asked, "::1", .rules = &(forwarding_rules){0}};
    http1_write_request_head(
        &(outgoing_head){&from, &(origin){is_tls, .authority = "back"}, .at = &at}, &head);
    buffer_add(&head, "", 1);
    assert_non_null(strstr(head.data, gets_host ? "\nHost: front" : "\nHost: back"));
    assert_int_equal(strstr(head.data, "X-Forwarded") || strstr(head.data, "Via"), gets_forwarding);
    bool is_trusted = network_list_has(&rig.settings->trusted_proxies, address_host(&at).text);
    assert_int_equal(is_trusted, gets_forwarding);
    buffer_clear(&head);
    request_clear(&asked);
}

TEST(an_address_decides_whose_an_upstream_is_and_whether_a_client_is_believed)
{
    static const char *const local[] = {"127.9.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "unix:a"};
    static const char *const private[] = {"10.1.1.1:1",   "172.31.0.1:1", "192.168.0.1:1",
                                          "100.64.0.1:1", "[fd00::1]:1",  "[fe80::1]:1"};
    static const char *const public[] = {"192.0.2.1:1", "172.32.0.1:1", "100.128.0.1:1",
                                         "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"};
    for (size_t i = 0; i < COUNT_OF(local); i++) {
        assert_told(local[i], false, true, true);
        assert_told(local[i], true, false, true);
    }
    for (size_t i = 0; i < COUNT_OF(private); i++)
        assert_told(private[i], false, false, true);
    for (size_t i = 0; i < COUNT_OF(public); i++)
        assert_told(public[i], false, false, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(an_address_decides_whose_an_upstream_is_and_whether_a_client_is_believed),
        RIG_TEST(a_valid_request_arrives_once_with_its_body),
        RIG_TEST(whatever_is_accepted_arrives_as_exactly_one_well_formed_request),
        RIG_TEST(the_strict_reader_refuses_what_could_be_read_in_two_ways),
        RIG_TEST(a_trailer_past_the_limit_is_refused_even_if_it_comes_with_the_body),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
