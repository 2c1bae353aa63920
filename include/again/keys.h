/* Idempotency keys: do a piece of work once for each key, and answer repeats from its record. */
#ifndef AGAIN_KEYS_H
#define AGAIN_KEYS_H

#include <again/core.h>
#include <errno.h>

/* This is ENODATA, except on FreeBSD, which lacks it. */
#ifdef __FreeBSD__
#define AGAIN_ENODATA ENOMSG
#else
#define AGAIN_ENODATA ENODATA
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup again-keys Do a piece of work once for each idempotency key
 *
 * A store is one database connection. Use it from one thread at a time and not across fork, and
 * expect its functions to block. Opening or attaching one creates or migrates its tables, whose
 * names all begin with `again_`.
 *
 * A claim is what one caller knows about one key. Whoever acquires a key holds a lease on it,
 * does the work, and completes or releases it. If the lease runs out first the key is in doubt,
 * but its holder can still act until someone takes it over. again_keys_run() takes all these
 * steps for you. Free every claim with again_claim_free() before you close its store.
 *
 * An error is a negative errno, and again_keys_error() describes it:
 * - -EINVAL: a bad argument, or a claim in the wrong state.
 * - -ESTALE: someone else has the key now.
 * - -EAGAIN: the database is busy and nothing changed; redo an open transaction.
 * - -ECONNRESET: the change may or may not have been committed; asking again is safe.
 * - -EPROTO: the schema is from a later release or another program, or may not be migrated.
 * - -ENOENT: there is no such store or key.
 * - -EIO: the database is down, full or damaged, and nothing changed.
 * - -ENOMEM: memory ran out.
 *
 * After -ECONNRESET or -EIO, an attached PostgreSQL connection may need PQreset.
 *
 * Include `<again/keys.h>`. Each database has its own library, so link with `pkg-config --libs
 * again-keys-sqlite` or `again-keys-postgres`.
 * @see libagain(3)
 * @{ */

typedef struct again_keys again_keys;
typedef struct again_claim again_claim;

typedef struct again_bytes {
    const void *data;
    size_t size;
} again_bytes;

/* ---- Stores ---- */

/** Flags of a store. */
typedef enum again_keys_flag {
    AGAIN_KEYS_NO_CREATE = 1 << 0 /**< a store that does not exist yet gives -ENOENT */
} again_keys_flag;

typedef struct again_keys_settings {
    again_ns lease;     /**< from a claim or renewal until the key is in doubt. Default 30 s */
    again_ns retention; /**< for the results that this store writes. Default 24 h */
    uint64_t max_result_size; /**< default 1 MiB; 512 MiB at most */
    again_ns timeout;         /**< for one database operation. Default 5 s */
    uint64_t flags;           /**< any of again_keys_flag */
    /** How long a done key is remembered. Once its result has expired, a repeat still does no work.
     * Default 30 days, or `retention` if that is set. */
    again_ns keep_keys;
} again_keys_settings;

/** Fills in the defaults of a store's settings, as opening it does. NULL selects them all.
 * @return A copy of `settings` in which no time or size is 0. */
again_keys_settings again_keys_settings_resolve(const again_keys_settings *settings);

struct sqlite3;

/** Opens the SQLite file at `path` as a store with a connection of its own. NULL `settings`
 * select the defaults. You own the store in `*out`, and free it with again_keys_close().
 * @return 0, or an error that again_keys_error() describes when given NULL. */
int again_keys_open_sqlite(const char *path, const again_keys_settings *settings, again_keys **out);

/** Makes a store on your SQLite connection `db`. The connection stays yours to configure,
 * reconnect and close, and must outlive the store. NULL `settings` select the defaults. You own
 * the store in `*out`, and free it with again_keys_close(). Before SQLite 3.51.3, this replaces the
 * connection's automatic checkpoints with ones that cannot lose a commit.
 * @return 0, or an error that again_keys_error() describes when given NULL. */
int again_keys_attach_sqlite(struct sqlite3 *db, const again_keys_settings *settings,
                             again_keys **out);

struct pg_conn;

/** Connects to the PostgreSQL database at `uri`, as a store with a connection of its own. NULL
 * `settings` select the defaults. You own the store in `*out`, and free it with
 * again_keys_close().
 * @return 0, or an error that again_keys_error() describes when given NULL. */
int again_keys_open_postgres(const char *uri, const again_keys_settings *settings,
                             again_keys **out);

/** Makes a store on your PostgreSQL connection `db`. The connection stays yours to configure,
 * reconnect and close, and must outlive the store. NULL `settings` select the defaults. You own
 * the store in `*out`, and free it with again_keys_close().
 * @return 0, or an error that again_keys_error() describes when given NULL. */
int again_keys_attach_postgres(struct pg_conn *db, const again_keys_settings *settings,
                               again_keys **out);

/** Frees the store `keys`, and closes its connection unless that was attached. Free its claims
 * first. NULL is allowed. */
void again_keys_close(again_keys *keys);

/** Describes the last error of `keys`. For NULL, it describes this thread's last failure to open
 * or attach a store.
 * @return Text that the library owns, and that the next error replaces. */
const char *again_keys_error(const again_keys *keys);

/** Gives advice if `keys` works but is set up in a risky way.
 * @return Text that the store owns, or NULL if there is none. */
const char *again_keys_warning(const again_keys *keys);

/** Gives 32 random bytes that were made with the store, and are the same for all who open it. Use
 * them as the key of an HMAC, so that a scope which is made from a password does not give it away.
 * @return Bytes that the store owns. */
again_bytes again_keys_secret(const again_keys *keys);

/** Tests whether `keys` could take a claim now, and changes no key.
 * @return 0 or an error. */
int again_keys_check(again_keys *keys);

/** Writes a consistent copy of a SQLite store, which may be in use, to a new file at `path`.
 * @return 0, -EEXIST if the file exists, -EINVAL for PostgreSQL, which has pg_dump, or another
 *     error. */
int again_keys_backup(again_keys *keys, const char *path);

/** Deletes results that are past their retention and keys that are past `keep_keys`, up to
 * `max_rows` in all. Call it regularly, or the store keeps growing.
 * @return The number deleted, or an error. */
int again_keys_purge(again_keys *keys, int max_rows);

/* ---- Keys ---- */

#define AGAIN_KEY_MAX 255
#define AGAIN_KEY_NOTE_MAX 2048
#define AGAIN_KEY_HINT_MAX 1024
#define AGAIN_KEY_CAUSE_MAX 63

/** Optional facts about a claim. */
typedef struct again_key_details {
    const char *note; /**< for operators, such as "POST /orders"; cut at AGAIN_KEY_NOTE_MAX bytes */
    /** A repeat gets the result only with the same credentials. Only their SHA-256 is stored. */
    again_bytes credentials;
    /** Another form of the request that also counts as a match, such as an older fingerprint. */
    again_bytes other_request;
    /** A random number that only this claimant knows, or 0. After -ECONNRESET, claim with it again:
     * if the first claim was committed, the key is acquired and not busy. */
    uint64_t token;
    /** Tells apart the callers of a scope that many share. Each may use a key for a request of its
     * own, but a request that one has made is AGAIN_KEY_USED for the others. Claims that have a
     * caller never meet claims that have none. Only its SHA-256 is stored. */
    again_bytes caller;
    /** Stored as it is, and given to a claim that finds AGAIN_KEY_USED, so that it can tell how the
     * two callers differ. At most AGAIN_KEY_HINT_MAX bytes. */
    again_bytes hint;
    /** The scope that this request had before its store was migrated from format 1, or NULL. While
     * the store still has keys from then, the key is first looked for there, with no caller. */
    const char *former_scope;
    again_bytes former_credentials; /**< for a key that is found in `former_scope` */
} again_key_details;

typedef struct again_key {
    const char *scope; /**< the caller's identity, so that nobody can fetch another's result */
    const char *key;   /**< like the scope, 1 to AGAIN_KEY_MAX bytes that must match exactly */
    /** What a true repeat has in common. Only its SHA-256 is stored. Its `data` must not be NULL:
     * where the key alone identifies the work, pass "". */
    again_bytes request;
    const again_key_details *details; /**< or NULL */
} again_key;

/** Reads the value of an Idempotency-Key header, the `size` bytes at `text`, into `key`. A value
 * in quotes is the same key as without them. The buffer is larger than AGAIN_KEY_SIZE, which is
 * only for keys from again_key_make().
 * @return 0, or -EINVAL if the value is empty, too long or malformed. */
int again_key_parse(const char *text, size_t size, char key[AGAIN_KEY_MAX + 1]);

/** The states in which a claim can find its key. A function that may also fail returns one as an
 * `int`. */
typedef enum again_key_state {
    AGAIN_KEY_ANY,      /**< never returned: it makes again_keys_list() match every state */
    AGAIN_KEY_ACQUIRED, /**< the key is yours: work, then complete or release it */
    AGAIN_KEY_REPLAY,   /**< it was done before: see again_claim_result */
    AGAIN_KEY_BUSY,     /**< it is being done now */
    AGAIN_KEY_MISMATCH, /**< it was used for another request */
    AGAIN_KEY_IN_DOUBT, /**< its lease ran out, and the work may or may not have happened */
    AGAIN_KEY_WITHHELD, /**< it was done before, for other credentials */
    AGAIN_KEY_USED      /**< another caller has made this request with it, done or not */
} again_key_state;

/* ---- In one call ---- */

/** Does the work and sets its result, which must stay valid until again_keys_run returns.
 * Return AGAIN_OK or AGAIN_PERMANENT to record the result. AGAIN_TRANSIENT says that nothing took
 * effect, and frees the key. Anything else puts it in doubt, and so does 0, which is no verdict.
 * Long work should renew `claim`. In a transaction, what the work wrote is undone unless it returns
 * AGAIN_OK. */
typedef int again_keys_work(again_claim *claim, int32_t *code, again_bytes *result, void *arg);

/** Claims `key` and, if it is new, calls `work` with `arg` and records the result. It uses the
 * connection's transaction if one is open; roll that back on any error. Unless it returns an
 * error, you own the claim in `*out`.
 * @retval AGAIN_KEY_ACQUIRED The work ran, and again_claim_result() has its result.
 * @retval AGAIN_KEY_REPLAY It ran earlier, and again_claim_result() has its result.
 * @retval AGAIN_KEY_IN_DOUBT An earlier lease ran out, or the work was unsure, or it ran and
 *     could not be recorded. In the last case the claim has the result, and can still be
 *     completed.
 * @retval -ESTALE The work ran, but the key had been taken over.
 * @retval -ECANCELED The work was transient or, in a transaction, unsure.
 * @retval other Another again_key_state, in which the work did not run, or another error. */
int again_keys_run(again_keys *keys, const again_key *key, again_keys_work *work, void *arg,
                   again_claim **out);

/** Like again_keys_run(), but only in transaction mode. Use it for work in the store's own
 * database, so that a forgotten BEGIN is an error.
 * @return What again_keys_run() returns, or -EINVAL if no transaction is open. */
int again_keys_run_in_transaction(again_keys *keys, const again_key *key, again_keys_work *work,
                                  void *arg, again_claim **out);

/* ---- Step by step ---- */

/** Claims `key` in lease mode, for work outside the database. The claim is committed before this
 * returns, so no transaction may be open. It copies what it needs from `key`.
 * @return An again_key_state, with a claim that you own in `*out`; or an error, without one. */
int again_keys_claim(again_keys *keys, const again_key *key, again_claim **out);

/** Claims `key` in transaction mode, for work in the attached connection's open transaction. In
 * SQLite, open that with BEGIN IMMEDIATE. If it commits without a result, the key is busy and
 * then in doubt, never done.
 * @return An again_key_state, with a claim that you own in `*out`; or an error, without one. */
int again_keys_claim_in_transaction(again_keys *keys, const again_key *key, again_claim **out);

/** Marks the key of an acquired `claim` as done, and stores `code` and a copy of `result`. A
 * result over `max_result_size` is dropped, and the key is done all the same.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_complete(again_claim *claim, int32_t code, again_bytes result);

/** Marks the key of an acquired `claim` as done, and stores only `code`.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_complete_without_result(again_claim *claim, int32_t code);

/** Deletes the key of an acquired `claim`, so that a repeat does the work. Call it only if
 * nothing took effect.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_release(again_claim *claim);

/** Ends the lease of an acquired `claim` now, which puts its key in doubt.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_abandon(again_claim *claim);

/** Starts the lease of an acquired `claim` anew, for work that takes long.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_renew(again_claim *claim);

/** Acquires the key of a `claim` that is in doubt. The claim gets a new fence, so the old holder
 * can no longer change the key. If the claim has credentials, the result will go to those.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_take_over(again_claim *claim);

/** Drops the result of a `claim` that is a replay, and acquires its key. An operator can then
 * complete it anew or release it.
 * @return 0, -ESTALE if the key has changed hands, or another error. */
int again_claim_reopen(again_claim *claim);

/** Gives the fence of `claim`, a number that is larger for each new holder of any key in the
 * store. Another system can compare fences to reject the writes of an earlier holder.
 * @return The fence. */
uint64_t again_claim_fence(const again_claim *claim);

/** Reads the result of a `claim` that is a replay or came from again_keys_run(). The claim owns
 * the bytes in `*result`. `code` and `result` may be NULL.
 * @retval 0 Both are set.
 * @retval -AGAIN_ENODATA The key is done but its result is not kept, so only `*code` is set.
 * @retval -EINVAL The claim has no result. */
int again_claim_result(const again_claim *claim, int32_t *code, again_bytes *result);

/** Reads the hint that the other caller gave, for a `claim` that found AGAIN_KEY_USED.
 * @return Bytes that the claim owns. They are empty in any other state. */
again_bytes again_claim_hint(const again_claim *claim);

/** Frees the memory of `claim`, and leaves its key as it is. NULL is allowed. */
void again_claim_free(again_claim *claim);

/* ---- Batches: many lease-mode steps for the price of one commit ---- */

/** The actions of a batch. Most stand for the function of the same name. */
typedef enum again_keys_action {
    AGAIN_KEYS_CLAIM = 1,
    AGAIN_KEYS_COMPLETE,
    AGAIN_KEYS_COMPLETE_WITHOUT_RESULT,
    AGAIN_KEYS_RELEASE,
    AGAIN_KEYS_ABANDON,
    AGAIN_KEYS_RENEW,
    AGAIN_KEYS_TAKE_OVER,
    AGAIN_KEYS_REOPEN,
    /** Like a claim, but it writes nothing, and gives -ENOENT for a key that is free. */
    AGAIN_KEYS_PEEK
} again_keys_action;

/** Flags that come with an item's outcome. */
typedef enum again_keys_item_flag {
    /** The item failed because its own record is damaged, and the store works. */
    AGAIN_KEYS_ITEM_DAMAGED = 1 << 0
} again_keys_item_flag;

typedef struct again_keys_item {
    again_keys_action action;
    int32_t code;       /**< to complete with */
    again_bytes result; /**< to complete with */
    again_key key;      /**< to claim */
    again_claim *claim; /**< set by a claim, and given for all other actions */
    int outcome;        /**< set to what the action's own function would return */
    uint64_t flags;     /**< set to any of again_keys_item_flag */
    /** To abandon with: a word for operators, such as "timeout". It is cut at AGAIN_KEY_CAUSE_MAX
     * bytes, and NULL stands for "abandoned". */
    const char *cause;
} again_keys_item;

/** Carries out `count` lease-mode `items`, which share their commits. Each succeeds or fails by
 * itself, and gets its own outcome. You own the claims that it puts in the items.
 * @return 0, or the error of the first item that failed. */
int again_keys_batch(again_keys *keys, again_keys_item *items, size_t count);

/* ---- For operators ---- */

/** Looks up `key` in `scope`, whatever request it was for, and never acquires it.
 * @return AGAIN_KEY_REPLAY, AGAIN_KEY_BUSY or AGAIN_KEY_IN_DOUBT, with a claim that you own in
 *     `*out`; or without one -ENOENT, -EEXIST if several callers have the key, or another error. */
int again_keys_find(again_keys *keys, const char *scope, const char *key, again_claim **out);

/** Like again_keys_find(), but only for the record that has this `fence`, as a listing gives it.
 * That tells apart the callers who share a scope and a key. A `fence` of 0 matches any.
 * @return What again_keys_find() returns. */
int again_keys_find_fence(again_keys *keys, const char *scope, const char *key, uint64_t fence,
                          again_claim **out);

typedef struct again_key_info {
    const char *scope;
    const char *key;
    again_key_state state; /**< REPLAY, BUSY or IN_DOUBT */
    int32_t code;
    uint64_t fence;
    again_ns claimed_at; /**< since 1970, on the database's clock */
    again_ns expires_at; /**< the end of the lease, of the result's retention, or then of the key */
    int64_t result_size; /**< -1 if there is none */
    const char *note;    /**< empty if there is none */
    /** Why it is in doubt: what it was abandoned with, "lease" if its holder went silent, or
     * "unknown" for a key from format 1. Empty in other states. */
    const char *cause;
} again_key_info;

/** Sees one key of a listing, and returns false to end the listing. `info` and its strings are
 * valid only until it returns. It must not use the store. */
typedef bool again_keys_visitor(const again_key_info *info, void *user);

/** Calls `visit` with `user` for each key that matches, in the order of scope and key. A NULL
 * `scope` or `key`, or AGAIN_KEY_ANY, matches any. Expired keys are left out.
 * @return 0 or an error. */
int again_keys_list(again_keys *keys, const char *scope, const char *key, again_key_state state,
                    again_keys_visitor *visit, void *user);

typedef struct again_keys_counts {
    int64_t completed, busy, in_doubt;
    int64_t expired; /**< waiting to be purged */
    int64_t result_bytes;
} again_keys_counts;

/** Fills `*out` with the number of keys in each state. It reads every key in the store.
 * @return 0 or an error. */
int again_keys_count(again_keys *keys, again_keys_counts *out);

/** Sets `*out` to the number of keys in doubt. It reads only the keys that are not done.
 * @return 0 or an error. */
int again_keys_count_in_doubt(again_keys *keys, int64_t *out);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
