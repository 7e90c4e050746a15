/* Limits the guessing of passwords, by address and by user. For one thread at a time. */
#pragma once

#include "common/address.h"

struct guesses *guesses_create(void);

/* Until the next guess is allowed. It is now, unless that is positive. */
double guesses_wait_seconds(struct guesses *guesses, struct address_range peer, const char *user);
void guesses_note_wrong(struct guesses *guesses, struct address_range peer, const char *user);
