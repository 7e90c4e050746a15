#include "manager/http/api.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/names.h"

#define ANSWER_OF_SUCCESS "{\"result\""
#define MAX_ANONYMOUS_BYTES (4 * KIB)
#define RELAY_BYTES (16 * KIB)

/* lund takes only so many clients, and lunctl and the alarms need their share. Viewers have their
 * own count, so that they cannot keep an admin out. */
enum { MAX_CALLS_A_ROLE = 12 };
static atomic_uint call_counts[ROLE_ADMIN + 1];

/* Parsed, a body can take a hundred times its size. */
static pthread_mutex_t parsing = PTHREAD_MUTEX_INITIALIZER;

static bool find_endpoint(const char *path, struct endpoint *endpoint)
{
    for (size_t i = 0; endpoint_at(i, endpoint); i++) {
        AUTO_FREE char *own = endpoint_path(endpoint);
        if (!strcmp(own, path))
            return true;
    }
    return false;
}

struct query {
    const struct operation *operation;
    json_t *arguments;
    bool is_malformed;
};

static enum MHD_Result add_from_query(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_bytes, const char *text, size_t text_bytes)
{
    struct query *query = context;
    const struct parameter *parameter = operation_parameter(query->operation, name);
    text = text ?: "";
    bool is_flag = parameter && parameter->type == PARAMETER_FLAG &&
                   (!strcmp(text, "true") || !strcmp(text, "false"));
    query->is_malformed |=
        strlen(name) != name_bytes || strlen(text) != text_bytes ||
        json_object_get(query->arguments, name) ||
        json_object_set_new(query->arguments, name,
                            is_flag ? json_boolean(*text == 't') : json_string(text));
    return MHD_YES;
}

/* Each of the next three gives 0, or the status with which to refuse. */

static unsigned read_query(const struct request *request, const struct operation *operation,
                           json_t **arguments, struct error *error)
{
    struct query query = { operation, *arguments = json_object() };
    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, add_from_query, &query);
    if (query.is_malformed)
        error_set(error, 0, "The query is not UTF-8, has a NUL, or gives an argument twice.");
    else if (request->is_post && json_object_size(*arguments))
        error_set(error, 0, "A POST takes its arguments as JSON in its body, not in the query.");
    return *error->text ? MHD_HTTP_BAD_REQUEST : 0;
}

static unsigned read_body(const struct request *request, json_t **arguments, struct error *error)
{
    static const char json_type[] = "application/json";
    if (strncasecmp(request_header(request, "Content-Type") ?: "", json_type, strlen(json_type)) !=
        0) {
        error_set(error, 0, "Send the arguments with Content-Type: %s.", json_type);
        return MHD_HTTP_UNSUPPORTED_MEDIA_TYPE;
    }
    if (!request->who.role && request->body_bytes > MAX_ANONYMOUS_BYTES) {
        error_set(error, 0, "A login has %d KiB at most.", (int)(MAX_ANONYMOUS_BYTES / KIB));
        return MHD_HTTP_CONTENT_TOO_LARGE;
    }

    size_t mark = request->body_bytes > 3 && !memcmp(request->body, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_error_t problem;
    json_decref(*arguments);
    *arguments = json_loadb(request->body + mark, request->body_bytes - mark,
                            JSON_REJECT_DUPLICATES, &problem);
    if (*arguments)
        return 0;
    /* What Jansson quotes may be part of a password. */
    const char *quote = strstr(problem.text, " near '") ?: strchr(problem.text, '\0');
    error_set(error, 0, "The body is not JSON in UTF-8: %.*s, in line %d.",
              (int)(quote - problem.text), problem.text, problem.line);
    return MHD_HTTP_BAD_REQUEST;
}

/* `confirmation` is the one argument that is not the operation's. */
static unsigned read_arguments(struct request *request, const struct operation *operation,
                               json_t **confirmation, struct error *error)
{
    WITH_THREAD_LOCK(&parsing);
    json_auto_t *given = NULL;
    unsigned status = read_query(request, operation, &given, error);
    if (!status && request->is_post && request->body_bytes)
        status = read_body(request, &given, error);
    if (status)
        return status;

    *confirmation = json_string(text_of(given, "confirm"));
    json_object_del(given, "confirm");
    return operation_check(operation, given, &request->arguments, error) ? MHD_HTTP_BAD_REQUEST : 0;
}

struct relay {
    FILE *answer;
    atomic_uint *call_count;
    char start[sizeof ANSWER_OF_SUCCESS - 1];
    size_t start_bytes;
    bool is_whole; /* So far it ends with the end of a line. */
};

static ssize_t relay_read(void *context, uint64_t position, char *buffer, size_t room)
{
    struct relay *relay = context;
    if (position < relay->start_bytes) {
        size_t count = MIN(room, relay->start_bytes - position);
        memcpy(buffer, relay->start + position, count);
        return (ssize_t)count;
    }
    size_t count = fread(buffer, 1, room, relay->answer);
    if (count)
        relay->is_whole = buffer[count - 1] == '\n';
    return count             ? (ssize_t)count
           : relay->is_whole ? (ssize_t)MHD_CONTENT_READER_END_OF_STREAM
                             : (ssize_t)MHD_CONTENT_READER_END_WITH_ERROR;
}

static void relay_close(void *context)
{
    struct relay *relay = context;
    fclose(relay->answer);
    --*relay->call_count;
    free(relay);
}

/* lund's answer has the form that the API's has, and can be large, so it is not parsed here. */
static struct reply pass_to_lund(const struct request *request, enum operation_id id)
{
    atomic_uint *call_count = &call_counts[request->who.role];
    if (++*call_count > MAX_CALLS_A_ROLE) {
        --*call_count;
        return reply_error(MHD_HTTP_TOO_MANY_REQUESTS,
                           "%d other calls are under way. Nothing was changed. Try again.",
                           MAX_CALLS_A_ROLE);
    }
    struct error error;
    FILE *answer;
    struct client_request call = { id, request->arguments, .user = request->who.name,
                                   .passive = true };
    if (client_begin(&request->manager->paths, &call, &answer, &error)) {
        --*call_count;
        return reply_error(MHD_HTTP_SERVICE_UNAVAILABLE, "%s", error.text);
    }

    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){ answer, call_count };
    relay->start_bytes = fread(relay->start, 1, sizeof relay->start, answer);
    bool has_succeeded = !memcmp(relay->start, ANSWER_OF_SUCCESS, sizeof relay->start);
    struct reply reply = { has_succeeded ? MHD_HTTP_OK : MHD_HTTP_CONFLICT,
                           MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, RELAY_BYTES,
                                                             relay_read, relay, relay_close) };
    return reply_with(reply, "Content-Type", "application/json");
}

static struct reply ask_for_name(const char *victim)
{
    AUTO_FREE char *message = alloc_printf(
        "This can lose data, and nothing was changed. To go ahead, confirm it with the name %s.",
        victim);
    return reply_json(MHD_HTTP_PRECONDITION_REQUIRED,
                      json_pack("{s{ss ss}}", "error", "message", message, "confirm", victim));
}

static struct reply carry_out(struct request *request, const struct endpoint *endpoint)
{
    struct error error = {};
    json_auto_t *confirmation = NULL;
    unsigned status = read_arguments(request, endpoint->operation, &confirmation, &error);
    if (status)
        return reply_error(status, "%s", error.text);
    if (endpoint->answer)
        return endpoint->answer(request);

    enum operation_id id = endpoint->operation - operations;
    const char *victim = operation_victim(id, request->arguments);
    return victim && strcmp(victim, json_string_value(confirmation)) != 0
               ? ask_for_name(victim)
               : pass_to_lund(request, id);
}

struct reply api_answer(struct request *request)
{
    struct endpoint endpoint;
    bool is_known = find_endpoint(request->path, &endpoint);
    if (!request->who.role && (!is_known || endpoint.role))
        return reply_error(MHD_HTTP_UNAUTHORIZED,
                           "Log in, or send a token as \"Authorization: Bearer TOKEN\". Make one "
                           "with: lund-manager --new-token NAME");
    if (!is_known)
        return reply_error(MHD_HTTP_NOT_FOUND,
                           "There is nothing at %s. See " API_PREFIX "/openapi.",
                           name_printable(request->path).text);
    if (request->who.role < endpoint.role)
        return reply_error(MHD_HTTP_FORBIDDEN, "%s may only look. Nothing was changed.",
                           request->who.name);
    if (!request->is_post && !endpoint.operation->only_reads)
        return reply_with(
            reply_error(MHD_HTTP_METHOD_NOT_ALLOWED, "%s takes a POST.", request->path), "Allow",
            "POST");

    struct reply reply = carry_out(request, &endpoint);
    json_decref(request->arguments);
    return reply;
}
