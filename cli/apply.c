#include "cli/apply.h"

#include "cli/domains.h"
#include "cli/output.h"
#include "cli/plan.h"
#include "cli/reports.h"

const struct operation apply_operation = {
    "apply",
    "Create and adjust pools, volumes and hosts to match a file",
    {
        &(const struct parameter){ "file", PARAMETER_TEXT, "FILE",
                                   "As dump prints it; - is standard input", .positional = true,
                                   .required = true },
        &(const struct parameter){ "dry_run", PARAMETER_FLAG, NULL,
                                   "Show the changes, and make none" },
    },
};

static int make_change(const struct paths *paths, json_t *change, json_t *notes,
                       struct error *error)
{
    enum operation_id id;
    json_auto_t *result = NULL;
    int err = operation_find(text_of(change, "operation"), &id, error)
                  ?: client_call(paths, id, json_object_get(change, "arguments"), &result, error);
    size_t i;
    json_t *user, *warning;
    json_array_foreach(json_object_get(result, "warnings"), i, warning)
        json_array_append_new(
            notes, json_sprintf("%s: %s", text_of(json_object_get(change, "arguments"), "pool"),
                                json_string_value(warning)));
    json_array_foreach(json_object_get(result, "must_reconnect"), i, user)
        json_array_append_new(notes,
                              json_sprintf("%s must reconnect to see the new size of %s.",
                                           json_string_value(user), text_of(result, "name")));
    return err;
}

/* Leaves in the plan only the changes that were made. */
static int carry_out(const struct paths *paths, struct plan *plan, struct error *error)
{
    size_t done;
    json_t *change;
    json_array_foreach(plan->changes, done, change) {
        int err = make_change(paths, change, plan->notes, error);
        if (!err)
            continue;
        error_set(error, err,
                  "Could not %s: %s\nOf %zu changes, %zu had been made. Put that right, and apply "
                  "the file again for the rest.",
                  text_of(change, "description"), error->text, json_array_size(plan->changes),
                  done);
        while (json_array_size(plan->changes) > done)
            json_array_remove(plan->changes, json_array_size(plan->changes) - 1);
        return err;
    }
    return 0;
}

int apply_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    CLEANUP(array_file_release) struct array_file file;
    CLEANUP(plan_release) struct plan plan = {};
    int err = array_file_read(text_of(invocation->arguments, "file"), &file, error)
                  ?: plan_make(&invocation->paths, &file, &plan, error);
    if (err) {
        error_append(error, "\nNo part of the file was applied.");
        return err;
    }

    bool dry_run = argument_flag(invocation->arguments, "dry_run");
    bool matches = !json_array_size(plan.changes);
    if (!dry_run)
        err = carry_out(&invocation->paths, &plan, error);
    size_t i;
    json_t *change;
    json_array_foreach(plan.changes, i, change)
        json_object_del(json_object_get(change, "arguments"), "key");
    if (matches || json_array_size(plan.changes))
        *result = json_pack("{sb sO sO}", "dry_run", dry_run, "changes", plan.changes, "notes",
                            plan.notes);
    return err;
}

void apply_print(const struct invocation *invocation, json_t *result)
{
    json_t *changes = json_object_get(result, "changes"), *item;
    size_t i;
    json_array_foreach(changes, i, item) {
        output_line(stdout, "%s %s.", argument_flag(result, "dry_run") ? "Would" : "Done:",
                    text_of(item, "description"));
        if (json_object_get(item, "layout")) {
            fputs("  ", stdout);
            print_layout(json_object_get(item, "layout"));
        }
        if (has_named_domains(json_object_get(item, "layout"))) {
            fputs("  ", stdout);
            print_domain_verdict(json_object_get(item, "layout"), false);
        }
    }
    if (!json_array_size(changes))
        puts("Nothing to change.");
    json_array_foreach(json_object_get(result, "notes"), i, item)
        output_line(stdout, "%s", json_string_value(item));
}
