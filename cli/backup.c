#include "cli/backup.h"

#include <inttypes.h>

#include "cli/backup_pass.h"
#include "cli/interruption.h"
#include "cli/output.h"
#include "common/client.h"
#include "common/units.h"

const struct operation backup_operation = {
    "volume.backup",
    "Copy a volume to a file or an NBD URI: in full at first, then what changed",
    { &(const struct parameter){ "volume", PARAMETER_VOLUME, "VOLUME", "Such as tank/db",
                                 .positional = true, .required = true },
      &(const struct parameter){ "target", PARAMETER_TEXT, "TARGET", "A file or an NBD URI",
                                 .positional = true, .required = true },
      &(const struct parameter){ "full", PARAMETER_FLAG, NULL,
                                 "Make a new full copy, over what the target holds" },
      &(const struct parameter){ "force", PARAMETER_FLAG, NULL,
                                 "With --full: also over a drive of an exported pool" },
      &(const struct parameter){ "quick", PARAMETER_FLAG, NULL,
                                 "Where the target must be compared first, compare only samples" },
      &(const struct parameter){ "verify", PARAMETER_FLAG, NULL,
                                 "Copy nothing; exit with 1 unless the target is a whole copy" } },
};

struct backup {
    const char *volume;
    bool full, force, quick, verify;
    struct image_group group;
    struct target target;
    struct chain *chain;

    const char *check; /* How it came to trust the target. */
    bool is_incremental, resumed, has_begun;
    struct pass_totals totals;
};

static void backup_release(struct backup *backup)
{
    target_release(&backup->target);
    chain_release(&backup->chain);
}

static bool is_new(const struct chain_state *state)
{
    return !link_exists(&state->base) && !link_exists(&state->next);
}

/* A file has the size of one of the snapshots, once anything has been copied to it. */
static bool size_fits(const struct backup *backup)
{
    const struct chain_state *state = &backup->chain->state;
    uint64_t bytes = backup->target.image->size_bytes;
    if (!link_exists(&state->base) && !state->done_bytes)
        return true;
    if (!backup->target.is_file)
        return bytes >= (link_exists(&state->next) ? state->next : state->base).size_bytes;
    return (link_exists(&state->next) && bytes == state->next.size_bytes) ||
           (!state->done_bytes && bytes == state->base.size_bytes);
}

/* -EILSEQ, with a clause that says why, if the target is not what the chain takes it for. */
static int examine(struct backup *backup, struct error *error)
{
    const struct chain_state *state = &backup->chain->state;
    const struct image *image = backup->target.image;
    if (!image)
        return is_new(state) ? 0 : error_set(error, -EILSEQ, "it does not exist");
    if (!size_fits(backup))
        return error_set(error, -EILSEQ, "its size has changed to %" PRIu64 " bytes",
                         image->size_bytes);
    /* Nothing in it would show whether it is still the target that was to be overwritten. */
    if (state->overwrites && !state->done_bytes)
        return error_set(error, -EILSEQ, "that was interrupted at its very start");

    if (!backup->verify && *state->stamp.text &&
        !strcmp(state->stamp.text, target_stamp(&backup->target).text)) {
        backup->check = "times";
        return 0;
    }
    bool only_samples = backup->quick && !backup->chain->is_guessed && !is_new(state) &&
                        state->target_bytes == image->size_bytes;
    backup->check = only_samples ? "samples" : "contents";
    return pass_compare(backup->chain, &backup->target, &backup->group, only_samples,
                        &backup->totals, error);
}

static int refuse_stranger(const struct backup *backup, struct error *error)
{
    const struct chain *chain = backup->chain;
    const char *name = backup->target.name;
    if (!is_new(&chain->state))
        error_set(error, 0, "%s is not the copy of %s that the last backup left: %s.", name,
                  backup->volume, error->text);
    else if (!chain->other_volume)
        error_set(error, 0, "%s holds data, and is no backup of %s.", name, backup->volume);
    else if (strcmp(chain->other_volume, backup->volume) != 0)
        error_set(error, 0, "%s holds a backup of %s.", name, chain->other_volume);
    else
        error_set(error, 0, "%s holds a backup of %s whose snapshot is gone.", name,
                  backup->volume);
    error_append(error, " Nothing was written. To %s a new full copy, run the backup with --full.",
                 backup->target.image ? "overwrite it with" : "make");
    return -EILSEQ;
}

static int check_room(const struct backup *backup, uint64_t bytes, struct error *error)
{
    if (backup->target.is_file || backup->target.image->size_bytes >= bytes)
        return 0;
    return error_set(error, -ENOSPC,
                     "%s has %" PRIu64 " bytes, and %s needs %" PRIu64
                     ". Make it larger, and run the backup again.",
                     backup->target.name, backup->target.image->size_bytes, backup->volume, bytes);
}

/* Copies the chain's next snapshot, which then becomes its base. */
static int copy_next(struct backup *backup, struct error *error)
{
    struct chain_state *state = &backup->chain->state;
    struct target *target = &backup->target;
    backup->has_begun = true;
    state->stamp = (struct stamp){};
    state->target_bytes = target->is_file ? state->next.size_bytes : target->image->size_bytes;
    int err = chain_save(backup->chain, error);
    if (err)
        return err;
    chain_prune(backup->chain);
    err = target_resize(target, state->next.size_bytes, error)
              ?: pass_copy(backup->chain, target, &backup->group, &backup->totals, error);
    if (err) {
        /* The stamp spares the next run a comparison. */
        if (target->is_file && !image_flush(target->image)) {
            state->stamp = target_seal(target);
            chain_save(backup->chain, &(struct error){});
        }
        return err;
    }

    state->base = state->next;
    state->next = (struct link){};
    state->done_bytes = 0;
    state->overwrites = false;
    state->stamp = target_seal(target);
    if (!(err = chain_save(backup->chain, error)))
        chain_prune(backup->chain);
    return err;
}

static int copy_volume(struct backup *backup, bool anew, struct error *error)
{
    struct chain *chain = backup->chain;
    struct link next;
    /* With a record from before it, a snapshot that a kill leaves behind is known for a stray. */
    int err = target_create(&backup->target, error) ?: anew ? 0 : chain_save(chain, error);
    if (err || (err = chain_take_snapshot(chain, &next, error)))
        return err;
    if ((err = check_room(backup, next.size_bytes, error))) {
        chain_prune(chain);
        return err;
    }
    if (anew)
        chain->state = (struct chain_state){ .overwrites = backup->target.image->size_bytes > 0 };
    chain->state.next = next;
    return copy_next(backup, error);
}

static int update(struct backup *backup, struct error *error)
{
    const struct chain_state *state = &backup->chain->state;
    bool is_interrupted = link_exists(&state->next);
    /* The command that began a full copy also resumes it. */
    bool anew = backup->full && (!is_interrupted || link_exists(&state->base));
    int err = anew ? 0 : examine(backup, error);
    if (err == -EILSEQ && !backup->full)
        return refuse_stranger(backup, error);
    if (err && err != -EILSEQ)
        return err;
    anew |= err == -EILSEQ;
    if (anew && !backup->force && (err = target_refuse_label(&backup->target, error)))
        return err;
    if (anew)
        backup->check = "none";
    backup->is_incremental = !anew && link_exists(&state->base);

    if (is_interrupted && !anew) {
        backup->resumed = true;
        output_line(stderr,
                    "lunctl: The last backup was interrupted, so %s is not a whole copy "
                    "yet. Resuming at %s.",
                    backup->target.name, units_size(state->done_bytes).text);
        err = check_room(backup, state->next.size_bytes, error) ?: copy_next(backup, error);
        if (err)
            return err;
    }
    return copy_volume(backup, anew, error);
}

static int verify(struct backup *backup, struct error *error)
{
    const struct chain_state *state = &backup->chain->state;
    if (is_new(state))
        return error_set(error, -ENOENT, "No backup of %s to %s is known.", backup->volume,
                         backup->target.name);
    if (link_exists(&state->next))
        return error_set(error, -EINPROGRESS, "The last backup was interrupted.");
    int err = examine(backup, error);
    return err == -EILSEQ ? refuse_stranger(backup, error) : err;
}

static json_t *report(const struct backup *backup)
{
    const struct chain_state *state = &backup->chain->state;
    bool is_finished = !link_exists(&state->next);
    const struct link *link = is_finished ? &state->base : &state->next;
    const char *kind = backup->verify ? "verify" : backup->is_incremental ? "incremental" : "full";
    return json_pack(
        "{ss so ss sb sb ss sI sI sI ss sI sI sI sI so}", "volume", backup->volume, "target",
        text_to_json(backup->target.name), "kind", kind, "whole", is_finished && !state->gaps.count,
        "resumed", backup->resumed, "snapshot", link->name, "created_at",
        (json_int_t)link->created_at, "size_bytes", (json_int_t)link->size_bytes, "done_bytes",
        (json_int_t)(is_finished ? link->size_bytes : MIN(state->done_bytes, link->size_bytes)),
        "check", backup->check, "compared_bytes", (json_int_t)backup->totals.compared_bytes,
        "copied_bytes", (json_int_t)backup->totals.copied_bytes, "zeroed_bytes",
        (json_int_t)backup->totals.zeroed_bytes, "unreadable_bytes",
        (json_int_t)gaps_bytes(&state->gaps), "unreadable", gaps_to_json(&state->gaps));
}

static int explain_gaps(const struct backup *backup, struct error *error)
{
    const struct gaps *gaps = &backup->chain->state.gaps;
    return error_set(error, -EIO,
                     "%s is not a whole copy: %s of %s could not be read, from byte %" PRIu64
                     " on, and there it keeps what it had. Each backup tries those again. See: "
                     "lunctl volume lost %s",
                     backup->target.name, units_size(gaps_bytes(gaps)).text, backup->volume,
                     gaps->items[0].start, backup->volume);
}

int backup_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    const json_t *arguments = invocation->arguments;
    json_auto_t *volume = NULL;
    CLEANUP(backup_release)
    struct backup backup = {
        .full = argument_flag(arguments, "full"),
        .force = argument_flag(arguments, "force"),
        .quick = argument_flag(arguments, "quick"),
        .verify = argument_flag(arguments, "verify"),
        .group.interrupted = &interrupted,
        .check = "none",
    };
    if (backup.verify && (backup.full || backup.quick))
        return error_set(error, -EINVAL,
                         "--verify compares everything and copies nothing. Leave out --%s.",
                         backup.full ? "full" : "quick");

    if (backup.force && !backup.full)
        return error_set(error, -EINVAL, "--force goes with --full.");

    const struct paths *paths = &invocation->paths;
    struct target *target = &backup.target;
    json_auto_t *question = json_pack("{ss}", "volume", text_of(arguments, "volume"));
    int err = target_name(text_of(arguments, "target"), target, error)
                  ?: client_call(paths, OPERATION_VOLUME_SHOW, question, &volume, error);
    /* It may have been given by its pool's id. */
    backup.volume = text_of(volume, "name");
    err = err ?: chain_open(paths, backup.volume, target, &backup.chain, error);
    if (!err && backup.full)
        err = target_refuse_spares(target, paths, error);
    if (err)
        return err;
    catch_interruptions();
    signal(SIGXFSZ, SIG_IGN);
    err = target_open(target, paths, backup.volume, !backup.verify, &backup.group, error)
              ?: backup.verify ? verify(&backup, error)
                               : update(&backup, error);

    bool is_interrupted = link_exists(&backup.chain->state.next);
    if (!err || (is_interrupted && (backup.has_begun || err == -EINPROGRESS)))
        *result = report(&backup);
    if (err && err != -EILSEQ && is_interrupted)
        error_append(error, " %s is not a whole copy. Run the backup again to resume it.",
                     target->name);
    return err || !backup.chain->state.gaps.count ? err : explain_gaps(&backup, error);
}

void backup_print(const struct invocation *invocation, json_t *result)
{
    if (!argument_flag(result, "whole"))
        return;
    if (!text_is(result, "kind", "verify"))
        output_line(stdout, "Made %s backup: %s copied, %s zeroed.",
                    text_is(result, "kind", "full") ? "a full" : "an incremental",
                    units_size(number_of(result, "copied_bytes")).text,
                    units_size(number_of(result, "zeroed_bytes")).text);
    output_line(stdout, "%s is a whole copy of %s as of %s%s.", text_of(result, "target"),
                text_of(result, "volume"), units_time(number_of(result, "created_at")).text,
                text_is(result, "check", "samples") ? ", as far as samples show" : "");
}
