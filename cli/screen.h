/* Standard output, for frames of text. On a terminal each replaces the last, which stays in view at
 * the end. Anywhere else they follow each other. */
#pragma once

#include "common/base.h"

/* Until this is called, the output is not treated as a terminal. */
void screen_open(void);
/* Gives the terminal back as it was. So does a signal that ends the program. */
void screen_close(void);

struct screen_size {
    size_t columns, rows; /* SIZE_MAX without a terminal. */
};

struct screen_size screen_size(void);

/* Of UTF-8: text must not be cut before such a byte. */
static inline bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Each line of `text` has its end. What does not fit is cut off. */
void screen_show(const char *text);

enum screen_event {
    SCREEN_TIME_IS_UP,
    SCREEN_DISTURBED, /* The frame should be shown again. */
    SCREEN_QUIT,      /* The user has pressed q. */
};

/* The monotonic clock. */
uint64_t screen_now_ns(void);
enum screen_event screen_wait(uint64_t deadline_ns);
