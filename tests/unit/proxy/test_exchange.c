#include "proxy_rig.h"

const char program_name[] = "test_exchange";
const int program_failure = 1;

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST_HEAD "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n"
#define KEYED_POST "POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\n\r\n"
#define FINE "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfine"
/* It closes its connection, so that connections count attempts. */
#define BUSY(fields) "HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 0\r\n" fields "\r\n"
#define OPEN(fields) "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n" fields "\r\n5\r\nfirst\r\n"
#define EVENTS OPEN("Content-Type: text/event-stream\r\n")

static void use_policy(const char *text)
{
    again_policy *policy = &rig.settings->default_route.policy;
    assert_int_equal(again_policy_parse(policy, text, NULL, 0), 0);
}

static peer *ask(const char *text)
{
    peer *user = rig_connect();
    rig_send(user, text);
    return user;
}

static peer *last_upstream(void)
{
    assert_true(rig.upstream_count > 0);
    return &rig.upstreams[rig.upstream_count - 1];
}

static void answer(const char *text)
{
    rig_send(last_upstream(), text);
}

static bool has(const peer *who, const char *text)
{
    return strstr(who->got, text) != NULL;
}

static void assert_state(exchange_state expected)
{
    assert_int_equal(exchanges_newest_state(&rig.exchanges), expected);
}

/* The reply is more than a socket holds, and its client reads none of it. */
static peer *stall_a_reply(void)
{
    static const char piece[10000];
    peer *user = ask(GET);
    user->is_stalled = true;
    answer("HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n");
    for (int i = 0; i < 100; i++)
        rig_send_bytes(last_upstream(), piece, sizeof piece);
    return user;
}

static peer *open_a_tunnel(void)
{
    peer *user =
        ask("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    answer("HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_state(EXCHANGE_RELAYING);
    return user;
}

/* ---- Waits ---- */

TEST(waits_double_up_to_their_limit_and_the_last_reply_is_passed_on)
{
    static const int waits[] = {100, 200, 300};
    use_policy("attempts=4,delay=100ms,max-delay=300ms,jitter=none");
    peer *user = ask(GET);
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        answer(BUSY(""));
        assert_comes_after(AGAIN_MS(waits[i]), rig.upstream_count == i + 2);
    }
    assert_int_equal(user->size, 0);
    answer(BUSY(""));
    assert_contains(user->got, "HTTP/1.1 503");
    assert_contains(user->got, "Again-Attempts: 4\r\n");
}

TEST(retry_after_is_added_to_the_wait)
{
    use_policy("delay=100ms,jitter=none");
    peer *user = ask(GET);
    answer(BUSY("Retry-After: 7\r\n"));
    assert_comes_after(AGAIN_MS(7100), rig.upstream_count == 2);
    answer(FINE);
    assert_contains(user->got, "fine");
}

TEST(a_retry_after_beyond_the_deadline_is_passed_on_at_once)
{
    use_policy("deadline=5s");
    peer *user = ask(GET);
    answer(BUSY("Retry-After: 7\r\n"));
    assert_contains(user->got, "Retry-After: 7\r\n");
}

TEST(a_read_that_times_out_is_sent_again)
{
    use_policy("timeout=2s,delay=1s,jitter=none");
    ask(GET);
    assert_comes_after(AGAIN_SECONDS(2), rig.upstreams[0].has_ended);
    assert_comes_after(AGAIN_SECONDS(1), rig.upstream_count == 2);
    size_t same = rig.upstreams[0].size - strlen("\r\n");
    assert_memory_equal(rig.upstreams[1].got, rig.upstreams[0].got, same);
    assert_string_equal(rig.upstreams[1].got + same, "baggage: again-retry=1\r\n\r\n");
}

TEST(a_write_that_times_out_is_not_sent_again)
{
    use_policy("timeout=2s");
    peer *user = ask(POST_HEAD "body");
    assert_comes_after(AGAIN_SECONDS(2), has(user, "upstream-timeout"));
    assert_contains(user->got, "may have taken effect");
    rig_pass(AGAIN_SECONDS(60));
    assert_int_equal(rig.upstream_count, 1);
}

TEST(the_deadline_cuts_a_later_attempt_short)
{
    use_policy("timeout=4s,deadline=6s,delay=1s,jitter=none");
    peer *user = ask(GET);
    rig_pass(AGAIN_MS(4001));
    rig_pass(AGAIN_MS(1001));
    assert_int_equal(rig.upstream_count, 2);
    assert_comes_after(AGAIN_MS(6000 - 5002), has(user, "upstream-timeout"));
}

/* ---- Streams ---- */

TEST(an_open_reply_streams_a_second_after_its_head_and_outlives_the_timeout)
{
    peer *user = ask(GET);
    rig_pass(AGAIN_SECONDS(5));
    answer(OPEN(""));
    assert_comes_after(AGAIN_SECONDS(1), has(user, "first"));
    rig_pass(AGAIN_SECONDS(3600));
    answer("4\r\nlast\r\n0\r\n\r\n");
    assert_contains(user->got, "last\r\n0\r\n\r\n");
}

TEST(a_reply_that_is_cut_within_its_first_second_is_retried_unseen)
{
    use_policy("delay=1s,jitter=none");
    peer *user = ask(GET);
    answer(OPEN(""));
    rig_pass(AGAIN_MS(999));
    rig_hang_up(last_upstream());
    assert_comes_after(AGAIN_SECONDS(1), rig.upstream_count == 2);
    assert_int_equal(user->size, 0);
}

TEST(events_stream_at_once_and_a_cut_reaches_the_client)
{
    peer *user = ask(GET);
    answer(EVENTS);
    assert_contains(user->got, "first");
    rig_hang_up(last_upstream());
    assert_true(user->has_ended);
    assert_false(has(user, "\r\n0\r\n\r\n"));
}

TEST(a_reply_with_a_length_is_held_until_it_is_whole)
{
    peer *user = ask(GET);
    answer("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfi");
    rig_pass(AGAIN_SECONDS(30));
    assert_int_equal(user->size, 0);
    answer("ne");
    assert_contains(user->got, "fine");
}

/* ---- A client that leaves ---- */

static void assert_leaving_ends_it(peer *user, exchange_state in)
{
    assert_state(in);
    size_t attempts = rig.upstream_count;
    rig_hang_up(user);
    rig_pass(AGAIN_MS(201));
    assert_true(rig_is_idle());
    rig_pass(AGAIN_SECONDS(10));
    assert_int_equal(rig.upstream_count, attempts);
}

TEST(a_client_that_leaves_within_its_body_sends_nothing_upstream)
{
    assert_leaving_ends_it(ask(POST_HEAD "bo"), EXCHANGE_READING);
    assert_int_equal(rig.upstream_count, 0);
}

TEST(a_client_that_leaves_ends_its_attempt)
{
    assert_leaving_ends_it(ask(GET), EXCHANGE_CALLING);
    assert_true(last_upstream()->has_ended);
}

TEST(a_client_that_leaves_in_a_wait_gets_no_further_attempt)
{
    use_policy("delay=50ms,jitter=none");
    peer *user = ask(GET);
    answer(BUSY(""));
    assert_leaving_ends_it(user, EXCHANGE_CALLING);
}

TEST(a_client_that_leaves_frees_its_unsent_reply)
{
    assert_leaving_ends_it(stall_a_reply(), EXCHANGE_RELAYING);
}

TEST(a_client_that_leaves_ends_its_stream)
{
    peer *user = ask(GET);
    answer(EVENTS);
    assert_leaving_ends_it(user, EXCHANGE_RELAYING);
    assert_true(last_upstream()->has_ended);
}

TEST(a_tunnel_that_its_client_has_ended_lasts_one_timeout_more)
{
    use_policy("timeout=3s");
    peer *user = open_a_tunnel();
    rig_pass(AGAIN_SECONDS(3600));
    rig_send(user, "ping");
    assert_contains(last_upstream()->got, "ping");
    shutdown(user->socket, SHUT_WR);
    rig_pass(0);
    assert_true(last_upstream()->has_ended);
    assert_comes_after(AGAIN_SECONDS(3), user->has_ended);
}

TEST(a_client_that_only_stops_sending_still_gets_a_prompt_reply)
{
    peer *user = ask(GET);
    shutdown(user->socket, SHUT_WR);
    rig_pass(AGAIN_MS(199));
    answer(FINE);
    assert_contains(user->got, "fine");
}

/* ---- A client that leaves, with a key ---- */

static peer *start_a_keyed_write(void)
{
    rig.shared.store = key_store_start("keys.db", &rig.settings->keys, &rig.shared.memory);
    peer *user = ask(KEYED_POST);
    assert_comes_from_store(rig.upstream_count == 1 && last_upstream()->size > 0);
    return user;
}

static void assert_a_repeat_is_replayed(void)
{
    assert_comes_from_store(rig_is_idle());
    assert_int_equal(rig.service->orphans, 0);
    peer *repeat = ask(KEYED_POST);
    assert_comes_from_store(has(repeat, "fine"));
    assert_int_equal(rig.upstream_count, 1);
}

TEST(a_keyed_write_goes_on_without_its_client)
{
    rig_hang_up(start_a_keyed_write());
    rig_pass(AGAIN_SECONDS(1));
    assert_state(EXCHANGE_CALLING);
    answer(FINE);
    assert_a_repeat_is_replayed();
}

TEST(a_duplicate_that_leaves_stops_waiting_and_harms_nobody)
{
    peer *first = start_a_keyed_write(), *duplicate = ask(KEYED_POST);
    assert_state(EXCHANGE_CLAIMING);
    rig_hang_up(duplicate);
    rig_pass(AGAIN_MS(201));
    rig_pass(AGAIN_MS(2)); /* if it was watching the key by then, a timer ends that */
    assert_comes_from_store(exchanges_newest_state(&rig.exchanges) == EXCHANGE_CALLING);
    answer(FINE);
    assert_comes_from_store(has(first, "fine"));
    rig_hang_up(first);
    assert_a_repeat_is_replayed();
}

/* One round of the loop reads the reply, and the store's answer needs another. */
TEST(a_reply_is_stored_although_its_client_leaves_meanwhile)
{
    peer *user = start_a_keyed_write();
    assert_int_equal(write(last_upstream()->socket, FINE, strlen(FINE)), strlen(FINE));
    uv_run(&rig.loop->uv, UV_RUN_NOWAIT);
    assert_state(EXCHANGE_SETTLING);
    rig_hang_up(user);
    assert_a_repeat_is_replayed();
}

/* ---- A slow client ---- */

TEST(a_silent_connection_is_closed_at_the_client_timeout)
{
    peer *user = rig_connect();
    assert_comes_after(rig.settings->limits.client_timeout, user->has_ended);
    assert_int_equal(user->size, 0);
}

TEST(a_head_that_trickles_earns_no_time)
{
    peer *user = ask("GET / HTTP/1.1\r\n");
    rig_pass(AGAIN_SECONDS(10));
    rig_send(user, "Host: a\r\n");
    assert_comes_after(rig.settings->limits.client_timeout - AGAIN_SECONDS(10),
                       has(user, "client-too-slow"));
}

TEST(a_stalled_body_is_refused_at_the_client_timeout)
{
    peer *user = ask(POST_HEAD "bo");
    assert_comes_after(rig.settings->limits.client_timeout, has(user, "client-too-slow"));
    assert_int_equal(rig.upstream_count, 0);
}

TEST(a_used_connection_is_closed_at_the_idle_timeout)
{
    peer *user = ask(GET);
    answer(FINE);
    assert_comes_after(rig.settings->limits.idle_timeout, user->has_ended);
}

TEST(a_stalled_reader_is_dropped_at_the_idle_timeout)
{
    stall_a_reply();
    assert_comes_after(rig.settings->limits.idle_timeout, rig_is_idle());
}

/* ---- Shutting down ---- */

TEST(a_drain_closes_idle_connections_and_lets_retries_finish)
{
    use_policy("delay=1s,jitter=none");
    peer *idle = rig_connect(), *user = ask(GET);
    rig_enter_stage(DRAINING);
    assert_comes_after(AGAIN_MS(200), idle->has_ended);
    answer(BUSY(""));
    assert_comes_after(AGAIN_SECONDS(1), rig.upstream_count == 2);
    answer(FINE);
    assert_contains(user->got, "Connection: close\r\n");
    assert_contains(user->got, "fine");
    assert_true(user->has_ended);
}

TEST(a_stop_tells_every_client_that_has_no_answer_yet)
{
    use_policy("delay=1s,jitter=none");
    ask(GET);
    answer(BUSY(""));
    ask(GET);
    ask("GET / HT");
    ask(POST_HEAD "bo");
    rig_enter_stage(STOPPING);
    for (size_t i = 0; i < rig.client_count; i++)
        assert_contains(rig.clients[i].got,
                        i < rig.upstream_count ? "upstream-failed" : "shutting-down");
    rig_pass(AGAIN_MS(201));
    assert_true(rig_is_idle());
    assert_int_equal(rig.upstream_count, 2);
}

TEST(a_stop_cuts_streams_tunnels_and_stalled_replies)
{
    peer *listening = ask(GET);
    answer(EVENTS);
    peer *tunnelling = open_a_tunnel();
    stall_a_reply();
    rig_enter_stage(STOPPING);
    assert_true(listening->has_ended && tunnelling->has_ended);
    assert_false(has(listening, "\r\n0\r\n\r\n"));
    rig_pass(AGAIN_MS(201));
    assert_true(rig_is_idle());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(waits_double_up_to_their_limit_and_the_last_reply_is_passed_on),
        RIG_TEST(retry_after_is_added_to_the_wait),
        RIG_TEST(a_retry_after_beyond_the_deadline_is_passed_on_at_once),
        RIG_TEST(a_read_that_times_out_is_sent_again),
        RIG_TEST(a_write_that_times_out_is_not_sent_again),
        RIG_TEST(the_deadline_cuts_a_later_attempt_short),
        RIG_TEST(an_open_reply_streams_a_second_after_its_head_and_outlives_the_timeout),
        RIG_TEST(a_reply_that_is_cut_within_its_first_second_is_retried_unseen),
        RIG_TEST(events_stream_at_once_and_a_cut_reaches_the_client),
        RIG_TEST(a_reply_with_a_length_is_held_until_it_is_whole),
        RIG_TEST(a_client_that_leaves_within_its_body_sends_nothing_upstream),
        RIG_TEST(a_client_that_leaves_ends_its_attempt),
        RIG_TEST(a_client_that_leaves_in_a_wait_gets_no_further_attempt),
        RIG_TEST(a_client_that_leaves_frees_its_unsent_reply),
        RIG_TEST(a_client_that_leaves_ends_its_stream),
        RIG_TEST(a_tunnel_that_its_client_has_ended_lasts_one_timeout_more),
        RIG_TEST(a_client_that_only_stops_sending_still_gets_a_prompt_reply),
        RIG_TEST(a_keyed_write_goes_on_without_its_client),
        RIG_TEST(a_duplicate_that_leaves_stops_waiting_and_harms_nobody),
        RIG_TEST(a_reply_is_stored_although_its_client_leaves_meanwhile),
        RIG_TEST(a_silent_connection_is_closed_at_the_client_timeout),
        RIG_TEST(a_head_that_trickles_earns_no_time),
        RIG_TEST(a_stalled_body_is_refused_at_the_client_timeout),
        RIG_TEST(a_used_connection_is_closed_at_the_idle_timeout),
        RIG_TEST(a_stalled_reader_is_dropped_at_the_idle_timeout),
        RIG_TEST(a_drain_closes_idle_connections_and_lets_retries_finish),
        RIG_TEST(a_stop_tells_every_client_that_has_no_answer_yet),
        RIG_TEST(a_stop_cuts_streams_tunnels_and_stalled_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
