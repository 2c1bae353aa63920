/* One HTTP/2 connection, at either end: its frames, its flow control and its streams' buffers. Its
 * owner, the server or the client, gives the streams their meaning. */
#ifndef PROXY_HTTP2_SESSION_H
#define PROXY_HTTP2_SESSION_H

#include "proto/http2_head.h"
#include "proto/http2_heap.h"

typedef struct http2_session http2_session;

/* The owner embeds it, zeroed, and may read the first group of fields. */
typedef struct http2_stream {
    http2_session *session;
    int32_t id;
    bool has_begun;  /* some of a head has come, even if it proves invalid */
    bool has_head;   /* the final one; the owner sets it */
    bool has_ended;  /* the peer has sent all */
    bool is_closed;  /* perhaps with its connection */
    uint32_t error;  /* the code with which it closed */
    problem problem; /* in what the peer sent, or a lack of memory */
    bool is_paused;
    bool has_sent_end;
    bool is_released; /* the owner has no more use for it */
    LIST_ENTRY(http2_stream) link;

    TAILQ_ENTRY(http2_stream) news_link, yield_link;
    uint64_t round; /* in which it last sent data */
    bool is_yielding;
    backlog inbox, outbox;
    fields trailers_in, trailers_out;
    size_t trailers_charge;
    uint64_t delivered;
    int32_t extra_window; /* beyond the first, and so part of the total's `promised` */
    bool has_news, has_delivered_end, has_sent_head;
    bool is_ending, is_aborting, awaits_data, owes_writable;
    again_ns stalled_since;
} http2_stream;

/* The first four run inside nghttp2, so they may only take notes. */
typedef struct http2_role {
    /* A client has opened a stream. NULL refuses it. It is NULL itself in a client. */
    http2_stream *(*begin_stream)(http2_session *session);
    /* A head has come whole. */
    void (*read_head)(http2_stream *stream, http2_block *block);
    /* Its head is about to be written, and can no longer be held back. It may be NULL. */
    void (*note_sent)(http2_stream *stream);
    /* A server has written a whole reply, and the request has not ended. */
    void (*note_early_reply)(http2_stream *stream);
    /* Something has changed for a stream that is not released. */
    void (*attend)(http2_stream *stream);
    /* It is both released and closed. */
    void (*free_stream)(http2_stream *stream);
    /* After each round of input and output. It may call http2_session_clear, and free the owner. */
    void (*settled)(http2_session *session);
} http2_role;

/* The owner embeds it, and may read the first group of fields. */
struct http2_session {
    net_socket *socket;
    size_t head_limit;
    nghttp2_session *frames; /* NULL once the connection is of no more use */
    LIST_HEAD(, http2_stream) streams;
    size_t stream_count;
    unsigned resets; /* of streams, that the client's end has sent or caused */
    again_ns read_at;
    bool has_settings, has_pong, is_going_away; /* from the peer */
    bool has_broken_rules;                      /* the peer has, so this end has given up */
    int error;                                  /* of the socket, or 0 */

    const http2_role *role;
    TAILQ_HEAD(, http2_stream) news, yielding;
    uint64_t round;
    task turn;
    bool is_turning, reads_first;
    http2_heap heap;
    http2_block block;
    size_t block_charge;
    buffer *output; /* while frames are being collected */
    again_ns stalled_since;
};

/* False if memory runs out. `most_streams` is for a server. */
bool http2_session_open(http2_session *self, net_socket *socket, const http2_role *role,
                        size_t head_limit, uint32_t most_streams);
/* Once it has no streams. */
void http2_session_clear(http2_session *self);
/* Takes input that was read before the session was opened. */
void http2_session_receive(http2_session *self, span input);
/* Takes the socket's events, apart from its timeout. */
void http2_session_handle(http2_session *self, int events);
/* Call it after giving nghttp2 something to send. */
void http2_session_wake(http2_session *self);
/* Whether frames are piling up for a peer that does not read them. */
bool http2_session_is_backed_up(const http2_session *self);
/* Makes it look for input, such as the connection's end, before it next writes. */
void http2_session_read_first(http2_session *self);
/* Ends every stream now. The peer is sent GOAWAY with that code, if there is room. */
void http2_session_end(http2_session *self, uint32_t code);
/* Call it now and then. It ends the streams, or the session, whose output the peer has not taken
 * for `longest`. */
void http2_session_end_stalled(http2_session *self, again_ns longest, again_ns now);

/* For a stream that this end opens. */
void http2_stream_join(http2_stream *self, http2_session *session);
/* `head` is NULL for all but a part with a head. It clears that list. */
void http2_stream_send(http2_stream *self, http2_list *head, const stream_part *part);
bool http2_stream_is_full(const http2_stream *self);
void http2_stream_pause(http2_stream *self, bool is_paused);
/* Makes `attend` run soon. */
void http2_stream_wake(http2_stream *self);
/* Whether data or the end waits for http2_stream_deliver. */
bool http2_stream_has_input(const http2_stream *self);
/* Gives `to`'s owner all that has come, as one part with `head`, which may be NULL. */
void http2_stream_deliver(http2_stream *self, const http_stream *to, reply *head);
/* Whether it was full and has room now. It says so once. */
bool http2_stream_take_room(http2_stream *self);
/* What it has been given to send still goes. */
void http2_stream_release(http2_stream *self);
/* Releases it too. */
void http2_stream_reset(http2_stream *self, uint32_t code);
/* Releases it, and resets it once the data that it was given has gone. */
void http2_stream_abort(http2_stream *self);

#endif
