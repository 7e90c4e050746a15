#include "cli/domains.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "common/alloc.h"

enum { MOST_NAMED = 4 };

bool has_named_domains(const json_t *pool)
{
    return json_array_size(json_object_get(pool, "domains"));
}

static void append_exposed(const json_t *pool, struct error *text)
{
    const json_t *domains = json_object_get(pool, "exposed_domains");
    size_t count = json_array_size(domains), named = MIN(count, MOST_NAMED);
    for (size_t i = 0; i < named; i++)
        error_append(text, "%s%s",
                     !i               ? ""
                     : i + 1 == count ? " or "
                                      : ", ",
                     json_string_value(json_array_get(domains, i)));
    if (count > named)
        error_append(text, " or %zu more", count - named);
}

static void append_remedy(const json_t *pool, struct error *text)
{
    const json_t *layout = json_object_get(pool, "surviving_layout");
    struct error options = {};
    if (json_is_object(layout))
        error_append(&options, "--level %s --width %" PRIu64, text_of(layout, "level"),
                     number_of(layout, "width"));

    if (text_is(pool, "exposure_cause", "state"))
        error_append(text, " It will once its drives are back and its data is in place.");
    else if (text_is(pool, "exposure_cause", "cache"))
        error_append(text, " Its write-back cache is all in one domain: add an SSD in another.");
    else if (text_is(pool, "exposure_cause", "order"))
        error_append(
            text,
            " The reason is the order of the drives: spans take them as they are given. It "
            "would if they alternated between the domains%s%s.",
            *options.text ? ", with " : "", options.text);
    else if (!*options.text)
        error_append(text, " That takes drives in more domains.");
    else if (argument_flag(pool, "dry_run"))
        error_append(text, " It would with %s.", options.text);
    else
        error_append(text, " It would after: lunctl pool migrate %s %s", text_of(pool, "name"),
                     options.text);
}

void print_domain_verdict(const json_t *pool, bool named)
{
    struct error text = {};
    size_t count = json_array_size(json_object_get(pool, "exposed_domains"));
    if (argument_flag(pool, "survives_domain_loss")) {
        error_append(&text, "It survives the loss of any one failure domain.");
    } else if (!has_named_domains(pool)) {
        error_append(&text, "It does not survive the loss of a failure domain.");
    } else {
        error_append(&text, "It does not survive the loss of failure domain ");
        append_exposed(pool, &text);
        error_append(&text, ".");
        append_remedy(pool, &text);
    }
    if (!has_named_domains(pool))
        error_append(&text, " Each drive is one by itself.");
    if (count || argument_flag(pool, "survives_domain_loss"))
        output_line(stdout, "%s%s%s", named ? text_of(pool, "name") : "", named ? ": " : "",
                    text.text);
}

void output_drives(json_t *drives, const struct field *fields, const char *if_empty)
{
    bool any = false;
    size_t i, count = 0;
    json_t *drive;
    json_array_foreach(drives, i, drive) {
        if (text_is(drive, "domain", text_of(drive, "path")))
            json_object_del(drive, "domain");
        any |= *text_of(drive, "domain") != '\0';
    }
    while (fields[count].key)
        count++;
    AUTO_FREE struct field *shown = NEW_ARRAY(struct field, count + 1);
    for (struct field *next = shown; fields->key; fields++)
        if (any || strcmp(fields->key, "domain") != 0)
            *next++ = *fields;
    output_list(drives, shown, if_empty);
}
