#include "export/access.h"

#include <string.h>

bool initiator_equal(const struct initiator *first, const struct initiator *second)
{
    return first->kind == second->kind &&
           !memcmp(&first->address, &second->address, sizeof first->address);
}

static bool covers(const struct host_record *host, const struct address_range *address)
{
    for (unsigned i = 0; host && i < host->range_count; i++)
        if (address_contains(&host->ranges[i], address))
            return true;
    return false;
}

struct host_match access_match(const struct pool *pool, const struct initiator *initiator)
{
    struct host_match match = { .needs_grant = initiator->kind == INITIATOR_NETWORK };
    for (unsigned slot = 0; match.needs_grant && slot < MAX_HOSTS; slot++)
        if (covers(pool_host(pool, slot), &initiator->address))
            match.slots[match.count++] = slot;
    return match;
}

/* The first of the slots that have the most, or MAX_HOSTS if none has a grant. */
static unsigned best_slot(const struct host_match *match, const struct grants *grants)
{
    unsigned best = MAX_HOSTS;
    enum access most = ACCESS_NONE;
    for (unsigned i = 0; i < match->count; i++) {
        if (grants_get(grants, match->slots[i]) > most) {
            best = match->slots[i];
            most = grants_get(grants, best);
        }
    }
    return best;
}

static const struct grants *grants_of(const struct volume_record *volume)
{
    return &(volume->snapshot_of ?: volume)->settings.grants;
}

enum access access_granted(const struct host_match *match, const struct volume_record *volume)
{
    enum access most = volume->snapshot_of ? ACCESS_READ : ACCESS_WRITE;
    if (!match->needs_grant)
        return most;
    unsigned slot = best_slot(match, grants_of(volume));
    return slot == MAX_HOSTS ? ACCESS_NONE : MIN(most, grants_get(grants_of(volume), slot));
}

const struct host_record *access_grantee(const struct pool *pool, const struct host_match *match,
                                         const struct volume_record *volume)
{
    unsigned slot = best_slot(match, grants_of(volume));
    return slot == MAX_HOSTS ? NULL : pool_host(pool, slot);
}
