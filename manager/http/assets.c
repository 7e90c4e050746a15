#include "manager/http/assets.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/names.h"

static struct reply reply_file(const char *name, struct MHD_Response *response)
{
    static const char *const types[][2] = {
        { ".css", "text/css; charset=utf-8" },
        { ".html", "text/html; charset=utf-8" },
        { ".js", "text/javascript; charset=utf-8" },
        { ".svg", "image/svg+xml" },
    };
    struct reply reply = { MHD_HTTP_OK, response };
    for (size_t i = 0; i < ARRAY_COUNT(types); i++)
        if (!strcmp(strrchr(name, '.'), types[i][0]))
            reply_with(reply, "Content-Type", types[i][1]);
    return reply;
}

/* It is the distribution's, and gets its updates. */
static struct reply reply_chart_library(void)
{
    struct stat status;
    int fd = stat(CHART_JS, &status) ? -1 : open(CHART_JS, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return reply_error(MHD_HTTP_NOT_FOUND, "Cannot read " CHART_JS ": %m. Install Chart.js.");
    return reply_file(CHART_JS, MHD_create_response_from_fd(status.st_size, fd));
}

struct reply assets_answer(const struct request *request)
{
    const char *name = strcmp(request->path, "/") ? request->path : "/index.html";
    if (!strcmp(name, "/chart.js"))
        return reply_chart_library();
    for (const struct asset *asset = assets; asset->name; asset++)
        if (!strcmp(asset->name, name))
            return reply_file(name, MHD_create_response_from_buffer(
                                        asset->bytes, (void *)asset->text, MHD_RESPMEM_PERSISTENT));
    return reply_error(MHD_HTTP_NOT_FOUND, "There is nothing at %s. The console is at /.",
                       name_printable(request->path).text);
}
