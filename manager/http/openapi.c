#include "manager/http/openapi.h"

#include "manager/http/endpoints.h"
#include "manager/http/results.h"

static json_t *type_of(const struct parameter *parameter)
{
    if (parameter_takes_integer(parameter))
        return json_pack("[ss]", "string", "integer");
    switch (parameter->type) {
    case PARAMETER_FLAG:
        return json_string("boolean");
    case PARAMETER_ADDRESSES:
    case PARAMETER_DOMAINS:
        return json_pack("[ss]", "string", "array");
    default:
        return json_string(parameter_is_list(parameter) ? "array" : "string");
    }
}

static json_t *schema_of(const struct parameter *parameter)
{
    json_t *schema = json_pack("{so ss}", "type", type_of(parameter), "description",
                               parameter->help ?: "The SHA-256 of a passphrase, in hex");
    if (parameter_is_list(parameter) || parameter->type == PARAMETER_ADDRESSES ||
        parameter->type == PARAMETER_DOMAINS)
        json_object_set_new(schema, "items", json_pack("{ss}", "type", "string"));
    if (parameter->type == PARAMETER_SECRET)
        json_object_set_new(schema, "format", json_string("password"));
    if (parameter->choices) {
        json_t *choices = json_array();
        for (const char *const *choice = parameter->choices; *choice; choice++)
            json_array_append_new(choices, json_string(*choice));
        json_object_set_new(schema, "enum", choices);
    }
    return schema;
}

static json_t *query_of(const struct operation *operation)
{
    json_t *list = json_array();
    parameters_for_each(parameter, operation->parameters)
        json_array_append_new(list, json_pack("{ss ss sb so}", "name", parameter->name, "in",
                                              "query", "required", parameter->required, "schema",
                                              schema_of(parameter)));
    return list;
}

static json_t *body_of(const struct endpoint *endpoint)
{
    json_t *properties = json_object(), *required = json_array();
    parameters_for_each(parameter, endpoint->operation->parameters) {
        json_object_set_new(properties, parameter->name, schema_of(parameter));
        if (parameter->required)
            json_array_append_new(required, json_string(parameter->name));
    }
    if (!endpoint->answer)
        json_object_set_new(properties, "confirm",
                            json_pack("{ss ss}", "type", "string", "description",
                                      "If it can lose data: the name of what it is about"));
    if (endpoint->operation->destroys)
        json_array_append_new(required, json_string("confirm"));
    return json_pack("{s{s{s{ss so so sb}}}}", "content", "application/json", "schema", "type",
                     "object", "properties", properties, "required", required,
                     "additionalProperties", false);
}

/* Each takes `schema`. */

static json_t *response(const char *description, json_t *schema)
{
    return json_pack("{ss s{s{so}}}", "description", description, "content", "application/json",
                     "schema", schema);
}

static json_t *envelope(const char *field, json_t *schema)
{
    return json_pack("{ss s[s] s{so}}", "type", "object", "required", field, "properties", field,
                     schema);
}

static json_t *path_item(const struct endpoint *endpoint, const json_t *results)
{
    const struct operation *operation = endpoint->operation;
    /* The description itself is the one answer that is no "result". */
    json_t *answer =
        strcmp(operation->name, "openapi")
            ? envelope("result", json_incref(json_object_get(results, operation->name)))
            : json_pack("{ss}", "type", "object");
    json_t *item =
        json_pack("{ss ss s{so* s{ss}}}", "operationId", operation->name, "summary",
                  operation->summary, "responses", "200", response("It is done.", answer),
                  "default", "$ref", "#/components/responses/error");
    if (operation->only_reads)
        json_object_set_new(item, "parameters", query_of(operation));
    else
        json_object_set_new(item, "requestBody", body_of(endpoint));
    if (!endpoint->role)
        json_object_set_new(item, "security", json_array());
    return json_pack("{so}", operation->only_reads ? "get" : "post", item);
}

json_t *openapi_describe(void)
{
    struct results results = results_describe();
    json_t *paths = json_object();
    struct endpoint endpoint;
    for (size_t i = 0; endpoint_at(i, &endpoint); i++) {
        AUTO_FREE char *path = endpoint_path(&endpoint);
        json_object_set_new(paths, path, path_item(&endpoint, results.by_operation));
    }
    json_decref(results.by_operation);

    json_t *error =
        response("It was refused, or has failed.",
                 envelope("error", json_pack("{ss}", "$ref", "#/components/schemas/ERROR")));
    json_t *components =
        json_pack("{so s{so} s{s{ss ss}}}", "schemas", results.named, "responses", "error", error,
                  "securitySchemes", "token", "type", "http", "scheme", "bearer");
    return json_pack("{ss s{ss ss} s[{s[]}] so so}", "openapi", "3.1.0", "info", "title", "lund",
                     "version", LUND_VERSION, "security", "token", "paths", paths, "components",
                     components);
}
