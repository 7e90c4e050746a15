#include <locale.h>
#include <stdio.h>

#include "cli/command_line.h"
#include "cli/keys.h"
#include "cli/output.h"
#include "common/tally_json.h"

enum { EXIT_DONE, EXIT_REFUSED, EXIT_USAGE };

static int run(const struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command;
    int err = keys_add(invocation, error);
    if (err)
        return err;

    json_auto_t *result = NULL;
    err = command->run ? command->run(invocation, &result, error)
                       : client_call(&invocation->paths, command->operation - operations,
                                     invocation->arguments, &result, error);
    if (result && argument_flag(invocation->options, "json")) {
        json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_SHORT_REALS);
        putchar('\n');
    } else if (result) {
        command->print(invocation, result);
    }
    return err;
}

int main(int argc, char **argv)
{
    /* Tables need to know how wide a character is. Numbers and messages stay as they are. */
    setlocale(LC_CTYPE, "");

    struct error error = {};
    CLEANUP(invocation_release) struct invocation invocation;
    enum verdict verdict = command_line_parse(argc, argv, &invocation, &error);
    bool failed =
        verdict == VERDICT_RUN ? run(&invocation, &error) != 0 : verdict != VERDICT_ANSWERED;

    /* A dump cut short by a full disk must not pass for a whole one. */
    if ((fflush(stdout) || ferror(stdout)) && !failed) {
        error_set(&error, -EIO,
                  "The command was carried out, but its output could not be written: %m.");
        failed = true;
    }
    if (!failed)
        return EXIT_DONE;
    output_line(stderr, "lunctl: %s", error.text);
    return verdict == VERDICT_BAD_USAGE ? EXIT_USAGE : EXIT_REFUSED;
}
