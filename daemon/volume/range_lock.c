#include "volume/range_lock.h"

static bool conflict(const struct range_guard *a, const struct range_guard *b)
{
    return (a->exclusive || b->exclusive) && a->first < b->end && b->first < a->end;
}

void WAITS range_lock(struct range_guard *guard)
{
    struct range_locks *locks = guard->locks;
    locks->exclusive_count += guard->exclusive;
    if (locks->exclusive_count)
        list_for_each(earlier, &locks->guards, struct range_guard, link)
            guard->blocker_count += conflict(earlier, guard);
    list_append(&locks->guards, &guard->link);
    guard->fiber = fiber_self();
    if (guard->blocker_count)
        fiber_park();
}

void range_unlock(struct range_guard *guard)
{
    struct range_locks *locks = guard->locks;
    struct link *link = guard->link.next;
    list_remove(&locks->guards, &guard->link);
    for (; link && locks->exclusive_count; link = link->next) {
        struct range_guard *later = list_item(link, struct range_guard, link);
        if (conflict(guard, later) && !--later->blocker_count)
            fiber_wake(later->fiber);
    }
    locks->exclusive_count -= guard->exclusive;
}
