/* The key of an encrypted pool. Every member holds it, wrapped, at both ends (drive/key_place.h),
 * and the root says by a tag which wrapping is in force. A new passphrase takes three steps:
 *
 *                                    near end   root   far end
 *     offer it to every member         old       old     NEW
 *     write a root                     old       NEW     new      this one decides
 *     spread it                        NEW       new     new
 *
 * Spreading also follows the first root of an opening, and the root that takes a drive in or back.
 * So it finishes or undoes a change that was cut off, and no drive has a key before a root lists
 * it.
 */
#pragma once

#include "common/passphrase.h"
#include "drive/key_place.h"
#include "pool/cipher.h"
#include "pool/pool.h"

/* The data key, in memory that outlives a pool's owner. Ready when zeroed. */
struct keyring {
    bool filled;
    struct data_key key;
    struct stored_key stored; /* One more copy, in case those on the drives are damaged. */
};

/* Both of these take as long as the key's cost says, for which see `run_blocking` in pool_options.
 *   -EKEYREJECTED  the passphrase is wrong; nothing was changed
 *   -EINVAL        the pool is not encrypted
 *   -ENOKEY        no drive holds its key */

/* Writes nothing, and may overlap with any change. On a pool that is not locked, it only checks the
 * passphrase. */
int WAITS pool_unlock(struct pool *pool, const struct passphrase *passphrase, struct error *error);

/* A locked pool stays so. */
int WAITS pool_rekey(struct pool *pool, const struct passphrase *current,
                     const struct passphrase *next, struct error *error);

/* By id: the members that are out, or did not take a write, and so may hold an earlier key. */
struct key_holders {
    bool drives[POOL_MAX_DRIVES];
};

struct key_holders pool_list_stale_keys(const struct pool *pool);

/* pool_destroy, which also says where a key may be left. That is nowhere, unless it is encrypted.
 */
int WAITS pool_erase(struct pool *pool, struct key_holders *left, struct error *error);

/* The rest is for this layer, and does nothing in a pool that is not encrypted. */

/* These two use the options' passphrase, and write nothing. */
int WAITS keys_create(struct pool *pool, struct error *error);
int WAITS keys_load(struct pool *pool, struct error *error);
/* For a new pool, between its labels and its first root. */
int WAITS keys_write_first(struct pool *pool, struct error *error);
void keys_free(struct pool *pool);

/* Gives the key to the online drives to which it is due. The caller holds the root's mutex. */
void WAITS keys_spread(struct pool *pool);
/* When to try that again, or NEVER. */
uint64_t keys_due_ns(const struct pool *pool);
/* False while an online data drive that stays may lack the key. Until then no other may leave,
 * since it could take the last copy with it. */
bool keys_allow_leaving(const struct pool *pool);
