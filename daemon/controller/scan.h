/* Finds pools' members by their labels, on the main thread. A scan only reads and takes no lock, so
 * it is harmless to whatever else it comes across. */
#pragma once

#include "controller/controller.h"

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
bool sightings_include(const struct sightings *sightings, const struct member *member);

/* True if a drive that gave this error may be a sound member: it must not be taken for missing. */
bool scan_leaves_doubt(int err);

/* -ELOOP if one of the drives lies on a LUN of this controller. */
int WAITS scan_check_not_own(struct controller *controller, const char *const *names, size_t count,
                             struct error *error);

/* pool_identify, but -EEXIST for a member that another program has formatted since: mkfs and its
 * like spare the label at the far end. This one may run on any loop. */
int WAITS scan_identify(struct device *device, struct pool_identity *identity, struct error *error);
/* Results are device_open's and scan_identify's. */
int WAITS scan_drive(const char *name, struct pool_identity *identity, struct error *error);

/* Drives that a user named, each of which must have a label. */
int WAITS scan_named(struct controller *controller, const char *const *names, size_t count,
                     struct sightings *found, struct error *error);

/* Everything with a label under the patterns of lund.conf, or where exported pools were. Drives
 * that are online in an open pool are passed over, here and below. */
void WAITS scan_all(struct controller *controller, struct sightings *found);

/* A known pool's members: where they last were, and for the rest, everywhere. Fails if a member
 * was not found, and a drive that may be that member leaves doubt. */
int WAITS scan_members(struct controller *controller, const struct pool_record *record,
                       struct sightings *found, struct error *error);
