#include "cli/command_line.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/help.h"
#include "common/alloc.h"
#include "common/names.h"

struct option {
    char *name;        /* "--size" */
    const char *value; /* NULL if none was given. */
    size_t place;      /* How many words came before it. */
};

/* The arguments, sorted into their two kinds. */
struct line {
    char **words;
    struct option *options;
    size_t word_count, option_count;
    size_t words_taken;
};

static void line_release(struct line *line)
{
    for (size_t i = 0; i < line->option_count; i++)
        free(line->options[i].name);
    free(line->options);
    free(line->words);
}

/* "" at the end. */
static const char *peek_word(const struct line *line, size_t ahead)
{
    size_t index = line->words_taken + ahead;
    return index < line->word_count ? line->words[index] : "";
}

static bool has_words(const struct line *line)
{
    return line->words_taken < line->word_count;
}

static bool has_option(const struct line *line, const char *name)
{
    for (size_t i = 0; i < line->option_count; i++)
        if (!strcmp(line->options[i].name, name))
            return true;
    return false;
}

static const struct parameter *option_among(const struct parameter *const *parameters,
                                            const char *name)
{
    parameters_for_each(parameter, parameters) {
        if (!parameter->positional && parameter->type != PARAMETER_SECRET &&
            !strcmp(parameter_spelling(parameter).text, name))
            return parameter;
    }
    return NULL;
}

/* The command is not known yet, but all that share an option agree on this. */
static bool takes_value(const char *name)
{
    const struct parameter *parameter = option_among(global_options, name);
    for (size_t i = 0; i < COMMAND_COUNT && !parameter; i++)
        parameter = option_among(commands[i].operation->parameters, name)
                        ?: option_among(commands[i].own_options, name);
    return parameter && parameter->type != PARAMETER_FLAG;
}

static struct line split(int argc, char **argv)
{
    struct line line = { NEW_ARRAY(char *, argc), NEW_ARRAY(struct option, argc) };
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        const char *text = !strcmp(argv[i], "-h")   ? "--help"
                           : !strcmp(argv[i], "-y") ? "--yes"
                                                    : argv[i];
        if (options_ended || text[0] != '-' || !text[1]) {
            line.words[line.word_count++] = argv[i];
        } else if (!strcmp(text, "--")) {
            options_ended = true;
        } else {
            size_t length = strcspn(text, "=");
            struct option *option = &line.options[line.option_count++];
            option->name = alloc_printf("%.*s", (int)length, text);
            option->place = line.word_count;
            if (text[length])
                option->value = text + length + 1;
            else if (takes_value(text) && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
                option->value = argv[++i];
        }
    }
    return line;
}

static const struct command *find_command(const char *first, const char *second)
{
    AUTO_FREE char *both = alloc_printf("%s %s", first, second);
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        struct spelling spelling = command_spelling(command);
        if (!strcmp(spelling.text, strchr(spelling.text, ' ') ? both : first))
            return command;
    }
    return NULL;
}

static bool is_noun(const char *word)
{
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (operation_has_noun(commands[i].operation, word))
            return true;
    return false;
}

static void suggest_command(const char *first, const char *second, struct error *error)
{
    /* "create volume", or "volume attach". */
    const struct command *swapped = find_command(second, first);
    if (swapped) {
        error_append(error, " Did you mean \"%s\"?", command_spelling(swapped).text);
        return;
    }

    struct spelling spellings[COMMAND_COUNT];
    struct nearest noun = { .typed = first }, verb = { .typed = *second ? second : "list" };
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        spellings[i] = command_spelling(&commands[i]);
        *strchrnul(spellings[i].text, ' ') = '\0';
        nearest_offer(&noun, spellings[i].text);
    }
    if (!nearest_is_close(&noun))
        return;
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        const char *dot = strchr(commands[i].operation->name, '.');
        if (dot && operation_has_noun(commands[i].operation, noun.word))
            nearest_offer(&verb, dot + 1);
    }
    if (nearest_is_close(&verb))
        error_append(error, " Did you mean \"%s %s\"?", noun.word, verb.word);
    else if (noun.distance || !verb.word)
        nearest_suggest(&noun, error);
}

/* For a line that names no command. */
static enum verdict offer_commands(const struct line *line, bool wants_help, struct error *error)
{
    const char *first = peek_word(line, 0), *second = peek_word(line, 1);
    bool known_noun = is_noun(first);
    if (!*first || (known_noun && !*second)) {
        help_print_commands(wants_help ? stdout : stderr, known_noun ? first : NULL);
        error_set(error, -EINVAL, "Name a command.");
        return wants_help ? VERDICT_ANSWERED : VERDICT_BAD_USAGE;
    }

    error_set(error, -EINVAL, "There is no command \"%s%s%s\".", name_printable(first).text,
              known_noun ? " " : "", known_noun ? name_printable(second).text : "");
    suggest_command(first, second, error);
    error_append(error, " See: lunctl %s%s--help", known_noun ? first : "", known_noun ? " " : "");
    return VERDICT_BAD_USAGE;
}

static int refuse_option(const struct command *command, const char *name, struct error *error)
{
    struct parameter_list own = command_parameters(command);
    const struct parameter *const *lists[] = { own.items, global_options };
    struct spelling best = {};
    struct nearest nearest = { .typed = name + strspn(name, "-") };
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++) {
        parameters_for_each(parameter, lists[i]) {
            if (!parameter->positional)
                nearest_offer(&nearest, parameter->name);
            if (nearest.word == parameter->name)
                best = parameter_spelling(parameter);
        }
    }
    error_set(error, -EINVAL, "%s has no option %s.", command_spelling(command).text,
              name_printable(name).text);
    if (nearest_is_close(&nearest))
        error_append(error, " Did you mean %s?", best.text);
    return -EINVAL;
}

/* NULL if it is neither yes nor no. */
static json_t *flag_value(const char *text)
{
    if (!text || !strcasecmp(text, "yes") || !strcasecmp(text, "true"))
        return json_true();
    return !strcasecmp(text, "no") || !strcasecmp(text, "false") ? json_false() : NULL;
}

static int take_option(const struct option *option, struct invocation *invocation,
                       struct error *error)
{
    const struct command *command = invocation->command;
    const struct parameter *parameter = option_among(command->operation->parameters, option->name);
    json_t *values = parameter ? invocation->arguments : invocation->options;
    parameter = parameter ?: option_among(command->own_options, option->name) ?: option_among(global_options, option->name);
    if (!parameter)
        return refuse_option(command, option->name, error);

    bool is_flag = parameter->type == PARAMETER_FLAG;
    json_auto_t *value = is_flag ? flag_value(option->value) : json_string_nocheck(option->value);
    if (!value && is_flag)
        return error_set(error, -EINVAL, "%s takes no value but yes or no.", option->name);
    if (!value)
        return error_set(error, -EINVAL, "%s needs a value: %s.", option->name,
                         parameter->placeholder);

    json_t *earlier = json_object_get(values, parameter->name);
    if (earlier && parameter->type == PARAMETER_ADDRESSES) {
        AUTO_FREE char *both = alloc_printf("%s,%s", json_string_value(earlier), option->value);
        json_object_set_new(values, parameter->name, json_string_nocheck(both));
        return 0;
    }
    if (earlier && !json_equal(earlier, value) && parameter->type != PARAMETER_DOMAINS)
        return error_set(error, -EINVAL, "%s is given twice, with different values.", option->name);
    json_object_set(values, parameter->name, value);
    return 0;
}

/* `pool import` starts with a pool or with a drive, and "d0" could be either. */
static bool is_drive(const char *word)
{
    struct stat status;
    return strpbrk(word, "/:") ||
           (!stat(word, &status) &&
            (S_ISBLK(status.st_mode) || (uint64_t)status.st_size >= DRIVE_MIN_BYTES));
}

static int take_operands(struct line *line, struct invocation *invocation, struct error *error)
{
    const struct operation *operation = invocation->command->operation;
    parameters_for_each(parameter, operation->parameters) {
        if (!parameter->positional || !has_words(line))
            break;
        if (parameter_is_list(parameter)) {
            json_t *names = json_array();
            while (has_words(line))
                json_array_append_new(names, json_string_nocheck(line->words[line->words_taken++]));
            json_object_set_new(invocation->arguments, parameter->name, names);
        } else if (parameter->required || !operation_parameter(operation, "drives") ||
                   !is_drive(peek_word(line, 0))) {
            json_object_set_new(invocation->arguments, parameter->name,
                                json_string_nocheck(line->words[line->words_taken++]));
        }
    }

    if (has_words(line))
        return error_set(error, -EINVAL, "\"%s\" is one argument too many.",
                         name_printable(peek_word(line, 0)).text);
    struct parameter_list parameters = command_parameters(invocation->command);
    parameters_for_each(parameter, parameters.items) {
        if (parameter->required && !json_object_get(invocation->arguments, parameter->name))
            return error_set(error, -EINVAL, "%s is missing.", parameter_spelling(parameter).text);
    }
    return 0;
}

static bool is_domain(const struct option *option)
{
    return !strcmp(option->name, "--domain");
}

/* Each --domain is for the drives that follow it, which are the last words. If there is only one,
 * it may also stand after them all. */
static int deal_domains(const struct line *line, json_t *arguments, struct error *error)
{
    if (!json_object_get(arguments, "domain"))
        return 0;
    size_t first = line->word_count - json_array_size(json_object_get(arguments, "drives"));
    size_t count = 0, next = first;
    for (size_t i = 0; i < line->option_count; i++)
        count += is_domain(&line->options[i]);

    json_auto_t *domains = json_array();
    const struct option *current = NULL;
    for (size_t i = 0; i <= line->option_count; i++) {
        const struct option *option = i < line->option_count ? &line->options[i] : NULL;
        if (option && !is_domain(option))
            continue;
        size_t end = option ? MAX(option->place, first) : line->word_count;
        if (option && count == 1 && (end == first || end == line->word_count))
            return 0;
        if (current && end == next)
            return error_set(error, -EINVAL,
                             "No drive follows --domain %s. Put each --domain before its drives.",
                             name_printable(current->value).text);
        for (; next < end; next++)
            json_array_append_new(domains,
                                  json_string_nocheck(current ? current->value : DEFAULT_DOMAIN));
        current = option;
    }
    json_object_set(arguments, "domain", domains);
    return 0;
}

/* What is not a path may be an id or a serial number, and lund decides. */
static int members_append(json_t *members, const char *name, struct error *error)
{
    struct stat status;
    if (strchr(name, '/') || (!stat(name, &status) && !S_ISDIR(status.st_mode)))
        return drives_append(members, name, error);
    json_array_append_new(members, json_string_nocheck(name));
    return 0;
}

/* Gives the value anew, with the paths of drives made absolute. */
static int resolve_paths(const struct parameter *parameter, json_t *value, json_t **resolved,
                         struct error *error)
{
    json_auto_t *names = json_array();
    int err = 0;
    if (parameter->type == PARAMETER_MEMBER) {
        err = members_append(names, json_string_value(value), error);
        value = json_array_get(names, 0);
    } else if (parameter->type == PARAMETER_DRIVES || parameter->type == PARAMETER_MEMBERS) {
        for (size_t i = 0; i < json_array_size(value) && !err; i++)
            err = (parameter->type == PARAMETER_DRIVES ? drives_append : members_append)(
                names, json_string_value(json_array_get(value, i)), error);
        value = names;
    }
    *resolved = json_incref(value);
    return err;
}

static int check_value(const struct parameter *parameter, json_t *arguments, struct error *error)
{
    json_t *value = json_object_get(arguments, parameter->name), *checked;
    if (!value)
        return 0;

    json_auto_t *resolved = NULL;
    int err = resolve_paths(parameter, value, &resolved, error)
                  ?: parameter_check(parameter, resolved, &checked, error);
    if (!err)
        json_object_set_new(arguments, parameter->name, checked);
    else if (!parameter->positional)
        error_set(error, err, "%s: %s", parameter_spelling(parameter).text, error->text);
    return err;
}

static enum verdict take_arguments(struct line *line, struct invocation *invocation,
                                   struct error *error)
{
    int err = 0;
    for (size_t i = 0; i < line->option_count && !err; i++)
        err = take_option(&line->options[i], invocation, error);
    err = err ?: take_operands(line, invocation, error);
    if (!err && operation_parameter(invocation->command->operation, "drives"))
        err = deal_domains(line, invocation->arguments, error);
    if (err) {
        help_append_usage(invocation->command, error);
        return VERDICT_BAD_USAGE;
    }

    parameters_for_each(parameter, invocation->command->operation->parameters)
        err = err ?: check_value(parameter, invocation->arguments, error);
    err =
        err ?: paths_resolve(argument_text(invocation->options, "dir"), &invocation->paths, error);
    return err ? VERDICT_BAD_VALUE : VERDICT_RUN;
}

enum verdict command_line_parse(int argc, char **argv, struct invocation *invocation,
                                struct error *error)
{
    *invocation = (struct invocation){ .arguments = json_object(), .options = json_object() };
    CLEANUP(line_release) struct line line = split(argc, argv);
    if (has_option(&line, "--version")) {
        puts("lunctl " LUND_VERSION);
        return VERDICT_ANSWERED;
    }

    line.words_taken = !strcmp(peek_word(&line, 0), "help");
    bool wants_help = line.words_taken || has_option(&line, "--help");
    invocation->command = find_command(peek_word(&line, 0), peek_word(&line, 1));
    if (!invocation->command)
        return offer_commands(&line, wants_help, error);
    if (wants_help) {
        help_print_command(stdout, invocation->command);
        return VERDICT_ANSWERED;
    }
    line.words_taken += strchr(invocation->command->operation->name, '.') ? 2 : 1;
    return take_arguments(&line, invocation, error);
}

void invocation_release(struct invocation *invocation)
{
    json_decref(invocation->arguments);
    json_decref(invocation->options);
}
