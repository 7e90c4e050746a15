#include "manager/http/openapi.h"

#include "manager/http/endpoints.h"

static json_t *type_of(const struct parameter *parameter)
{
    switch (parameter->type) {
    case PARAMETER_FLAG:
        return json_string("boolean");
    case PARAMETER_COUNT:
    case PARAMETER_SIZE:
    case PARAMETER_RATE:
    case PARAMETER_PERCENT:
    case PARAMETER_DAYS:
    case PARAMETER_NEW_SIZE:
    case PARAMETER_KEEP:
    case PARAMETER_LEVEL:
        return json_pack("[ss]", "string", "integer");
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
                                      "If it would lose data: the name of what it is about"));
    if (endpoint->operation->destroys)
        json_array_append_new(required, json_string("confirm"));
    return json_pack("{s{s{s{ss so so sb}}}}", "content", "application/json", "schema", "type",
                     "object", "properties", properties, "required", required,
                     "additionalProperties", false);
}

static json_t *path_item(const struct endpoint *endpoint)
{
    const struct operation *operation = endpoint->operation;
    json_t *item =
        json_pack("{ss ss s{s{ss} s{ss}}}", "operationId", operation->name, "summary",
                  operation->summary, "responses", "200", "$ref", "#/components/responses/result",
                  "default", "$ref", "#/components/responses/error");
    if (operation->only_reads)
        json_object_set_new(item, "parameters", query_of(operation));
    else
        json_object_set_new(item, "requestBody", body_of(endpoint));
    if (!endpoint->role)
        json_object_set_new(item, "security", json_array());
    return json_pack("{so}", operation->only_reads ? "get" : "post", item);
}

/* Takes `schema`, which is that of the one field. */
static json_t *response(const char *description, const char *field, json_t *schema)
{
    return json_pack("{ss s{s{s{ss s[s] s{so}}}}}", "description", description, "content",
                     "application/json", "schema", "type", "object", "required", field,
                     "properties", field, schema);
}

json_t *openapi_describe(void)
{
    json_t *paths = json_object();
    struct endpoint endpoint;
    for (size_t i = 0; endpoint_at(i, &endpoint); i++) {
        AUTO_FREE char *path = endpoint_path(&endpoint);
        json_object_set_new(paths, path, path_item(&endpoint));
    }
    json_t *error =
        json_pack("{ss s[s] s{s{ss} s{ss}}}", "type", "object", "required", "message", "properties",
                  "message", "type", "string", "confirm", "type", "string");
    json_t *responses =
        json_pack("{so so}", "result",
                  response("It is done. api.md and control.md describe each result.", "result",
                           json_object()),
                  "error", response("It was refused, or has failed.", "error", error));
    return json_pack("{ss s{ss ss} s[{s[]}] so s{so s{s{ss ss}}}}", "openapi", "3.1.0", "info",
                     "title", "lund", "version", LUND_VERSION, "security", "token", "paths", paths,
                     "components", "responses", responses, "securitySchemes", "token", "type",
                     "http", "scheme", "bearer");
}
