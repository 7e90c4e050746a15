#include "controller/upkeep/domain_report.h"

#include <stdio.h>

#include "common/operations.h"
#include "drive/domain.h"

json_t *report_domain_at(const char *path, const char *given)
{
    struct drive drive = { 0 };
    snprintf(drive.path, sizeof drive.path, "%s", path);
    domain_name(&drive, given);
    return text_to_json(domain_label(&drive));
}

static json_t *remedy_json(const struct exposure *exposure)
{
    if (!exposure || !exposure->remedy.level)
        return json_null();
    return json_pack("{ss sI}", "level", level_name(exposure->remedy.level), "width",
                     (json_int_t)exposure->remedy.width);
}

static json_t *cause_json(const struct exposure *exposure)
{
    if (!exposure || !exposure->is_exposed)
        return json_null();
    return json_string(exposure->order_is_to_blame   ? "order"
                       : exposure->layout_is_exposed ? "layout"
                       : exposure->cache_is_exposed  ? "cache"
                                                     : "state");
}

void report_exposure(json_t *pool, const struct exposure *exposure)
{
    json_t *named = json_array(), *exposed = json_array();
    for (unsigned i = 0; exposure && i < exposure->count; i++) {
        const struct exposure_domain *domain = &exposure->domains[i];
        if (domain->has_name)
            json_array_append_new(named, text_to_json(domain->label));
        if (domain->is_exposed)
            json_array_append_new(exposed, text_to_json(domain->label));
    }
    // clang-format off
    json_object_update_new(pool, json_pack("{so sb so so so}",
        "domains", named,
        "survives_domain_loss", exposure && !exposure->is_exposed,
        "exposed_domains", exposed,
        "exposure_cause", cause_json(exposure),
        "surviving_layout", remedy_json(exposure)));
    // clang-format on
}
