/* Failure domains: drives that can be lost together, such as those of a shelf or a host.
 *
 * A domain's *name* is what users see, and can change with a drive's path at any time. Placement
 * goes by its *number*, which only a root changes. Data drives and cache drives are numbered apart.
 *
 * A drive is *covered* while this holds for the covered drives of its number: no segment has more
 * columns on them than it has parities, and none will. So the pool can lose all of those at once,
 * and can tell that from a root alone. */
#pragma once

#include "drive/set.h"

/* Gives the drive this name, or the default of its path if `given` is empty. */
void domain_name(struct drive *drive, const char *given);

/* Its domain's name; or its path, if it is a domain by itself. */
const char *domain_label(const struct drive *drive);

/* By their names. */
bool domain_is_shared(const struct drive *one, const struct drive *other);

/* Whether the numbers of the drives in this role group them as their names do. */
bool domains_are_numbered(const struct drive_set *set, enum drive_role role);
/* Makes that so. Where domains merge, only the largest part stays covered. */
void domains_renumber(struct drive_set *set, enum drive_role role);

/* The number of a drive that has yet to get one. */
enum { NO_DOMAIN = 0xff };

/* Numbers such a drive, and leaves the others as they are. */
void domain_join(const struct drive_set *set, struct drive *drive);
