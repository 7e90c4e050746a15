#include "drive/domain.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "drive/uri.h"

void domain_name(struct drive *drive, const char *given)
{
    struct drive_domain *domain = &drive->domain;
    domain->is_given = *given;
    snprintf(domain->name, sizeof domain->name, "%s", given);
    struct uri uri;
    struct error ignored;
    if (*given || uri_parse(drive->path, &uri, &ignored) || *uri.socket_path)
        return;

    size_t length = strlen(uri.host);
    if (length > 1 && uri.host[length - 1] == '.')
        length--;
    for (size_t i = 0; i < length; i++)
        domain->name[i] = isgraph((unsigned char)uri.host[i]) ? (char)tolower(uri.host[i]) : '?';
    domain->name[length] = '\0';
}

const char *domain_label(const struct drive *drive)
{
    return *drive->domain.name ? drive->domain.name : drive->path;
}

bool domain_is_shared(const struct drive *one, const struct drive *other)
{
    return one == other || (*one->domain.name && !strcasecmp(one->domain.name, other->domain.name));
}

bool domains_are_numbered(const struct drive_set *set, enum drive_role role)
{
    drive_set_for_each(drive, set) {
        for (const struct drive *other = drive;
             drive->role == role && (other = drive_set_next(set, other->id + 1));)
            if (other->role == role &&
                (other->domain.number == drive->domain.number) != domain_is_shared(drive, other))
                return false;
    }
    return true;
}

/* `first` has the lowest id of its domain, which becomes the number. */
static void renumber_domain(struct drive_set *set, const struct drive *first, bool *done)
{
    unsigned covered[NO_DOMAIN + 1] = { 0 }, largest = NO_DOMAIN;
    drive_set_for_each(drive, set)
        if (drive->role == first->role && domain_is_shared(first, drive) &&
            drive->domain.is_covered && ++covered[drive->domain.number] > covered[largest])
            largest = drive->domain.number;
    drive_set_for_each(drive, set) {
        if (drive->role != first->role || !domain_is_shared(first, drive))
            continue;
        drive->domain.is_covered &= drive->domain.number == largest;
        drive->domain.number = first->id;
        done[drive->id] = true;
    }
}

void domains_renumber(struct drive_set *set, enum drive_role role)
{
    bool done[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(drive, set)
        if (drive->role == role && !done[drive->id])
            renumber_domain(set, drive, done);
}

void domain_join(const struct drive_set *set, struct drive *drive)
{
    bool taken[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(other, set) {
        if (other->role != drive->role || other->domain.number == NO_DOMAIN)
            continue;
        if (domain_is_shared(drive, other)) {
            drive->domain.number = other->domain.number;
            return;
        }
        taken[other->domain.number] = true;
    }
    for (drive->domain.number = 0; taken[drive->domain.number];)
        drive->domain.number++;
}
