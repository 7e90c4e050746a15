#include "cli/backup_chain.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/output.h"
#include "common/alloc.h"

/* A request that a takeover cuts off is looked into, and made again. */
enum { MAX_TRIES = 3 };

static bool make_folders(const char *path)
{
    AUTO_FREE char *copy = alloc_printf("%s/", path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(copy, 0700);
    }
    return !access(path, W_OK | X_OK);
}

/* Among lund's own state, or for a user who may not write there, among that user's. */
static int find_folder(const struct paths *paths, char **folder, struct error *error)
{
    *folder = alloc_printf("%s/backups", paths->state_dir);
    if (make_folders(*folder))
        return 0;
    const char *state = getenv("XDG_STATE_HOME") ?: "", *home = getenv("HOME") ?: "";
    if (*state == '/' || *home == '/') {
        free(*folder);
        *folder = *state == '/' ? alloc_printf("%s/lund/backups", state)
                                : alloc_printf("%s/.local/state/lund/backups", home);
    }
    if (make_folders(*folder))
        return 0;
    return error_set(error, -EACCES,
                     "Cannot keep the backup's record in %s: %m. Set XDG_STATE_HOME to a folder "
                     "that you can write to.",
                     *folder);
}

static int lock(struct chain *chain, struct error *error)
{
    AUTO_FREE char *folder = NULL;
    int err = find_folder(chain->paths, &folder, error);
    if (err)
        return err;
    chain->record_path = alloc_printf("%s/%s.json", folder, chain->target->key);
    AUTO_FREE char *path = alloc_printf("%s/%s.lock", folder, chain->target->key);
    chain->lock_fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (chain->lock_fd >= 0 && !flock(chain->lock_fd, LOCK_EX | LOCK_NB))
        return 0;
    if (errno == EWOULDBLOCK)
        return error_set(error, -EBUSY,
                         "Another backup to %s is running. Try again when it has ended.",
                         chain->target->name);
    return error_set(error, -EIO, "Cannot lock %s: %m.", path);
}

static char *name_prefix(const struct chain *chain)
{
    return alloc_printf("%s@backup-%s-", chain->volume, chain->target->key);
}

/* The chain's snapshots, the oldest first. */
static int list(const struct chain *chain, json_t **links, struct error *error)
{
    json_auto_t *arguments = json_pack("{ss}", "of", chain->volume), *all = NULL;
    int err = client_call(chain->paths, OPERATION_SNAPSHOT_LIST, arguments, &all, error);
    AUTO_FREE char *prefix = name_prefix(chain);
    *links = json_array();
    size_t i;
    json_t *snapshot;
    json_array_foreach(all, i, snapshot)
        if (!strncmp(text_of(snapshot, "name"), prefix, strlen(prefix)))
            json_array_append(*links, snapshot);
    return err;
}

static struct link link_of(const json_t *snapshot)
{
    struct link link = { .size_bytes = number_of(snapshot, "size_bytes"),
                         .created_at = number_of(snapshot, "created_at") };
    snprintf(link.name, sizeof link.name, "%s", text_of(snapshot, "name"));
    snprintf(link.id, sizeof link.id, "%s", text_of(snapshot, "id"));
    return link;
}

/* An empty value stands for no snapshot, and is always found. */
static bool find(const json_t *links, const char *key, const char *value, struct link *link)
{
    *link = (struct link){};
    for (size_t i = 0; i < json_array_size(links); i++)
        if (text_is(json_array_get(links, i), key, value))
            *link = link_of(json_array_get(links, i));
    return link_exists(link) || !*value;
}

static bool restore(struct chain_state *state, json_t *record, const json_t *links)
{
    const char *base, *next, *stamp;
    json_int_t done_bytes, target_bytes;
    int overwrites;
    json_t *gaps;
    if (json_unpack(record, "{ss ss sI sb so ss sI}", "base", &base, "next", &next, "done_bytes",
                    &done_bytes, "overwrites", &overwrites, "gaps", &gaps, "stamp", &stamp,
                    "target_bytes", &target_bytes) ||
        done_bytes < 0 || done_bytes % BLOCK_BYTES || (!*next && (done_bytes || overwrites)) ||
        !find(links, "id", base, &state->base) || !find(links, "id", next, &state->next))
        return false;
    state->done_bytes = done_bytes;
    state->overwrites = overwrites;
    state->target_bytes = target_bytes;
    gaps_from_json(&state->gaps, gaps);
    snprintf(state->stamp.text, sizeof state->stamp.text, "%s", stamp);
    return true;
}

/* A chain has two snapshots only while the second is being copied. */
static void guess(struct chain *chain, const json_t *links)
{
    size_t count = json_array_size(links);
    chain->is_guessed = true;
    chain->state.base = link_of(json_array_get(links, count > 1 ? count - 2 : 0));
    chain->state.next = link_of(count > 1 ? json_array_get(links, count - 1) : NULL);
}

int chain_open(const struct paths *paths, const char *volume, const struct target *target,
               struct chain **opened, struct error *error)
{
    struct chain *chain = *opened = NEW(struct chain);
    *chain = (struct chain){ .paths = paths, .volume = volume, .target = target, .lock_fd = -1 };
    json_auto_t *links = NULL;
    int err = lock(chain, error) ?: list(chain, &links, error);
    if (err)
        return err;
    json_auto_t *record = json_load_file(chain->record_path, 0, NULL);
    if (restore(&chain->state, record, links))
        return 0;
    guess(chain, links);
    if (argument_text(record, "volume") && !json_array_size(links))
        chain->other_volume = alloc_printf("%s", text_of(record, "volume"));
    return 0;
}

void chain_release(struct chain **chain)
{
    if (!*chain)
        return;
    if ((*chain)->lock_fd >= 0)
        close((*chain)->lock_fd);
    free((*chain)->record_path);
    free((*chain)->other_volume);
    free(*chain);
}

int chain_save(struct chain *chain, struct error *error)
{
    const struct chain_state *state = &chain->state;
    json_auto_t *record =
        json_pack("{so ss ss ss sI sb so ss sI}", "target", text_to_json(chain->target->name),
                  "volume", chain->volume, "base", state->base.id, "next", state->next.id,
                  "done_bytes", (json_int_t)state->done_bytes, "overwrites", state->overwrites,
                  "gaps", gaps_to_json(&state->gaps), "stamp", state->stamp.text, "target_bytes",
                  (json_int_t)state->target_bytes);
    AUTO_FREE char *text = json_dumps(record, JSON_INDENT(2));
    AUTO_FREE char *draft = alloc_printf("%s.new", chain->record_path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600), err = 0;
    /* The second fsync commits the rename, on file systems that keep a journal. If it is lost all
     * the same, the older record only fails to fit the target. */
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || fsync(fd) || rename(draft, chain->record_path) ||
        fsync(fd))
        err = error_set(error, -EIO, "Cannot write %s: %m.", chain->record_path);
    if (fd >= 0)
        close(fd);
    return err;
}

static char *new_name(const struct chain *chain)
{
    char when[24];
    strftime(when, sizeof when, "%Y%m%d-%H%M%S", gmtime(&(time_t){ time(NULL) }));
    AUTO_FREE char *prefix = name_prefix(chain);
    return alloc_printf("%s%s-%06x", prefix, when, arc4random_uniform(1 << 24));
}

int chain_take_snapshot(struct chain *chain, struct link *link, struct error *error)
{
    AUTO_FREE char *name = new_name(chain);
    json_auto_t *arguments = json_pack("{s[s]}", "snapshots", name);
    for (unsigned tries = 0; tries < MAX_TRIES; tries++) {
        json_auto_t *result = NULL, *links = NULL;
        int err = client_call(chain->paths, OPERATION_SNAPSHOT_CREATE, arguments, &result, error);
        if ((err && err != -ECONNRESET) || (err = list(chain, &links, error)))
            return err;
        if (find(links, "name", name, link))
            return 0;
    }
    return error_set(error, -EIO, "lund did not take the snapshot %s; see its log.", name);
}

static int destroy_strays(struct chain *chain, struct error *error)
{
    json_auto_t *links = NULL;
    int err = list(chain, &links, error);
    size_t i;
    json_t *link;
    json_array_foreach(links, i, link) {
        if (text_is(link, "id", chain->state.base.id) || text_is(link, "id", chain->state.next.id))
            continue;
        json_auto_t *arguments = json_pack("{ss}", "snapshot", text_of(link, "name"));
        json_auto_t *result = NULL;
        struct error refusal;
        if (client_call(chain->paths, OPERATION_SNAPSHOT_DESTROY, arguments, &result, &refusal))
            err = error_set(error, -EBUSY, "%s", refusal.text);
    }
    return err;
}

void chain_prune(struct chain *chain)
{
    struct error error;
    for (unsigned tries = 0; tries < MAX_TRIES; tries++)
        if (!destroy_strays(chain, &error))
            return;
    output_line(stderr, "lunctl: An older snapshot is left for the next backup to destroy. %s",
                error.text);
}
