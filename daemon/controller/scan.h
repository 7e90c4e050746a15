/* Finds pools' members by their labels, on the main thread. A scan only reads and takes no lock, so
 * it is harmless to whatever else it comes across. */
#pragma once

#include "controller/controller.h"
#include "controller/probe.h"

struct sighting {
    char path[DRIVE_PATH_MAX_BYTES + 1];
    struct pool_identity identity;
};

/* Starts zeroed. The scans below add to it. */
struct sightings {
    struct sighting *items;
    unsigned count;
    /* The worst reason why a drive that may be a member could not be identified, or 0. */
    int trouble;
    struct error trouble_error;
};

void sightings_free(struct sightings *sightings);
#define AUTO_SIGHTINGS CLEANUP(sightings_free)

/* Keeps one pool's. */
void sightings_narrow(struct sightings *sightings, struct pool_id id);
/* Drops those that the record has set aside. */
void sightings_respect(struct sightings *sightings, const struct pool_record *record);
bool sightings_include(const struct sightings *sightings, const struct member *member);

/* True if a drive that gave this error may be a sound member: it must not be taken for missing. */
bool scan_leaves_doubt(int err);

/* -ELOOP if one of the drives lies on a LUN of this controller. */
int WAITS scan_check_not_own(struct controller *controller, const char *const *names, size_t count,
                             struct error *error);

/* Drives that a user named, each of which must have a label. */
int WAITS scan_named(struct controller *controller, const char *const *names, size_t count,
                     struct sightings *found, struct error *error);

/* Those of such drives that answer and have a label. */
void WAITS scan_listed(struct controller *controller, const char *const *names, size_t count,
                       struct sightings *found);

/* Everything with a label under the patterns of lund.conf, or where exported pools were. Drives
 * that are online in an open pool are passed over, here and below. */
void WAITS scan_all(struct controller *controller, struct sightings *found);

/* A known pool's members: where they last were, and for the rest, everywhere. Fails if a member
 * was not found, and a drive that may be that member leaves doubt. One that hangs is not found.
 *
 * A scan that is `frequent` does not read again what is known to be another's: see probe_recall. */
int WAITS scan_members(struct controller *controller, const struct pool_record *record,
                       bool frequent, struct sightings *found, struct error *error);

/* A frequent scan for every drive that claims to be one of the members in `sought`, some of a
 * pool's. Those at their last paths come first. */
void WAITS scan_absentees(struct controller *controller, const struct pool_record *sought,
                          struct sightings *found);
