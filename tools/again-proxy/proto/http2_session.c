/* nghttp2 must not be entered from its own callbacks, and an owner must get no event from inside an
 * operation. So callbacks and operations only take notes in a stream, and mark it as having news.
 * Then comes a turn, which tells the owners the news and writes the frames that result. A small
 * message thus arrives as one part, and a round's replies share one write.
 *
 * The connection's window is given back at once, and a stream's only when its owner has taken the
 * data. So a stalled stream holds at most its own window, and never stops its neighbours. That
 * window starts small, and grows once much has passed through it. A window cannot be taken back, so
 * all of that growth together has only a quarter of --max-memory. */
#include "proto/http2_session.h"

#include <assert.h>
#include <errno.h>

enum {
    FRAME_HEAD_SIZE = 9,
    FIRST_WINDOW = NGHTTP2_INITIAL_WINDOW_SIZE,
    PIECES_IN_WINDOW = 8,
    SHARE_OF_UNPROMISED = 32,
    CONNECTION_WINDOW = 16 << 20,
    FULL_OUTBOX = 64 << 10,
    /* A head of this many times the limit gets a reset in place of an answer. A few bytes can
     * unpack to a huge one, and each of its fields would be checked. */
    HOPELESS_HEAD = 16,
    /* A peer that asks for more frames than this, and reads none, has to wait. */
    MOST_QUEUED_FRAMES = 4096
};

static memory_total *memory_of(const http2_session *self)
{
    return self->socket->loop->memory;
}

static bool is_server(const http2_session *self)
{
    return self->role->begin_stream != NULL;
}

void http2_session_wake(http2_session *self)
{
    if (!self->is_turning)
        loop_defer(self->socket->loop, &self->turn);
}

/* ---- A stream's life ---- */

void http2_stream_wake(http2_stream *self)
{
    if (!self->has_news)
        TAILQ_INSERT_TAIL(&self->session->news, self, news_link);
    self->has_news = true;
    http2_session_wake(self->session);
}

void http2_stream_join(http2_stream *self, http2_session *session)
{
    self->session = session;
    LIST_INSERT_HEAD(&session->streams, self, link);
    session->stream_count++;
}

static void drop_input(http2_stream *self)
{
    backlog_clear(&self->inbox, memory_of(self->session));
    fields_clear(&self->trailers_in);
    if (self->trailers_charge)
        head_charge(memory_of(self->session), &self->trailers_charge, 0);
}

static void set_extra_window(http2_stream *self, int32_t size)
{
    if (size != self->extra_window)
        memory_of(self->session)->promised += size - self->extra_window;
    self->extra_window = size;
}

static void stop_yielding(http2_stream *self)
{
    if (self->is_yielding)
        TAILQ_REMOVE(&self->session->yielding, self, yield_link);
    self->is_yielding = false;
}

static void note_closed(http2_stream *self, uint32_t error)
{
    if (self->is_closed)
        return;
    self->is_closed = true;
    self->error = error;
    stop_yielding(self);
    set_extra_window(self, 0);
    backlog_clear(&self->outbox, memory_of(self->session));
    fields_clear(&self->trailers_out);
    http2_stream_wake(self);
}

static void note_problem(http2_stream *self, problem found)
{
    if (!self->problem)
        self->problem = found;
    drop_input(self);
    http2_stream_wake(self);
}

void http2_stream_release(http2_stream *self)
{
    self->is_released = true;
    drop_input(self);
    if (self->is_closed)
        http2_stream_wake(self);
}

/* nghttp2 forgets the stream at once here, so that one which is stuck behind a full socket holds no
 * memory. It then asks for no more of its data. */
static void reset_now(http2_stream *self, uint32_t code)
{
    http2_session *session = self->session;
    if (self->is_closed)
        return;
    if (self->id > 0) {
        session->resets += !is_server(session);
        nghttp2_session_set_stream_user_data(session->frames, self->id, NULL);
        if (nghttp2_submit_rst_stream(session->frames, NGHTTP2_FLAG_NONE, self->id, code) != 0)
            session->error = -ENOMEM;
    }
    note_closed(self, code);
}

void http2_stream_reset(http2_stream *self, uint32_t code)
{
    reset_now(self, code);
    http2_stream_release(self);
}

static void free_stream(http2_stream *self)
{
    http2_session *session = self->session;
    LIST_REMOVE(self, link);
    session->stream_count--;
    session->role->free_stream(self);
}

/* ---- Input ---- */

static http2_stream *find_stream(const http2_session *self, int32_t id)
{
    return id > 0 ? nghttp2_session_get_stream_user_data(self->frames, id) : NULL;
}

/* NULL if nobody wants the stream's input. */
static http2_stream *find_reader(const http2_session *self, int32_t id)
{
    http2_stream *found = find_stream(self, id);
    return found && !found->is_released && !found->problem ? found : NULL;
}

static void drop_block(http2_session *self)
{
    http2_block_clear(&self->block);
    if (self->block_charge)
        head_charge(memory_of(self), &self->block_charge, 0);
}

static int on_block_begun(nghttp2_session *frames, const nghttp2_frame *frame, void *arg)
{
    http2_session *self = arg;
    drop_block(self);
    http2_stream *known = find_stream(self, frame->hd.stream_id);
    if (known)
        known->has_begun = true;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    http2_stream *made =
        http2_heap_is_over(&self->heap, memory_of(self)) ? NULL : self->role->begin_stream(self);
    if (!made)
        return nghttp2_submit_rst_stream(frames, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                                         NGHTTP2_REFUSED_STREAM);
    http2_stream_join(made, self);
    made->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(frames, made->id, made);
}

static int on_field(nghttp2_session *frames, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                    void *arg)
{
    (void)frames, (void)flags;
    http2_session *self = arg;
    http2_block *block = &self->block;
    http2_block_add(block, (span){(const char *)name, name_size},
                    (span){(const char *)value, value_size}, self->head_limit);
    if (!block->problem && !head_charge(memory_of(self), &self->block_charge, block->size))
        block->problem = OUT_OF_MEMORY;
    if (block->size / HOPELESS_HEAD <= self->head_limit)
        return 0;
    http2_stream *to = find_stream(self, frame->hd.stream_id);
    if (to) {
        note_problem(to, HEAD_TOO_LARGE);
        reset_now(to, NGHTTP2_ENHANCE_YOUR_CALM);
    }
    drop_block(self);
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* Without this, some versions of nghttp2 would drop the field and pass the message on. */
static int on_invalid_field(nghttp2_session *frames, const nghttp2_frame *frame,
                            const uint8_t *name, size_t name_size, const uint8_t *value,
                            size_t value_size, uint8_t flags, void *arg)
{
    (void)frames, (void)frame, (void)name, (void)name_size, (void)value, (void)value_size;
    (void)flags;
    http2_block *block = &((http2_session *)arg)->block;
    block->problem = block->problem ? block->problem : BAD_REQUEST;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static void take_block(http2_session *self, http2_stream *to)
{
    if (!to->has_head) {
        self->role->read_head(to, &self->block);
        return;
    }
    problem found = http2_read_trailers(&self->block, &to->trailers_in);
    if (!found && !head_charge(memory_of(self), &to->trailers_charge, to->trailers_in.records.room))
        found = OUT_OF_MEMORY;
    if (found)
        note_problem(to, found);
}

static int on_frame(nghttp2_session *frames, const nghttp2_frame *frame, void *arg)
{
    (void)frames;
    http2_session *self = arg;
    uint8_t type = frame->hd.type;
    self->has_settings |= type == NGHTTP2_SETTINGS;
    self->has_pong |= type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK);
    self->is_going_away |= type == NGHTTP2_GOAWAY;
    self->resets += type == NGHTTP2_RST_STREAM && is_server(self);
    if (type != NGHTTP2_HEADERS && type != NGHTTP2_DATA)
        return 0;
    http2_stream *to = find_stream(self, frame->hd.stream_id);
    if (to)
        to->has_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (to && !to->is_released && !to->problem) {
        if (type == NGHTTP2_HEADERS)
            take_block(self, to);
        http2_stream_wake(to);
    }
    if (type == NGHTTP2_HEADERS)
        drop_block(self);
    return 0;
}

/* Data that its owner takes in this turn is only passing through, so it may exceed the total. */
static int on_data(nghttp2_session *frames, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *arg)
{
    (void)flags;
    http2_session *self = arg;
    memory_total *total = memory_of(self);
    http2_stream *to = find_reader(self, id);
    if (to && !backlog_is_empty(&to->inbox)) /* or each frame would move all that came before */
        buffer_reserve(&to->inbox.bytes, size);
    if (to && ((to->is_paused && !to->has_news && total->used > total->limit) ||
               !backlog_add(&to->inbox, total, (span){(const char *)data, size})))
        note_problem(to, OUT_OF_MEMORY);
    return nghttp2_session_consume_connection(frames, size);
}

static int on_stream_closed(nghttp2_session *frames, int32_t id, uint32_t error, void *arg)
{
    (void)frames;
    http2_stream *closed = find_stream(arg, id);
    if (closed)
        note_closed(closed, error);
    return 0;
}

bool http2_stream_has_input(const http2_stream *self)
{
    return !self->problem &&
           (!backlog_is_empty(&self->inbox) || (self->has_ended && !self->has_delivered_end));
}

static int32_t choose_extra_window(const http2_stream *self)
{
    const memory_total *total = memory_of(self->session);
    int64_t unpromised = total->limit / 4 - total->promised + self->extra_window;
    int64_t share = unpromised / SHARE_OF_UNPROMISED;
    int64_t wanted = PIECES_IN_WINDOW * (int64_t)memory_piece_size(total) - FIRST_WINDOW;
    wanted = share < wanted ? share : wanted;
    return wanted > 0 ? (int32_t)wanted : 0;
}

static void open_window(http2_stream *self, size_t size)
{
    http2_session *session = self->session;
    self->delivered += size;
    if (self->has_ended || self->is_closed || size == 0)
        return;
    int error = nghttp2_session_consume_stream(session->frames, self->id, size);
    if (!error && self->delivered >= FIRST_WINDOW / 2) {
        set_extra_window(self, choose_extra_window(self));
        error = nghttp2_session_set_local_window_size(session->frames, NGHTTP2_FLAG_NONE, self->id,
                                                      FIRST_WINDOW + self->extra_window);
    }
    if (error)
        session->error = -ENOMEM;
}

void http2_stream_deliver(http2_stream *self, const http_stream *to, reply *head)
{
    backlog data = self->inbox;
    fields trailers = self->trailers_in;
    self->inbox = (backlog){0};
    self->trailers_in = (fields){0};
    self->has_delivered_end = self->has_ended && !self->problem;
    open_window(self, data.bytes.size);
    to->events->received(to->owner, &(stream_part){.head = head,
                                                   .data = backlog_span(&data),
                                                   .is_last = self->has_delivered_end,
                                                   .trailers = &trailers});
    backlog_clear(&data, memory_of(self->session));
    fields_clear(&trailers);
}

void http2_stream_pause(http2_stream *self, bool is_paused)
{
    if (self->is_paused && !is_paused)
        http2_stream_wake(self);
    self->is_paused = is_paused;
}

/* ---- Output ---- */

static bool submit_trailers(http2_stream *self)
{
    buffer text = {0};
    http2_list list = {.text = &text};
    http2_write_trailers(&list, &self->trailers_out);
    size_t count;
    const nghttp2_nv *pairs = http2_list_finish(&list, &count);
    bool is_done =
        pairs && nghttp2_submit_trailer(self->session->frames, self->id, pairs, count) == 0;
    http2_list_clear(&list);
    buffer_clear(&text);
    return is_done;
}

/* It only says how much there is. write_data copies it. */
static ssize_t measure_data(nghttp2_session *frames, int32_t id, uint8_t *unused, size_t most,
                            uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    (void)frames, (void)unused, (void)source;
    http2_stream *from = find_stream(arg, id);
    if (!from)
        return NGHTTP2_ERR_DEFERRED;
    size_t size = backlog_span(&from->outbox).size;
    if (size == 0 && from->is_aborting)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    from->awaits_data = size == 0 && !from->is_ending;
    if (from->awaits_data)
        return NGHTTP2_ERR_DEFERRED;
    if (size > 0 && from->round == from->session->round) {
        from->is_yielding = true;
        TAILQ_INSERT_TAIL(&from->session->yielding, from, yield_link);
        return NGHTTP2_ERR_DEFERRED;
    }
    from->round = from->session->round;
    *flags = NGHTTP2_DATA_FLAG_NO_COPY;
    if (size > most || !from->is_ending)
        return (ssize_t)(size < most ? size : most);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (from->trailers_out.records.size == 0)
        return (ssize_t)size;
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return submit_trailers(from) ? (ssize_t)size : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int write_data(nghttp2_session *frames, nghttp2_frame *frame, const uint8_t *frame_head,
                      size_t size, nghttp2_data_source *source, void *arg)
{
    (void)frames, (void)source;
    http2_session *self = arg;
    http2_stream *from = find_stream(self, frame->hd.stream_id);
    buffer_add(self->output, frame_head, FRAME_HEAD_SIZE);
    buffer_add(self->output, backlog_span(&from->outbox).data, size);
    backlog_take(&from->outbox, memory_of(self), size);
    from->stalled_since = 0;
    if (from->owes_writable && backlog_is_empty(&from->outbox))
        http2_stream_wake(from);
    return self->output->size < memory_piece_size(memory_of(self)) ? 0 : NGHTTP2_ERR_PAUSE;
}

/* A large head takes several writes, and the rest of it goes even if its stream is reset. */
static int on_frame_begun(nghttp2_session *frames, const nghttp2_frame *frame, void *arg)
{
    (void)frames;
    const http2_session *self = arg;
    http2_stream *from = frame->hd.type == NGHTTP2_HEADERS && self->role->note_sent
                             ? find_stream(self, frame->hd.stream_id)
                             : NULL;
    if (from)
        self->role->note_sent(from);
    return 0;
}

static int on_frame_sent(nghttp2_session *frames, const nghttp2_frame *frame, void *arg)
{
    http2_session *self = arg;
    uint8_t type = frame->hd.type;
    self->has_broken_rules |= type == NGHTTP2_GOAWAY && frame->goaway.error_code != 0;
    self->resets += type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code && is_server(self);
    /* A PING that was submitted together with the warning would overtake it. */
    if (type == NGHTTP2_GOAWAY && frame->goaway.last_stream_id == INT32_MAX) {
        self->has_pong = false;
        return nghttp2_submit_ping(frames, NGHTTP2_FLAG_NONE, NULL);
    }
    http2_stream *from = type == NGHTTP2_HEADERS || type == NGHTTP2_DATA
                             ? find_stream(self, frame->hd.stream_id)
                             : NULL;
    if (!from || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    from->has_sent_end = true;
    if (is_server(self) && !from->has_ended)
        self->role->note_early_reply(from);
    return 0;
}

/* nghttp2 drops a head that is too large for it, and would leave a reply's stream open. */
static int on_frame_dropped(nghttp2_session *frames, const nghttp2_frame *frame, int error,
                            void *arg)
{
    (void)frames;
    http2_stream *from = find_stream(arg, frame->hd.stream_id);
    if (from && frame->hd.type == NGHTTP2_HEADERS && error == NGHTTP2_ERR_FRAME_SIZE_ERROR) {
        note_problem(from, HEAD_TOO_LARGE);
        if (is_server(arg))
            reset_now(from, NGHTTP2_INTERNAL_ERROR);
    }
    return 0;
}

static bool submit_head(http2_stream *self, http2_list *head, const stream_part *part)
{
    static const nghttp2_data_provider provider = {.read_callback = measure_data};
    nghttp2_session *frames = self->session->frames;
    size_t count;
    const nghttp2_nv *pairs = http2_list_finish(head, &count);
    if (!pairs)
        return false;
    if (part->head && status_is_interim(part->head->status))
        return nghttp2_submit_headers(frames, 0, self->id, NULL, pairs, count, NULL) == 0;
    bool is_all =
        self->is_ending && backlog_is_empty(&self->outbox) && self->trailers_out.records.size == 0;
    const nghttp2_data_provider *data = is_all ? NULL : &provider;
    self->has_sent_head = true;
    if (is_server(self->session))
        return nghttp2_submit_response(frames, self->id, pairs, count, data) == 0;
    self->id = nghttp2_submit_request(frames, NULL, pairs, count, data, self);
    return self->id > 0;
}

static void resume_data(http2_stream *self)
{
    if (self->awaits_data && nghttp2_session_resume_data(self->session->frames, self->id) != 0)
        self->session->error = -ENOMEM;
    self->awaits_data = false;
    http2_session_wake(self->session);
}

static bool queue_part(http2_stream *self, http2_list *head, const stream_part *part)
{
    self->is_ending = part->is_last;
    if (part->is_last && part->trailers && part->trailers->records.size > 0)
        self->trailers_out = fields_copy(part->trailers);
    if (self->trailers_out.records.has_failed ||
        !backlog_add(&self->outbox, memory_of(self->session), part->data) ||
        (head && !submit_head(self, head, part)))
        return false;
    /* It goes by what the outbox has held since it was last empty, which is its memory. */
    size_t size = self->outbox.bytes.size;
    self->owes_writable |=
        size >= FULL_OUTBOX ||
        (size >= SMALLEST_PIECE && size >= memory_piece_size(memory_of(self->session)));
    resume_data(self);
    return true;
}

void http2_stream_send(http2_stream *self, http2_list *head, const stream_part *part)
{
    if (!self->is_closed && !queue_part(self, head, part)) {
        note_problem(self, OUT_OF_MEMORY);
        reset_now(self, NGHTTP2_INTERNAL_ERROR);
    }
    if (head)
        http2_list_clear(head);
}

/* Only a send can make it full, so that `writable` is always owed to one who sees it full. */
bool http2_stream_is_full(const http2_stream *self)
{
    return self->is_closed || (self->owes_writable && !backlog_is_empty(&self->outbox));
}

bool http2_stream_take_room(http2_stream *self)
{
    bool has_room = self->owes_writable && !http2_stream_is_full(self);
    self->owes_writable &= !has_room;
    return has_room;
}

void http2_stream_abort(http2_stream *self)
{
    if (!self->has_sent_head)
        reset_now(self, NGHTTP2_INTERNAL_ERROR);
    self->is_aborting = true;
    if (!self->is_closed)
        resume_data(self);
    http2_stream_release(self);
}

/* Newer versions of nghttp2 send all of one message before the next. So each stream sends one frame
 * of data in a round, and then yields. True if some stream had yielded. */
static bool begin_round(http2_session *self)
{
    if (nghttp2_session_get_remote_window_size(self->frames) <= 0)
        return false;
    bool has_more = !TAILQ_EMPTY(&self->yielding);
    self->round++;
    for (http2_stream *one; (one = TAILQ_FIRST(&self->yielding));) {
        stop_yielding(one);
        if (nghttp2_session_resume_data(self->frames, one->id) != 0)
            self->error = -ENOMEM;
    }
    return has_more;
}

/* Collects frames up to the size of one write. False if there were none. */
static bool write_frames(http2_session *self)
{
    buffer *out = self->output = loop_head_buffer(self->socket->loop);
    size_t most = memory_piece_size(memory_of(self));
    const uint8_t *data;
    ssize_t size = 0;
    do {
        while (out->size < most && (size = nghttp2_session_mem_send(self->frames, &data)) > 0)
            buffer_add(out, data, (size_t)size);
    } while (size == 0 && out->size < most && !out->has_failed && begin_round(self));
    self->output = NULL;
    if (size < 0 || out->has_failed)
        self->error = -ENOMEM;
    else if (out->size > 0)
        socket_write(self->socket, &(span){out->data, out->size}, 1);
    return out->size > 0 && !self->error;
}

static void flush(http2_session *self)
{
    while (self->frames && !self->error && !socket_is_full(self->socket) && write_frames(self))
        continue;
}

/* ---- Turns ---- */

static void lose_connection(http2_session *self)
{
    nghttp2_session_del(self->frames);
    self->frames = NULL;
    drop_block(self);
    for (http2_stream *one = LIST_FIRST(&self->streams); one; one = LIST_NEXT(one, link))
        note_closed(one, NGHTTP2_CONNECT_ERROR);
    http2_session_wake(self);
}

void http2_session_end(http2_session *self, uint32_t code)
{
    if (!self->frames)
        return;
    flush(self);
    if (nghttp2_session_terminate_session(self->frames, code) == 0)
        flush(self);
    lose_connection(self);
}

/* nghttp2 answers most errors itself, and then wants nothing more. These are the others. */
void http2_session_receive(http2_session *self, span input)
{
    self->read_at = again_now();
    ssize_t used =
        self->frames && input.size > 0
            ? nghttp2_session_mem_recv(self->frames, (const uint8_t *)input.data, input.size)
            : 0;
    if (used == NGHTTP2_ERR_NOMEM || used == NGHTTP2_ERR_CALLBACK_FAILURE)
        self->error = -ENOMEM;
    else if (used < 0)
        http2_session_end(self, used == NGHTTP2_ERR_BAD_CLIENT_MAGIC ? NGHTTP2_PROTOCOL_ERROR
                                                                     : NGHTTP2_ENHANCE_YOUR_CALM);
    http2_session_wake(self);
}

static void read_socket(http2_session *self)
{
    ssize_t count = socket_read(self->socket, memory_piece_size(memory_of(self)));
    if (count == -EAGAIN && self->socket->error) /* a write has failed, and nothing more is there */
        count = self->socket->error;
    if (count > 0) {
        http2_session_receive(self, (span){self->socket->loop->input, (size_t)count});
    } else if (count != -EAGAIN) {
        self->error = (int)count;
        lose_connection(self);
    }
}

static void tell_news(http2_session *self)
{
    for (http2_stream *one; (one = TAILQ_FIRST(&self->news));) {
        TAILQ_REMOVE(&self->news, one, news_link);
        one->has_news = false;
        if (!one->is_released)
            self->role->attend(one);
        else if (one->is_closed)
            free_stream(one);
    }
}

static bool is_spent(const http2_session *self)
{
    return self->error ||
           (!nghttp2_session_want_read(self->frames) && !nghttp2_session_want_write(self->frames));
}

bool http2_session_is_backed_up(const http2_session *self)
{
    return !self->frames ||
           nghttp2_session_get_outbound_queue_size(self->frames) >= MOST_QUEUED_FRAMES ||
           (is_server(self) && socket_is_full(self->socket) &&
            http2_heap_is_over(&self->heap, memory_of(self)));
}

static void take_turn(http2_session *self, bool is_readable)
{
    self->is_turning = true;
    loop_cancel(self->socket->loop, &self->turn);
    if (self->frames && (is_readable || self->reads_first))
        read_socket(self);
    self->reads_first = false;
    do {
        tell_news(self);
        flush(self);
        if (self->frames && is_spent(self))
            lose_connection(self);
    } while (!TAILQ_EMPTY(&self->news));
    self->is_turning = false;
    http2_heap_charge(&self->heap, memory_of(self), self->stream_count);
    socket_set_reading(self->socket, !http2_session_is_backed_up(self));
    self->role->settled(self);
}

static void run_turn(task *turn)
{
    take_turn(CONTAINER_OF(turn, http2_session, turn), false);
}

/* After a failed write, what the peer had sent is still read, since it may end with GOAWAY. */
void http2_session_handle(http2_session *self, int events)
{
    if (events & SOCKET_WROTE)
        self->stalled_since = 0;
    if (self->frames && self->socket->error)
        socket_wake(self->socket);
    take_turn(self, events & (SOCKET_READABLE | SOCKET_BROKEN));
}

void http2_session_read_first(http2_session *self)
{
    self->reads_first = true;
}

static bool has_stalled(again_ns *since, bool is_waiting, again_ns longest, again_ns now)
{
    if (!is_waiting || !*since)
        *since = is_waiting ? now : 0;
    return is_waiting && now - *since >= longest;
}

void http2_session_end_stalled(http2_session *self, again_ns longest, again_ns now)
{
    if (has_stalled(&self->stalled_since, socket_is_stalled(self->socket), longest, now))
        http2_session_end(self, NGHTTP2_NO_ERROR);
    for (http2_stream *one = LIST_FIRST(&self->streams); one; one = LIST_NEXT(one, link))
        if (has_stalled(&one->stalled_since, !backlog_is_empty(&one->outbox) || one->is_released,
                        longest, now))
            reset_now(one, NGHTTP2_CANCEL);
}

/* ---- Opening ---- */

static bool make_frames(http2_session *self)
{
    nghttp2_session_callbacks *calls = NULL;
    nghttp2_option *options = NULL;
    int error = nghttp2_session_callbacks_new(&calls) || nghttp2_option_new(&options);
    if (!error) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(calls, on_block_begun);
        nghttp2_session_callbacks_set_on_header_callback(calls, on_field);
        nghttp2_session_callbacks_set_on_invalid_header_callback(calls, on_invalid_field);
        nghttp2_session_callbacks_set_on_frame_recv_callback(calls, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(calls, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(calls, on_stream_closed);
        nghttp2_session_callbacks_set_send_data_callback(calls, write_data);
        nghttp2_session_callbacks_set_before_frame_send_callback(calls, on_frame_begun);
        nghttp2_session_callbacks_set_on_frame_send_callback(calls, on_frame_sent);
        nghttp2_session_callbacks_set_on_frame_not_send_callback(calls, on_frame_dropped);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        /* Real servers leave blanks around a value, and those are trimmed. */
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, !is_server(self));
        /* The proxy's own fields come on top of a head that is at the limit. */
        nghttp2_option_set_max_send_header_block_length(options,
                                                        8 * self->head_limit + FULL_OUTBOX);
        nghttp2_mem heap = http2_heap_allocator(&self->heap);
        error = (is_server(self) ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &self->frames, calls, self, options, &heap);
    }
    nghttp2_session_callbacks_del(calls);
    nghttp2_option_del(options);
    if (error) /* nghttp2 leaves it pointing to what it has freed */
        self->frames = NULL;
    return !error;
}

bool http2_session_open(http2_session *self, net_socket *socket, const http2_role *role,
                        size_t head_limit, uint32_t most_streams)
{
    *self = (http2_session){
        .socket = socket, .head_limit = head_limit, .role = role, .turn.run = run_turn};
    TAILQ_INIT(&self->news);
    TAILQ_INIT(&self->yielding);
    self->round = 1;
    if (!make_frames(self))
        return false;
    /* The old rules for priorities stay on. Under the new ones nghttp2 1.52 frees a frame twice if
     * memory runs out. */
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)head_limit},
        is_server(self)
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, most_streams}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
    if (nghttp2_submit_settings(self->frames, 0, entries, COUNT_OF(entries)) != 0 ||
        nghttp2_session_set_local_window_size(self->frames, 0, 0, CONNECTION_WINDOW) != 0) {
        http2_session_clear(self);
        return false;
    }
    http2_session_wake(self);
    return true;
}

void http2_session_clear(http2_session *self)
{
    assert(self->stream_count == 0);
    nghttp2_session_del(self->frames);
    self->frames = NULL;
    drop_block(self);
    http2_heap_charge(&self->heap, memory_of(self), 0);
    loop_cancel(self->socket->loop, &self->turn);
}
