#include "cli/keys.h"

#include <openssl/ui.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/passphrase.h"

/* A terminal passes on no longer line. */
enum { MAX_TYPED_BYTES = 4095 };

static void set_argument(json_t *arguments, const char *name, const struct passphrase *passphrase)
{
    struct passphrase_text text;
    passphrase_format(passphrase, &text);
    json_object_set_new(arguments, name, json_string(text.text));
    explicit_bzero(&text, sizeof text);
}

int keys_read_file(const char *path, json_t *arguments, const char *name, struct error *error)
{
    AUTO_WIPE struct passphrase passphrase;
    int err = passphrase_read_file(path, &passphrase, error);
    if (err)
        error_append(error, " Nothing was changed.");
    else
        set_argument(arguments, name, &passphrase);
    return err;
}

/* Without echo, which comes back also after Ctrl-C. */
static int ask(const char *prompt, struct passphrase *passphrase, struct error *error)
{
    secrets_forbid_dumps();
    char line[MAX_TYPED_BYTES + 1] = "";
    UI *terminal = UI_new();
    bool typed = terminal &&
                 UI_add_input_string(terminal, prompt, 0, line, 0, MAX_TYPED_BYTES) > 0 &&
                 UI_process(terminal) == 0;
    UI_free(terminal);
    int err = typed ? passphrase_from_bytes(line, strlen(line), passphrase) : -ECANCELED;
    explicit_bzero(line, sizeof line);
    return err ? error_set(error, err, "No passphrase was given. Nothing was changed.") : 0;
}

struct key_source {
    const char *argument, *option;
    const char *prompt;
    bool is_new;
};

static int add_key(const struct invocation *invocation, const struct key_source *source,
                   struct error *error)
{
    const char *path = argument_text(invocation->options, source->option);
    if (path)
        return keys_read_file(path, invocation->arguments, source->argument, error);
    if (!isatty(STDIN_FILENO))
        return error_set(error, -ENOTTY,
                         "There is no terminal to ask for a passphrase on. Nothing was changed. "
                         "Add %s FILE.",
                         parameter_spelling(&(struct parameter){ source->option }).text);

    AUTO_WIPE struct passphrase first, second;
    AUTO_FREE char *prompt =
        alloc_printf("%s for pool %s: ", source->prompt, text_of(invocation->arguments, "pool"));
    int err = ask(prompt, &first, error);
    if (!err && source->is_new) {
        err = ask("The same again: ", &second, error);
        if (!err && memcmp(&first, &second, sizeof first) != 0)
            return error_set(error, -EINVAL, "The two passphrases differ. Nothing was changed.");
    }
    if (!err)
        set_argument(invocation->arguments, source->argument, &first);
    return err;
}

int keys_add(const struct invocation *invocation, struct error *error)
{
    static const struct key_source first = { "key", "key_file", "New passphrase", true },
                                   current = { "key", "key_file", "Passphrase" },
                                   next = { "new_key", "new_key_file", "New passphrase", true };
    const char *name = invocation->command->operation->name;
    bool has_file = argument_text(invocation->options, "key_file");
    bool encrypts = argument_flag(invocation->options, "encrypt") &&
                    !argument_flag(invocation->arguments, "dry_run");

    if (!strcmp(name, "pool.create") && (has_file || encrypts))
        return add_key(invocation, &first, error);
    if ((!strcmp(name, "pool.import") && has_file) || !strcmp(name, "pool.unlock"))
        return add_key(invocation, &current, error);
    if (!strcmp(name, "pool.rekey"))
        return add_key(invocation, &current, error) ?: add_key(invocation, &next, error);
    return 0;
}
