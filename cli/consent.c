#include "cli/consent.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/output.h"
#include "common/units.h"

struct warning {
    struct error effect;   /* Follows "This would". */
    struct error question; /* Without its mark. */
};

static void warn_of_destruction(const char *kind, const json_t *victim, struct warning *warning)
{
    const char *name = text_of(victim, "name");
    error_append(&warning->effect, "erase all data in %s", name);
    error_append(&warning->question, "Destroy %s %s and all its data", kind, name);
    if (number_of(victim, "used_bytes"))
        error_append(&warning->question, " (%s in use)",
                     units_size(number_of(victim, "used_bytes")).text);

    uint64_t count = number_of(victim, "snapshots");
    struct error *both[] = { &warning->effect, &warning->question };
    for (size_t i = 0; count && i < ARRAY_COUNT(both); i++)
        error_append(both[i], ", with its %" PRIu64 " snapshot%s", count, count > 1 ? "s" : "");
}

static void warn_of_snapshot_loss(const json_t *snapshot, struct warning *warning)
{
    const char *name = text_of(snapshot, "name");
    error_append(&warning->effect, "erase snapshot %s", name);
    error_append(&warning->question, "Destroy snapshot %s of %s, and free %s", name,
                 units_time(number_of(snapshot, "created_at")).text,
                 units_size(number_of(snapshot, "used_bytes")).text);
}

static void warn_of_rollback(const json_t *snapshot, struct warning *warning)
{
    const char *name = text_of(snapshot, "name");
    int volume_length = strcspn(name, "@");
    error_append(&warning->effect, "lose what %.*s holds that none of its snapshots does",
                 volume_length, name);
    error_append(&warning->question,
                 "Roll %.*s back to %s, and lose what was written since its last snapshot",
                 volume_length, name, units_time(number_of(snapshot, "created_at")).text);
}

static int ask(const struct invocation *invocation, enum operation_id id, struct error *error)
{
    json_t *arguments = invocation->arguments;
    enum operation_id show = argument_text(arguments, "pool")     ? OPERATION_POOL_SHOW
                             : argument_text(arguments, "volume") ? OPERATION_VOLUME_SHOW
                                                                  : OPERATION_SNAPSHOT_SHOW;
    json_auto_t *victim = NULL;
    int err = client_call(&invocation->paths, show, arguments, &victim, error);
    if (err)
        return err;

    struct warning warning = {};
    if (id == OPERATION_SNAPSHOT_ROLLBACK)
        warn_of_rollback(victim, &warning);
    else if (id == OPERATION_SNAPSHOT_DESTROY)
        warn_of_snapshot_loss(victim, &warning);
    else
        warn_of_destruction(show == OPERATION_POOL_SHOW ? "pool" : "volume", victim, &warning);

    if (!isatty(STDIN_FILENO))
        return error_set(error, -ECANCELED,
                         "This would %s, and there is no terminal to ask on. Nothing was changed. "
                         "To go ahead: lunctl %s %s --yes",
                         warning.effect.text, command_spelling(invocation->command).text,
                         text_of(victim, "name"));
    fprintf(stderr, "%s? This cannot be undone.", warning.question.text);
    return output_confirm(error);
}

int consent_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    enum operation_id id = invocation->command->operation - operations;
    int err = argument_flag(invocation->options, "yes") ? 0 : ask(invocation, id, error);
    return err ?: client_call(&invocation->paths, id, invocation->arguments, result, error);
}
