#include "pool/keys.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "pool/wrapping.h"

#define SPREAD_RETRY_NS (30 * SECOND_NS)
#define NO_KEY_HERE                                                                                \
    "none of the drives that are here holds its key. Export the pool, and import it with those "   \
    "that are missing."

static void wipe_key(struct data_key *key)
{
    explicit_bzero(key, sizeof *key);
}

#define AUTO_WIPE_KEY CLEANUP(wipe_key)

struct derivation {
    struct stored_key *stored;
    const struct passphrase *passphrase;
    struct data_key *key;
};

static int wrap(void *argument)
{
    const struct derivation *derivation = argument;
    return wrapping_wrap(derivation->stored, derivation->passphrase, derivation->key);
}

static int unwrap(void *argument)
{
    const struct derivation *derivation = argument;
    return wrapping_unwrap(derivation->stored, derivation->passphrase, derivation->key);
}

static int WAITS derive(const struct pool *pool, int (*function)(void *),
                        struct derivation derivation, struct error *error)
{
    int err = pool->options.run_blocking ? pool->options.run_blocking(function, &derivation)
                                         : function(&derivation);
    if (err == -EKEYREJECTED)
        return error_set(error, err, "That is not the key of pool %s. Nothing was changed.",
                         pool->set.name);
    if (err)
        return error_set(error, err,
                         "The key of pool %s takes %u MiB of memory to derive, which lund could "
                         "not get. Nothing was changed. Free some, or raise lund's limit.",
                         pool->set.name, (1u << derivation.stored->wrapped.cost_log2) / 1024);
    return 0;
}

static int WAITS recover_key(const struct pool *pool, const struct passphrase *passphrase,
                             struct data_key *key, struct error *error)
{
    if (!pool->encrypted)
        return error_set(error, -EINVAL,
                         "Pool %s is not encrypted, and takes no key. Nothing was changed.",
                         pool->set.name);
    if (!pool->set.key)
        return error_set(error, -ENOKEY, "Pool %s: " NO_KEY_HERE " Nothing was changed.",
                         pool->set.name);
    /* The pool's may change while another thread reads this. */
    AUTO_FREE struct stored_key *copy = memcpy(alloc_blocks(1), pool->set.key, BLOCK_BYTES);
    return derive(pool, unwrap, (struct derivation){ copy, passphrase, key }, error);
}

/* Fills `stored` with the successor of the pool's present key, if it has one. */
static int WAITS wrap_anew(const struct pool *pool, const struct passphrase *passphrase,
                           struct data_key *key, struct stored_key *stored, struct error *error)
{
    *stored = (struct stored_key){
        .pool_id = { pool->root->head.pool_id[0], pool->root->head.pool_id[1] },
        .generation = pool->set.key ? pool->set.key->generation + 1 : 1,
        .wrapped = wrapping_prepare(pool->options.key_cost ?: DEFAULT_KEY_COST),
    };
    while (!stored->tag || stored->tag == pool->root->key_tag)
        stored->tag = loop_random() % KEY_TAGS;
    int err = derive(pool, wrap, (struct derivation){ stored, passphrase, key }, error);
    key_place_seal(stored);
    return err;
}

static void start_cipher(struct pool *pool, const struct data_key *key)
{
    struct keyring *keyring = pool->options.keyring;
    if (keyring && !keyring->filled) {
        keyring->key = *key;
        IN_ORDER();
        keyring->filled = true;
    }
    for (size_t i = 0; i < ARRAY_COUNT(pool->ciphers); i++)
        pool->ciphers[i] = pool->ciphers[i] ?: cipher_create(key);
}

int WAITS pool_unlock(struct pool *pool, const struct passphrase *passphrase, struct error *error)
{
    AUTO_WIPE_KEY struct data_key key;
    int err = recover_key(pool, passphrase, &key, error);
    if (!err)
        start_cipher(pool, &key);
    return err;
}

static void adopt(struct pool *pool, const struct stored_key *stored)
{
    if (!pool->set.key)
        pool->set.key = alloc_blocks(1);
    *pool->set.key = *stored;
    pool->root->key_tag = stored->tag;
    if (pool->options.keyring)
        pool->options.keyring->stored = *stored;
}

static int WAITS give_if_due(struct drive *drive, void *unused)
{
    if (!drive->key_due)
        return 0;
    struct drive_set *set = drive->set;
    int err = key_place_write(drive, set->key);
    drive->key_due = err != 0;
    if (err == -EIO && drive->state == DRIVE_ONLINE && log_limit_allows(&set->complaints))
        log_warning("Pool %s: drive %u (%s) does not keep the key that is written to it. lund "
                    "keeps trying. If this goes on, replace the drive.",
                    set->name, drive->id, drive->path);
    return 0;
}

static bool any_is_due(const struct pool *pool)
{
    if (!pool->set.key)
        return false;
    drive_set_for_each(drive, &pool->set)
        if (drive->key_due && drive->state == DRIVE_ONLINE)
            return true;
    return false;
}

void WAITS keys_spread(struct pool *pool)
{
    if (pool->error || !any_is_due(pool))
        return;
    drive_set_apply(&pool->set, give_if_due, NULL);
    pool->keys_spread_at_ns = loop_now_ns();
    steward_call(pool);
}

uint64_t keys_due_ns(const struct pool *pool)
{
    return any_is_due(pool) ? pool->keys_spread_at_ns + SPREAD_RETRY_NS : NEVER;
}

bool keys_allow_leaving(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set)
        if (drive->key_due && drive->state == DRIVE_ONLINE && drive->role == DRIVE_DATA &&
            !drive->leaving)
            return false;
    return true;
}

struct offer {
    const struct stored_key *next;
    struct error *error;
};

static int WAITS offer_to_drive(struct drive *drive, void *argument)
{
    const struct offer *offer = argument;
    drive->key_due = true;
    int err = key_place_offer(drive, drive->set->key, offer->next);
    if (!err || drive->role != DRIVE_DATA || drive->state != DRIVE_ONLINE)
        return 0;
    return error_set(offer->error, err,
                     "Drive %u (%s) %s. The passphrase is as it was. Try again in two minutes, or "
                     "replace the drive.",
                     drive->id, drive->path,
                     err == -EAGAIN ? "may still carry out a write to its key from before"
                                    : "does not keep the key that is written to it");
}

static int WAITS change_key(struct pool *pool, const struct stored_key *next, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    CLEANUP(mutex_cleanup) struct mutex *root_mutex = mutex_lock(&pool->root_mutex);
    int err = pool_check_changeable(pool, error)
                  ?: drive_set_apply(&pool->set, offer_to_drive, &(struct offer){ next, error });
    if (pool->error)
        return pool_explain_failure(pool, error);
    if (err) {
        keys_spread(pool);
        return err;
    }

    adopt(pool, next);
    if (!pool_store_root(pool))
        return 0;
    err = pool_explain_failure(pool, error);
    error_append(error, " Keep both passphrases until you have seen which one unlocks it.");
    return err;
}

int WAITS pool_rekey(struct pool *pool, const struct passphrase *current,
                     const struct passphrase *next, struct error *error)
{
    AUTO_WIPE_KEY struct data_key key;
    AUTO_FREE struct stored_key *stored = alloc_blocks(1);
    int err = pool_check_changeable(pool, error) ?: recover_key(pool, current, &key, error);
    return err ?: wrap_anew(pool, next, &key, stored, error) ?: change_key(pool, stored, error);
}

struct key_holders pool_list_stale_keys(const struct pool *pool)
{
    struct key_holders holders = { 0 };
    drive_set_for_each(drive, &pool->set)
        holders.drives[drive->id] =
            pool->encrypted && (drive->key_due || drive->state != DRIVE_ONLINE);
    return holders;
}

static int WAITS give_first(struct drive *drive, void *error)
{
    int err = key_place_write(drive, drive->set->key);
    if (err)
        error_set(error, err, "%s does not take the pool's key: %s. Use another drive.",
                  drive->path, strerror(-err));
    return err;
}

int WAITS keys_create(struct pool *pool, struct error *error)
{
    if (!pool->options.passphrase)
        return 0;
    AUTO_WIPE_KEY struct data_key key;
    AUTO_FREE struct stored_key *stored = alloc_blocks(1);
    wrapping_make_key(&key);
    int err = wrap_anew(pool, pool->options.passphrase, &key, stored, error);
    if (err)
        return err;
    pool->encrypted = true;
    adopt(pool, stored);
    start_cipher(pool, &key);
    return 0;
}

int WAITS keys_write_first(struct pool *pool, struct error *error)
{
    return pool->encrypted ? drive_set_apply(&pool->set, give_first, error) : 0;
}

/* Two for each drive, by id. */
static int WAITS read_copies(struct drive *drive, void *copies)
{
    key_place_read(drive, (struct stored_key *)copies + 2 * drive->id);
    return 0;
}

static bool is_usable(const struct pool *pool, const struct stored_key *copy)
{
    return key_place_is_sealed(copy) && wrapping_is_sound(&copy->wrapped) && copy->tag &&
           copy->tag < KEY_TAGS &&
           !memcmp(copy->pool_id, pool->root->head.pool_id, sizeof copy->pool_id);
}

/* If every copy of the one that the root names is gone, any other is better than no data. */
static bool is_better(const struct pool *pool, const struct stored_key *copy,
                      const struct stored_key *than)
{
    unsigned named = pool->root->key_tag;
    if (!than || (copy->tag == named) != (than->tag == named))
        return !than || copy->tag == named;
    return copy->generation > than->generation;
}

static void WAITS find_key(struct pool *pool)
{
    unsigned on_drives = 2 * (pool->root->members[pool->root->member_count - 1].id + 1);
    unsigned count = on_drives + 1;
    AUTO_FREE struct stored_key *copies = memset(alloc_blocks(count), 0, count * BLOCK_BYTES);
    drive_set_apply(&pool->set, read_copies, copies);
    if (pool->options.keyring)
        copies[on_drives] = pool->options.keyring->stored;
    const struct stored_key *best = NULL;
    for (const struct stored_key *copy = copies; copy < copies + count; copy++)
        if (is_usable(pool, copy) && is_better(pool, copy, best))
            best = copy;

    if (!best) {
        log_error("Pool %s: " NO_KEY_HERE, pool->set.name);
        return;
    }
    if (best->tag != pool->root->key_tag)
        log_warning("Pool %s: every copy of its key is damaged, so it goes by one from another "
                    "change of the passphrase. Unlock it with an earlier passphrase, or with that "
                    "of a change that was cut off.",
                    pool->set.name);
    adopt(pool, best);
    drive_set_for_each(drive, &pool->set)
        drive->key_due =
            !pool->set.read_only && (memcmp(&copies[2 * drive->id], best, BLOCK_BYTES) != 0 ||
                                     memcmp(&copies[2 * drive->id + 1], best, BLOCK_BYTES) != 0 ||
                                     !key_place_is_quiet(drive));
}

int WAITS keys_load(struct pool *pool, struct error *error)
{
    const struct keyring *keyring = pool->options.keyring;
    pool->encrypted = pool->root->key_tag;
    if (pool->encrypted)
        find_key(pool);
    if (pool->options.passphrase)
        return pool_unlock(pool, pool->options.passphrase, error);
    if (pool->encrypted && keyring && keyring->filled) {
        secrets_forbid_dumps();
        start_cipher(pool, &keyring->key);
    }
    return 0;
}

void keys_free(struct pool *pool)
{
    for (size_t i = 0; i < ARRAY_COUNT(pool->ciphers); i++)
        cipher_destroy(pool->ciphers[i]);
    free(pool->set.key);
}
