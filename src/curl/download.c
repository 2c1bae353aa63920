/* Getting one version of a body over a link that keeps breaking.
 *
 * After a cut we ask for the rest. Bytes are joined to those that are held only with proof that
 * they are of the same version, and there are three kinds of proof:
 * - A 206 has the same strong validator. It is checked, since a server may ignore If-Range.
 * - A response starts from the first byte, and its replay of the held bytes has the same digest.
 * - For a file, which nobody sees until it is whole, the proof can come last. Ranges are joined on
 *   trust, and then a second pass fetches everything again. If no byte differs, then the file is
 *   what the server had between the passes, unless it changed and changed back.
 *
 * Where the version has changed, a file starts over, and a sink has to stop. */
#include "download.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MOST_CHANGES = 4, MOST_BAD_RANGES = 2 };

static again_reason stop_changed(again_download *download, const char *why)
{
    (void)snprintf(download->error, sizeof download->error, "%s", why);
    return AGAIN_STOP_CHANGED;
}

/* Passes on the result of a function of the file. */
static again_reason check_file(again_download *download, int error)
{
    enum { MOST_PATH_SHOWN = 150 };
    if (!error)
        return 0;
    const char *cause = error == -EBUSY    ? "another download is writing to it"
                        : error == -ESPIPE ? "it or its .again-state is not a regular file"
                                           : strerror(-error);
    (void)snprintf(download->error, sizeof download->error, "cannot save to %.*s: %s",
                   MOST_PATH_SHOWN, download->request->save_to, cause);
    return AGAIN_STOP_LOCAL;
}

static again_reason save_notes(again_download *download)
{
    return download->file ? check_file(download, again_partial_save(download->file)) : 0;
}

static bool is_in_second_pass(const again_download *download)
{
    return download->notes.seam && download->held.size == download->notes.version.total;
}

bool again_download_note_progress(again_download *download)
{
    uint64_t reached =
        download->held.size + (is_in_second_pass(download) ? download->notes.replay.size : 0);
    if (reached <= download->furthest)
        return false;
    download->furthest = reached;
    return true;
}

again_reason again_download_open(again_download *download, const again_curl_request *request)
{
    download->request = request;
    download->can_resume = (request->sink || request->save_to) &&
                           strcmp(request->method, "GET") == 0 && !request->commit &&
                           (request->save_to || !request->no_resume) &&
                           !again_header_in(request->headers, "Range") &&
                           !again_header_in(request->headers, "If-Range");
    if (!request->save_to)
        return 0;
    again_partial_state state = {again_url_digest(request->url), &download->held, &download->notes,
                                 sizeof download->notes};
    again_reason stop =
        check_file(download, again_partial_open(request->save_to, state, &download->file));
    (void)again_download_note_progress(download);
    return stop;
}

void again_download_close(again_download *download)
{
    again_reply_clear(&download->head);
    again_partial_close(download->file);
}

/* ---- Asking ---- */

static uint64_t first_wanted(const again_download *download)
{
    return is_in_second_pass(download) ? download->notes.replay.size : download->held.size;
}

static bool can_use_ranges(const again_download *download)
{
    const again_version_marks *version = &download->notes.version;
    if (download->request->no_resume || download->bad_ranges >= MOST_BAD_RANGES)
        return false;
    /* A range counts encoded bytes, and a sink may have got decoded ones. */
    return download->file ||
           (!version->coding && (version->is_tag_strong || version->is_date_strong));
}

void again_download_ask(again_download *download)
{
    const again_download_notes *notes = &download->notes;
    download->range[0] = download->if_range[0] = '\0';
    if (download->held.size == 0 || !can_use_ranges(download))
        return;
    /* The second pass begins with a short range, so that its cuts fall elsewhere. Otherwise two
     * servers that take turns could repeat the same mix. */
    if (first_wanted(download) == 0)
        (void)snprintf(download->range, sizeof download->range, "Range: bytes=0-%" PRIu64,
                       notes->seam / 2);
    else
        (void)snprintf(download->range, sizeof download->range, "Range: bytes=%" PRIu64 "-",
                       first_wanted(download));
    if (notes->version.if_range[0] && !notes->omits_if_range)
        (void)snprintf(download->if_range, sizeof download->if_range, "If-Range: %.*s",
                       VALIDATOR_SIZE - 1, notes->version.if_range);
}

/* ---- Changes of version ---- */

again_reason again_download_discard(again_download *download)
{
    download->held = (again_digest){0};
    memset(&download->notes, 0, sizeof download->notes);
    download->has_begun = false;
    again_reply_clear(&download->head);
    return check_file(download, again_partial_empty(download->file));
}

/* The new version's bytes count as progress, so the number of changes needs a limit of its own. */
static again_reason start_over(again_download *download)
{
    if (!download->file)
        return stop_changed(download, "the body changed after the sink had got part of it");
    again_reason stop = again_download_discard(download);
    if (stop)
        return stop;
    if (++download->changes > MOST_CHANGES)
        return stop_changed(download, "the file keeps changing on the server");
    download->furthest = 0;
    download->refusals = download->bad_ranges = 0;
    return DOWNLOAD_TRY_AGAIN;
}

/* Replicas may each have a validator of their own. So the more often the version has changed, the
 * longer we try for a server that has ours. */
static bool holds_out(again_download *download)
{
    return download->refusals++ < 2 * download->changes;
}

/* Every byte that is held has come in this response, so the body is of its version. */
static void adopt_version(again_download *download)
{
    again_version_marks *version = &download->notes.version;
    /* With no length, a response that is cut can look whole. */
    if (!download->offered.total && download->held.size > 0 &&
        again_version_compare(version, &download->offered) == VERSION_SAME)
        download->offered.total = version->total;
    *version = download->offered;
    download->may_adopt = false;
    again_reply_clear(&download->head);
}

/* ---- The head of a response ---- */

static again_reason begin_whole_body(again_download *download, again_likeness likeness)
{
    download->position = 0;
    download->notes.replay = (again_digest){0};
    download->may_adopt = true;
    if (download->held.size == 0)
        return 0;
    if (!download->file) {
        uint64_t total = download->offered.total;
        return total && total < download->held.size ? start_over(download) : 0;
    }
    if (likeness == VERSION_UNPROVEN && !is_in_second_pass(download))
        return again_download_discard(download);
    if (likeness != VERSION_OTHER)
        return 0;
    if (holds_out(download))
        return DOWNLOAD_TRY_AGAIN;
    again_reason stop = start_over(download);
    return stop == DOWNLOAD_TRY_AGAIN ? 0 : stop;
}

static again_reason refuse_range(again_download *download)
{
    download->bad_ranges++;
    return download->range[0] ? DOWNLOAD_TRY_AGAIN
                              : stop_changed(download, "the server sent a range of its own choice");
}

static again_reason begin_range(again_download *download, again_byte_range range,
                                again_likeness likeness)
{
    again_download_notes *notes = &download->notes;
    if (likeness == VERSION_OTHER && download->file)
        return holds_out(download) ? DOWNLOAD_TRY_AGAIN : start_over(download);
    /* Without a total, nothing would show that the last range reaches the end. */
    uint64_t total = range.total ? range.total : notes->version.total;
    if (range.first != first_wanted(download) || range.end > total)
        return refuse_range(download);
    /* The answer to If-Range may leave out a date, which the answer to a plain Range has. */
    if (likeness == VERSION_UNPROVEN && download->if_range[0] && !download->offered.tag &&
        !download->offered.modified) {
        notes->omits_if_range = true;
        return DOWNLOAD_TRY_AGAIN;
    }
    if (likeness != VERSION_SAME && !download->file)
        return refuse_range(download);
    if (likeness != VERSION_SAME && !notes->seam)
        notes->seam = range.first;
    if (!is_in_second_pass(download))
        notes->replay = (again_digest){0};
    notes->version.total = total;
    download->position = range.first;
    download->refusals = download->bad_ranges = 0;
    return 0;
}

static again_reason begin_resumable(again_download *download, const again_reply *reply)
{
    again_likeness likeness = again_version_compare(&download->notes.version, &download->offered);
    if (reply->status != STATUS_PARTIAL) {
        if (download->held.size > 0 && !is_whole_body_status(reply->status))
            return stop_changed(download, "the server no longer sends the body");
        /* Some servers take ranges, but never find that If-Range holds. */
        download->notes.omits_if_range |= download->if_range[0] && likeness == VERSION_SAME;
        return begin_whole_body(download, likeness);
    }
    again_byte_range range;
    if (!again_range_read(reply, &range))
        return refuse_range(download);
    download->range_end = range.end;
    if (range.first == 0 && range.total && (range.end == range.total || download->held.size == 0))
        return begin_whole_body(download, likeness);
    return download->range[0] ? begin_range(download, range, likeness) : refuse_range(download);
}

again_reason again_download_begin(again_download *download, const again_reply *reply,
                                  const char *url)
{
    download->range_end = 0;
    download->may_adopt = false;
    if (!download->can_resume) {
        download->notes.version.total = reply->length;
        return !download->request->commit && again_range_is_missed(download->request, reply)
                   ? stop_changed(download, "the server sent other bytes than Range asked for")
                   : 0;
    }
    again_version_read(reply, url, &download->offered);
    again_reason stop = begin_resumable(download, reply);
    if (!stop && download->held.size == 0)
        adopt_version(download);
    if (!stop && download->file)
        download->has_begun = true;
    return stop;
}

/* ---- Its body ---- */

static again_reason take_replay(again_download *download, const char *data, size_t size)
{
    again_download_notes *notes = &download->notes;
    again_digest_add(&notes->replay, data, size);
    download->position += size;
    if (download->position < download->held.size)
        return 0;
    if (again_digest_value(&notes->replay) != again_digest_value(&download->held))
        return start_over(download);
    notes->seam = 0;
    /* A date may have become strong by now. Another replica's version is only worth a switch once
     * it brings new bytes. */
    if (download->may_adopt &&
        again_version_compare(&notes->version, &download->offered) != VERSION_OTHER)
        adopt_version(download);
    return 0;
}

static again_reason take_new(again_download *download, const char *data, size_t size)
{
    if (download->may_adopt)
        adopt_version(download);
    if (download->file && check_file(download, again_partial_append(download->file, data, size)))
        return AGAIN_STOP_LOCAL;
    if (!download->file && !download->request->sink(data, size, download->request->user))
        return AGAIN_STOP_LOCAL;
    if (download->can_resume)
        again_digest_add(&download->held, data, size);
    else
        download->held.size += size;
    download->position += size;
    download->has_begun = true;
    return 0;
}

again_reason again_download_take(again_download *download, const char *data, size_t size)
{
    if (download->range_end && size > download->range_end - download->position)
        return stop_changed(download, "the server sent more than the range that it named");
    uint64_t unseen = download->held.size - download->position;
    size_t replayed = unseen < size ? (size_t)unseen : size;
    again_reason stop = replayed ? take_replay(download, data, replayed) : 0;
    if (!stop && size > replayed)
        stop = take_new(download, data + replayed, size - replayed);
    return stop ? stop : save_notes(download);
}

/* ---- Its end ---- */

again_reason again_download_end(again_download *download)
{
    if (download->position < download->held.size || download->notes.seam)
        return DOWNLOAD_TRY_AGAIN;
    if (download->may_adopt)
        adopt_version(download);
    bool is_short = download->can_resume && download->has_begun &&
                    download->held.size < download->notes.version.total;
    return is_short ? DOWNLOAD_TRY_AGAIN : 0;
}

/* Either the body has shrunk, or there is no rest. A chunked body can be cut just before its end
 * mark, and a process can be killed just before it names its file. */
again_reason again_download_end_unsatisfied(again_download *download, const again_reply *reply,
                                            const char *url)
{
    again_download_notes *notes = &download->notes;
    again_version_read(reply, url, &download->offered);
    download->offered.coding = notes->version.coding; /* its own is that of an error page */
    again_likeness likeness = again_version_compare(&notes->version, &download->offered);
    uint64_t total = download->offered.total ? download->offered.total : notes->version.total;
    if (likeness == VERSION_OTHER || total != download->held.size || is_in_second_pass(download))
        return start_over(download);
    notes->version.total = total;
    notes->replay = (again_digest){0};
    /* Few servers give a validator with a 416, so a sink has to rely on If-Range. */
    if (likeness != VERSION_SAME && !download->file && !download->if_range[0])
        return refuse_range(download);
    if (likeness != VERSION_SAME && download->file && !notes->seam)
        notes->seam = total;
    download->has_begun = true;
    again_reason stop = save_notes(download);
    return stop || !notes->seam ? stop : DOWNLOAD_TRY_AGAIN;
}

again_reason again_download_publish(again_download *download)
{
    return check_file(download, again_partial_publish(download->file));
}
