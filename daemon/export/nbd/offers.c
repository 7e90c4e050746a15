#include "export/nbd/offers.h"

#include <stdio.h>
#include <string.h>

#include "pool/snapshots.h"
#include "runtime/event.h"

static const struct volume_record *find_record(const struct pool *pool, const char *export)
{
    return pool_find_volume(pool, strchr(export, '/') + 1);
}

static void offer(struct nbd_page *page, const struct pool_report *pool,
                  const struct volume_record *record)
{
    char name[NBD_EXPORT_NAME_MAX_BYTES + 1];
    stpcpy(stpcpy(stpcpy(name, pool->name), "/"), record->settings.name);
    nbd_page_offer(page, name);
}

void nbd_offers_list(const struct pool *pool, struct nbd_page *page)
{
    struct pool_report report;
    pool_describe(pool, &report);
    struct host_match match = access_match(pool, page->initiator);
    const struct volume_record *named =
        page->snapshots_of ? find_record(pool, page->snapshots_of) : NULL;
    const struct volume_record *only = named ? named->snapshot_of ?: named : NULL;

    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(pool, number);
        if (!volume || (page->snapshots_of && volume != only) || !access_granted(&match, volume))
            continue;
        if (!page->snapshots_of)
            offer(page, &report, volume);
        for (const struct volume_record *snapshot = NULL;
             (snapshot = pool_next_snapshot(pool, number, snapshot));)
            offer(page, &report, snapshot);
    }
}

static bool is_base_for(const struct pool *pool, const struct volume_record *record,
                        const struct nbd_export *export)
{
    const struct volume_record *compared = pool_volume(pool, export->number);
    return record->snapshot_of && compared && compared->tag == export->tag &&
           pool_are_related(pool, record->number, compared->number);
}

static void note_refusal(const struct pool *pool, const struct nbd_query *query)
{
    struct pool_report report;
    pool_describe(pool, &report);
    struct address_text address = address_format(&query->initiator->address);
    event_note(EVENT_ACCESS_REFUSED, report.name, query->name,
               "%s asked for %s, which is not granted to it. See `lunctl volume grant --help`.",
               address.text, query->name);
}

int nbd_offers_find(const struct pool *pool, struct lun_table *luns, const struct nbd_query *query,
                    struct nbd_export *export, struct error *error)
{
    const struct volume_record *record = find_record(pool, query->name);
    struct host_match match = access_match(pool, query->initiator);
    enum access access = record ? access_granted(&match, record) : ACCESS_NONE;
    if (record && !access && query->opens)
        note_refusal(pool, query);
    if (!access || (query->base_for && !is_base_for(pool, record, query->base_for)))
        return -ENOENT;
    struct lun *lun = lun_find_number(luns, record->number);
    if (!lun)
        return -ENOENT;
    if (query->opens && pool_is_locked(pool))
        return lun_refuse_locked(lun, error);

    *export = (struct nbd_export){ .number = record->number,
                                   .tag = record->tag,
                                   .size_bytes = record->settings.size_bytes };
    snprintf(export->name, sizeof export->name, "%s", lun_name(lun));
    export->read_only = access != ACCESS_WRITE || query->reads_only || lun_is_read_only(lun) ||
                        (query->opens ? lun_promise_writing(lun, query->initiator, error)
                                      : lun_check_writing(lun, query->initiator, error));
    return 0;
}
