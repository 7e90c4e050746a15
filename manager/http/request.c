#include "manager/http/request.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/tally_json.h"

/* Of large replies that their clients have yet to take. */
#define MAX_PENDING_BYTES (8 * MIB)
#define SMALL_REPLY_BYTES (16 * KIB)

static atomic_size_t pending_bytes;

struct pending {
    char *text;
    size_t bytes;
};

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_bearer(const struct request *request)
{
    const char *value = request_header(request, "Authorization");
    return value && !strncasecmp(value, "Bearer ", 7) ? value + 7 + strspn(value + 7, " ") : NULL;
}

static void release(void *argument)
{
    struct pending *pending = argument;
    pending_bytes -= pending->bytes;
    free(pending->text);
    free(pending);
}

struct reply reply_text(unsigned status, const char *type, char *text, size_t bytes)
{
    struct pending *pending = NEW(struct pending);
    *pending = (struct pending){ text, bytes };
    if (atomic_fetch_add(&pending_bytes, bytes) > MAX_PENDING_BYTES && bytes > SMALL_REPLY_BYTES) {
        release(pending);
        return reply_error(MHD_HTTP_TOO_MANY_REQUESTS,
                           "Other clients have yet to take their answers. Try again.");
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer_with_free_callback_cls(bytes, text, release, pending);
    return reply_with((struct reply){ status, response }, "Content-Type", type);
}

struct reply reply_json(unsigned status, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT | JSON_SHORT_REALS);
    json_decref(json);
    return reply_text(status, "application/json", text, strlen(text));
}

struct reply reply_result(json_t *result)
{
    return reply_json(MHD_HTTP_OK, json_pack("{so}", "result", result));
}

struct reply reply_error(unsigned status, const char *format, ...)
{
    struct error error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    return reply_json(status, json_pack("{s{so}}", "error", "message", text_to_json(error.text)));
}

struct reply reply_with(struct reply reply, const char *header, const char *value)
{
    MHD_add_response_header(reply.response, header, value);
    return reply;
}
