/* Checks requests against the table of operations.c. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "common/address.h"
#include "common/alloc.h"
#include "common/level.h"
#include "common/names.h"
#include "common/operations.h"
#include "common/passphrase.h"
#include "common/units.h"

int operation_find(const char *name, enum operation_id *id, struct error *error)
{
    struct nearest nearest = { .typed = name };
    for (*id = 0; *id < OPERATION_COUNT; (*id)++) {
        if (!strcmp(operations[*id].name, name))
            return 0;
        nearest_offer(&nearest, operations[*id].name);
    }
    error_set(error, -ENOENT, "There is no operation \"%s\".", name_printable(name).text);
    nearest_suggest(&nearest, error);
    return -ENOENT;
}

const struct parameter *operation_parameter(const struct operation *operation, const char *name)
{
    parameters_for_each(parameter, operation->parameters) {
        if (!strcmp(parameter->name, name))
            return parameter;
    }
    return NULL;
}

int drive_name_check(const json_t *drive, struct error *error)
{
    const char *name = json_string_value(drive);
    if (!name)
        return error_set(error, -EINVAL, "A drive's name must be a string.");
    if (!*name)
        return error_set(error, -EINVAL, "A drive's name is empty.");
    if (json_string_length(drive) > DRIVE_PATH_MAX_BYTES)
        return error_set(error, -ENAMETOOLONG,
                         "The drive name \"%s\" is too long. The limit is %d bytes.",
                         name_printable(name).text, DRIVE_PATH_MAX_BYTES);
    for (size_t i = 0; i < json_string_length(drive); i++)
        if ((unsigned char)name[i] < ' ' || name[i] == '\x7f')
            return error_set(error, -EINVAL, "The drive name \"%s\" holds a control character.",
                             name_printable(name).text);
    if (*name != '/' && !strstr(name, "://"))
        return error_set(error, -EINVAL, "The drive \"%s\" needs an absolute path or an NBD URI.",
                         name_printable(name).text);
    return 0;
}

static int check_member(const json_t *member, struct error *error)
{
    if (!json_string_length(member))
        return error_set(error, -EINVAL,
                         "Name a drive by its path, id or serial number, as a string.");
    json_auto_t *valid = json_string(json_string_value(member));
    if (!valid)
        return error_set(error, -EILSEQ, "The drive name \"%s\" is not UTF-8. Use the drive's id.",
                         name_printable(json_string_value(member)).text);
    return 0;
}

static int check_drives(const json_t *drives, int (*check)(const json_t *, struct error *),
                        struct error *error)
{
    size_t count = json_array_size(drives);
    if (!count)
        return error_set(error, -EINVAL, "It must be an array of one or more drives.");
    if (count > POOL_MAX_DRIVES)
        return error_set(error, -E2BIG,
                         "%zu drives are too many. A pool has at most %d for data and %d as cache.",
                         count, POOL_MAX_DATA_DRIVES, POOL_MAX_CACHE_DRIVES);
    int err = 0;
    for (size_t i = 0; i < count && !err; i++)
        err = check(json_array_get(drives, i), error);
    return err;
}

static int check_snapshots(const json_t *snapshots, struct error *error)
{
    size_t count = json_array_size(snapshots);
    if (!count)
        return error_set(error, -EINVAL, "It must be an array of one or more snapshots.");
    if (count > MAX_SNAPSHOTS_AT_ONCE)
        return error_set(error, -E2BIG, "%zu snapshots are too many. The limit is %d at once.",
                         count, MAX_SNAPSHOTS_AT_ONCE);
    int err = 0;
    for (size_t i = 0; i < count && !err; i++)
        err = name_parse_snapshot(json_string_value(json_array_get(snapshots, i)) ?: "",
                                  &(struct volume_name){}, error);
    return err;
}

/* Keeps `ranges` sorted, and free of repeats. */
static int insert_range(json_t *ranges, const char *text, struct error *error)
{
    struct address_range range;
    int err = address_parse(text, &range, error);
    if (err)
        return err;

    struct address_text spelled = address_format(&range);
    size_t place = 0;
    int order = 1;
    while (place < json_array_size(ranges) &&
           (order = strcmp(spelled.text, json_string_value(json_array_get(ranges, place)))) > 0)
        place++;
    if (order && json_array_size(ranges) == HOST_MAX_RANGES)
        return error_set(error, -E2BIG,
                         "A host has at most %d addresses or ranges. Use a range for neighbours, "
                         "or a second host.",
                         HOST_MAX_RANGES);
    if (order)
        json_array_insert_new(ranges, place, json_string(spelled.text));
    return 0;
}

static int insert_ranges(json_t *ranges, const json_t *list, struct error *error)
{
    if (!json_is_string(list))
        return error_set(error, -EINVAL, "It must be a string, or an array of strings.");
    AUTO_FREE char *words = alloc_printf("%s", json_string_value(list));
    int err = 0;
    for (char *rest = words, *word; !err && (word = strsep(&rest, ", \t\r\n"));)
        err = *word ? insert_range(ranges, word, error) : 0;
    return err;
}

static int check_addresses(const json_t *value, json_t **checked, struct error *error)
{
    json_auto_t *ranges = json_array();
    int err = json_is_array(value) ? 0 : insert_ranges(ranges, value, error);
    for (size_t i = 0; i < json_array_size(value) && !err; i++)
        err = insert_ranges(ranges, json_array_get(value, i), error);
    if (!err && !json_array_size(ranges))
        return error_set(error, -EINVAL, "Give an address or a range, such as 192.0.2.0/24.");
    if (!err)
        *checked = json_incref(ranges);
    return err;
}

static int check_domain(const char *text, json_t **checked, struct error *error)
{
    bool is_default = !strcasecmp(text, DEFAULT_DOMAIN);
    int err = name_check_domain(text, error);
    if (!err)
        *checked = json_string(is_default ? DEFAULT_DOMAIN : text);
    return err;
}

static int append_domains(json_t *domains, const json_t *list, struct error *error)
{
    if (!json_is_string(list))
        return error_set(error, -EINVAL, "It must be a string, or an array of strings.");
    AUTO_FREE char *words = alloc_printf("%s", json_string_value(list));
    for (char *rest = words, *word; (word = strsep(&rest, ","));) {
        json_t *domain;
        int err = check_domain(word + strspn(word, " "), &domain, error);
        if (err)
            return err;
        json_array_append_new(domains, domain);
    }
    return 0;
}

static int check_domains(const json_t *value, json_t **checked, struct error *error)
{
    json_auto_t *domains = json_array();
    int err = json_array_size(value) ? 0 : append_domains(domains, value, error);
    for (size_t i = 0; i < json_array_size(value) && !err; i++)
        err = append_domains(domains, json_array_get(value, i), error);
    if (!err)
        *checked = json_incref(domains);
    return err;
}

static int check_domain_count(const json_t *arguments, struct error *error)
{
    size_t domains = json_array_size(json_object_get(arguments, "domain"));
    size_t drives = json_array_size(json_object_get(arguments, "drives"));
    if (!domains || domains == drives || (domains == 1 && drives))
        return 0;
    return error_set(
        error, -EINVAL,
        "%zu domain%s given for %zu drive%s. Give one for all the drives, or one for each.",
        domains, domains == 1 ? " is" : "s are", drives, drives == 1 ? "" : "s");
}

int keep_check(uint64_t count, struct error *error)
{
    if (count < VOLUME_MAX_SNAPSHOTS)
        return 0;
    return error_set(error, -ERANGE,
                     "The schedules would keep %" PRIu64 " snapshots. The limit is %d, since a "
                     "volume has %d at most and a new one comes before the oldest goes.",
                     count, VOLUME_MAX_SNAPSHOTS - 1, VOLUME_MAX_SNAPSHOTS);
}

static int parse_keep(const char *text, uint64_t *count, struct error *error)
{
    return units_parse_count(text, count, error) ?: keep_check(*count, error);
}

/* As in "WriteBack" for "write-back". */
static bool spells(const char *text, const char *choice)
{
    for (;; text++, choice++) {
        text += strspn(text, "-_ ");
        choice += strspn(choice, "-");
        if (tolower((unsigned char)*text) != *choice)
            return false;
        if (!*text)
            return true;
    }
}

static int check_choice(const char *const *choices, const char *text, json_t **checked,
                        struct error *error)
{
    error_set(error, -EINVAL, "\"%s\" is not a choice here. Use", name_printable(text).text);
    for (const char *const *choice = choices; *choice; choice++) {
        if (spells(text, *choice)) {
            *checked = json_string(*choice);
            return 0;
        }
        error_append(error, " %s%s", *choice, !choice[1] ? "." : choice[2] ? "," : " or");
    }
    return -EINVAL;
}

static int check_level(const char *text, json_t **checked, struct error *error)
{
    enum raid_level level;
    int err = level_parse(name_printable(text).text, &level, error);
    if (!err)
        *checked = json_string(level_name(level));
    return err;
}

static int check_number(int (*parse)(const char *, uint64_t *, struct error *), const char *text,
                        json_t **checked, struct error *error)
{
    uint64_t number;
    int err = parse(text, &number, error);
    if (!err)
        *checked = json_integer(number);
    return err;
}

static int check_host(const char *text, struct error *error)
{
    if (!strcmp(text, "local"))
        return error_set(error, -EINVAL,
                         "No host is named \"local\": that stands for the clients of Unix sockets, "
                         "which need no grant.");
    return name_check("host", text, error);
}

static int check_secret(const char *text, struct error *error)
{
    AUTO_WIPE struct passphrase passphrase;
    if (passphrase_parse(text, &passphrase))
        return error_set(error, -EINVAL, "It must be the SHA-256 of the passphrase, in hex.");
    return 0;
}

static int check_text(const struct parameter *parameter, const char *text, json_t **checked,
                      struct error *error)
{
    int err = 0;
    switch (parameter->type) {
    case PARAMETER_LEVEL:
        return check_level(text, checked, error);
    case PARAMETER_CHOICE:
        return check_choice(parameter->choices, text, checked, error);
    case PARAMETER_DOMAIN:
        return check_domain(text, checked, error);
    case PARAMETER_COUNT:
        return check_number(units_parse_count, text, checked, error);
    case PARAMETER_KEEP:
        return check_number(parse_keep, text, checked, error);
    case PARAMETER_SIZE:
        return check_number(units_parse_size, text, checked, error);
    case PARAMETER_RATE:
        return check_number(units_parse_rate, text, checked, error);
    case PARAMETER_PERCENT:
        return check_number(units_parse_percent, text, checked, error);
    case PARAMETER_DAYS:
        return check_number(units_parse_days, text, checked, error);
    case PARAMETER_NEW_SIZE:
        /* The real size is not known yet, so try one from which no valid step can fail. */
        err =
            units_parse_new_size(text, strchr(text, '-') ? INT64_MAX : 0, &(uint64_t){ 0 }, error);
        break;
    case PARAMETER_POOL:
        err = name_check("pool", text, error);
        break;
    case PARAMETER_VOLUME:
        err = name_parse_volume(text, &(struct volume_name){}, error);
        break;
    case PARAMETER_SNAPSHOT:
        err = name_parse_snapshot(text, &(struct volume_name){}, error);
        break;
    case PARAMETER_LUN:
        err = name_parse_lun(text, &(struct volume_name){}, error);
        break;
    case PARAMETER_SCOPE:
        err = strchr(text, '/') ? name_parse_volume(text, &(struct volume_name){}, error)
                                : name_check("pool", text, error);
        break;
    case PARAMETER_SECRET:
        err = check_secret(text, error);
        break;
    case PARAMETER_HOST:
        err = check_host(text, error);
        break;
    default:
        assert(parameter->type == PARAMETER_TEXT);
    }
    if (!err)
        *checked = json_string_nocheck(text);
    return err;
}

int parameter_check(const struct parameter *parameter, json_t *value, json_t **checked,
                    struct error *error)
{
    enum parameter_type type = parameter->type;
    if (type == PARAMETER_ADDRESSES)
        return check_addresses(value, checked, error);
    if (type == PARAMETER_DOMAINS)
        return check_domains(value, checked, error);
    if (type == PARAMETER_FLAG || type == PARAMETER_MEMBER || parameter_is_list(parameter)) {
        int err = 0;
        if (type == PARAMETER_SNAPSHOTS)
            err = check_snapshots(value, error);
        else if (parameter_is_list(parameter))
            err = check_drives(value, type == PARAMETER_DRIVES ? drive_name_check : check_member,
                               error);
        else if (type == PARAMETER_MEMBER)
            err = check_member(value, error);
        else if (!json_is_boolean(value))
            err = error_set(error, -EINVAL, "It must be true or false.");
        if (!err)
            *checked = json_deep_copy(value);
        return err;
    }

    bool textual = !parameter_takes_integer(parameter);
    if (json_is_integer(value) && !textual) {
        if (json_integer_value(value) < 0)
            return error_set(error, -EINVAL, "It must not be negative.");
        json_auto_t *digits = json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return check_text(parameter, json_string_value(digits), checked, error);
    }
    if (!json_is_string(value))
        return error_set(error, -EINVAL, "It must be a string%s.", textual ? "" : " or an integer");
    return check_text(parameter, json_string_value(value), checked, error);
}

static int refuse_unknown(const struct operation *operation, const char *name, struct error *error)
{
    struct nearest nearest = { .typed = name };
    parameters_for_each(parameter, operation->parameters)
        nearest_offer(&nearest, parameter->name);
    error_set(error, -EINVAL, "%s has no argument \"%s\".", operation->name,
              name_printable(name).text);
    nearest_suggest(&nearest, error);
    return -EINVAL;
}

int operation_check(const struct operation *operation, json_t *arguments, json_t **checked,
                    struct error *error)
{
    if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        return error_set(error, -EINVAL, "The arguments must be an object.");

    json_auto_t *result = json_object();
    const char *name;
    json_t *value;
    json_object_foreach(arguments, name, value) {
        const struct parameter *parameter = operation_parameter(operation, name);
        if (!parameter)
            return refuse_unknown(operation, name, error);
        if (json_is_null(value))
            continue;
        int err = parameter_check(parameter, value, &value, error);
        if (err)
            return error_set(error, err, "Argument \"%s\": %s", name, error->text);
        json_object_set_new(result, name, value);
    }

    parameters_for_each(parameter, operation->parameters) {
        if (parameter->required && !json_object_get(result, parameter->name))
            return error_set(error, -EINVAL, "%s needs the argument \"%s\".", operation->name,
                             parameter->name);
    }
    int err = check_domain_count(result, error);
    if (!err)
        *checked = json_incref(result);
    return err;
}

bool argument_flag(const json_t *arguments, const char *name)
{
    return json_is_true(json_object_get(arguments, name));
}

const char *argument_text(const json_t *arguments, const char *name)
{
    return json_string_value(json_object_get(arguments, name));
}

uint64_t argument_number(const json_t *arguments, const char *name, uint64_t otherwise)
{
    const json_t *value = json_object_get(arguments, name);
    return value ? (uint64_t)json_integer_value(value) : otherwise;
}

const char *argument_domain(const json_t *arguments, size_t index)
{
    const json_t *value = json_object_get(arguments, "domain");
    const char *name = json_string_value(json_array_get(value, index) ?: json_array_get(value, 0) ?: value);
    return name && strcmp(name, DEFAULT_DOMAIN) != 0 ? name : "";
}

json_t *text_to_json(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;

    AUTO_FREE char *ascii = alloc_printf("%s", text);
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(ascii);
}
