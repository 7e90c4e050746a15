#include "cli/help.h"

#include "common/alloc.h"

enum { TERM_COLUMNS = 24 };

/* "--size SIZE", "--thick", "DRIVE..." */
static char *synopsis(const struct parameter *parameter)
{
    struct spelling spelling = parameter_spelling(parameter);
    if (parameter->positional || parameter->type == PARAMETER_FLAG)
        return alloc_printf("%s%s", spelling.text, parameter_is_list(parameter) ? "..." : "");
    return alloc_printf("%s %s", spelling.text, parameter->placeholder);
}

static void print_parameters(FILE *out, const struct parameter *const *parameters)
{
    parameters_for_each(parameter, parameters) {
        AUTO_FREE char *term = synopsis(parameter);
        fprintf(out, "  %-*s%s\n", TERM_COLUMNS, term, parameter->help);
    }
}

void help_print_commands(FILE *out, const char *noun)
{
    fputs("Usage: lunctl COMMAND [OPTION...]\n\nCommands:\n", out);
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++)
        if (!noun || operation_has_noun(command->operation, noun))
            fprintf(out, "  %-*s%s\n", TERM_COLUMNS, command_spelling(command).text,
                    command->operation->summary);
    fputs("\nOptions of every command:\n", out);
    print_parameters(out, global_options);
    if (!noun)
        fputs("\nTo begin:\n"
              "  lunctl pool create tank --level 6 DRIVE...\n"
              "  lunctl volume create tank/db --size 10G\n"
              "  lunctl attach tank/db\n",
              out);
    fputs("\nSee `lunctl COMMAND --help`, and lunctl(8).\n", out);
}

void help_append_usage(const struct command *command, struct error *error)
{
    error_append(error, "%sUsage: lunctl %s", *error->text ? "\n" : "",
                 command_spelling(command).text);
    struct parameter_list parameters = command_parameters(command);
    parameters_for_each(parameter, parameters.items) {
        AUTO_FREE char *term = synopsis(parameter);
        if (parameter->required || parameter->positional)
            error_append(error, parameter->required ? " %s" : " [%s]", term);
    }
    error_append(error, " [OPTION...]");
}

void help_print_command(FILE *out, const struct command *command)
{
    struct error usage = {};
    help_append_usage(command, &usage);
    fprintf(out, "%s\n%s.\n\n", usage.text, command->operation->summary);
    struct parameter_list parameters = command_parameters(command);
    print_parameters(out, parameters.items);
    print_parameters(out, global_options);
}
