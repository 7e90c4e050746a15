#include "pool/candidate.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

void WAITS candidate_examine(void *argument)
{
    struct candidate *candidate = argument;
    candidate->label_error = label_read(candidate->device, &candidate->label);
    if (candidate->label_error)
        return;
    AUTO_FREE struct root_head *head = NULL;
    candidate->label_error =
        root_read_newest(candidate->device, &candidate->label, &head, &candidate->newest_root);
    candidate->root = head && !candidate->label_error ? root_parse(head) : NULL;
}

int candidate_explain(const struct candidate *candidate, struct error *error)
{
    int err = candidate->label_error;
    const char *path = candidate->device->path;
    if (err == -ENOENT)
        return error_set(error, err, "%s has no lund label.", path);
    if (err != -EPROTONOSUPPORT)
        return error_set(error, err, "%s cannot be read: %s.", path, strerror(-err));
    return error_set(error, err,
                     "%s belongs to a pool whose format is newer than this program: it has version "
                     "%u with features %#jx, and this lund knows version %d. Upgrade lund.",
                     path, candidate->label.version, (uintmax_t)candidate->label.features_required,
                     FORMAT_VERSION);
}

const struct stored_member *candidate_as_member(const struct candidate *candidate)
{
    return candidate->root ? root_find_member(candidate->root, &candidate->label) : NULL;
}

struct drive *candidate_drive(const struct candidate *candidate, const struct drive_set *set)
{
    struct drive *drive = set->drives[candidate->label.drive_id];
    return drive && drive->tag == candidate->label.drive_tag ? drive : NULL;
}

bool candidate_is_too_small(const struct candidate *candidate, const struct drive *drive)
{
    return candidate->device->size_bytes < round_down(drive->size_bytes, MIB);
}

void candidate_mark_behind(const struct candidate *candidate, struct drive *drive)
{
    if (!drive_is_vital(drive))
        return;
    const struct stored_member *own = candidate_as_member(candidate);
    drive_mark_absent(drive);
    drive->missed_from = MIN(drive->missed_from, candidate->root ? candidate->root->clock : 0);
    if (own && own->missed_until)
        drive->missed_from = MIN(drive->missed_from, own->missed_from);
}

static void note_online_members(const struct root *root, struct pool_identity *identity)
{
    for (unsigned i = 0; i < root->member_count; i++) {
        const struct stored_member *member = &root->members[i];
        if (!member->online)
            continue;
        identity->keeps_data_on[member->id] = member->role == DRIVE_DATA;
        identity->writes_back_to[member->id] =
            member->role == DRIVE_CACHE && (member->writes_back || root->cache.write_back);
    }
}

int WAITS pool_identify(struct device *device, struct pool_identity *identity, struct error *error)
{
    AUTO_FREE struct candidate *candidate = NEW(struct candidate);
    candidate->device = device;
    candidate_examine(candidate);
    if (candidate->label_error)
        return candidate_explain(candidate, error);

    const struct drive_label *label = &candidate->label;
    const struct stored_member *member = candidate_as_member(candidate);
    AUTO_FREE struct root *root = candidate->root;
    *identity = (struct pool_identity){
        .id = { { label->pool_id[0], label->pool_id[1] } },
        .drive_id = label->drive_id,
        .drive_tag = label->drive_tag,
        .role = member ? member->role : label->role,
        .size_bytes = label->size_bytes,
    };
    identity->has_key = root && root->key_tag && !key_place_is_blank(device, label->size_bytes);
    if (root) {
        memcpy(identity->name, root->name, sizeof identity->name);
        memcpy(identity->owner, root->owner.name, sizeof identity->owner);
        identity->level = root->plan.level;
        identity->drive_count = root->member_count;
        identity->epoch = root->head.epoch;
        identity->generation = root->head.generation;
        identity->abandoned = root->state != ROOT_LIVE || !member;
        note_online_members(root, identity);
    }
    return 0;
}
