/* A line in which each member's turn grows by what it has been given, and the lowest goes next. */
#pragma once

#include "common/list.h"

/* Both are ready when zeroed. */
struct line {
    struct list places; /* By turn. */
    uint64_t turn;      /* The highest that has been served. */
};

struct place {
    struct link link;
    uint64_t turn;
};

/* A member saves up no more than `slack` while it is out of line. */
static inline void line_join(struct line *line, struct place *place, uint64_t slack)
{
    place->turn = MAX(place->turn, line->turn - MIN(line->turn, slack));
    struct link *ahead = line->places.last;
    while (ahead && list_item(ahead, struct place, link)->turn > place->turn)
        ahead = ahead->previous;
    list_insert(&line->places, ahead ? ahead->next : line->places.first, &place->link);
}

static inline void line_leave(struct line *line, struct place *place)
{
    list_remove(&line->places, &place->link);
}

/* The member has left the line, to be given `amount`. */
static inline void line_charge(struct line *line, struct place *place, uint64_t amount)
{
    line->turn = MAX(line->turn, place->turn);
    place->turn += amount;
}
