#include "cli/advice.h"

#include "cli/output.h"

void advice_print(const struct invocation *invocation, json_t *findings)
{
    if (!json_array_size(findings))
        puts("Nothing holds the array back just now. If it is slow at times, ask again then.");
    size_t i;
    json_t *finding;
    json_array_foreach(findings, i, finding) {
        output_line(stdout, "%s%s", i ? "\n" : "", text_of(finding, "message"));
        output_line(stdout, "  %s", text_of(finding, "command"));
    }
}
