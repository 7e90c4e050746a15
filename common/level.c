#include "common/level.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static const char *const names[] = {
    [RAID_0] = "0",   [RAID_1] = "1",   [RAID_5] = "5",   [RAID_6] = "6",   [RAID_7] = "7",
    [RAID_00] = "00", [RAID_10] = "10", [RAID_50] = "50", [RAID_60] = "60",
};

const char *level_name(enum raid_level level)
{
    return level >= RAID_0 && level <= RAID_60 ? names[level] : "unknown";
}

int level_parse(const char *text, enum raid_level *level, struct error *error)
{
    const char *number = text + strspn(text, " \t");
    if (!strncasecmp(number, "raid", 4))
        number += 4 + strspn(number + 4, "-_ ");
    size_t length = strlen(number);
    while (length && isspace((unsigned char)number[length - 1]))
        length--;

    for (*level = RAID_0; *level <= RAID_60; (*level)++)
        if (strlen(names[*level]) == length && !memcmp(number, names[*level], length))
            return 0;
    return error_set(error, -EINVAL,
                     "\"%.40s\" is not a RAID level. Use 0, 1, 5, 6, 7, 00, 10, 50 or 60.", text);
}
