/* An intrusive doubly linked list. A zeroed list is empty, and may be copied or moved. */
#pragma once

#include "common/base.h"

struct link {
    struct link *next, *previous;
};

struct list {
    struct link *first, *last;
};

static inline bool list_is_empty(const struct list *list)
{
    return !list->first;
}

/* Inserts `link` before `successor`, or at the end if that is NULL. */
static inline void list_insert(struct list *list, struct link *successor, struct link *link)
{
    link->next = successor;
    link->previous = successor ? successor->previous : list->last;
    *(link->previous ? &link->previous->next : &list->first) = link;
    *(successor ? &successor->previous : &list->last) = link;
}

static inline void list_append(struct list *list, struct link *link)
{
    list_insert(list, NULL, link);
}

static inline void list_prepend(struct list *list, struct link *link)
{
    list_insert(list, list->first, link);
}

static inline void list_remove(struct list *list, struct link *link)
{
    *(link == list->first ? &list->first : &link->previous->next) = link->next;
    *(link == list->last ? &list->last : &link->next->previous) = link->previous;
    link->next = link->previous = NULL;
}

static inline struct link *list_take_first(struct list *list)
{
    struct link *link = list->first;
    if (link)
        list_remove(list, link);
    return link;
}

static inline void *list_owner(struct link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/* Each of these gives NULL where there is no such item. */
#define list_item(link, type, member) ((type *)list_owner(link, offsetof(type, member)))
#define list_first(list, type, member) list_item((list)->first, type, member)
#define list_pop(list, type, member) list_item(list_take_first(list), type, member)

/* The body may remove or free `item`, but no other, and must not wait. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define list_for_each(item, list, type, member)                                                    \
    for (type *item = list_first(list, type, member), *item##_next;                                \
         item && (item##_next = list_item(item->member.next, type, member), true);                 \
         item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)
