#include "manager/http/guesses.h"

#include <ctype.h>

#include "manager/http/secret.h"
#include "manager/manager.h"

/* After its free failures, an address or a user gets one guess in each period. A user has more, so
 * that one address cannot lock them out. */
enum {
    FREE_BY_ADDRESS = 5,
    ADDRESS_PERIOD_SECONDS = 60,
    FREE_BY_USER = 20,
    USER_PERIOD_SECONDS = 10
};
/* Those that share one share their guesses, so that nobody can push another's count out. */
enum { DEBT_SLOTS = 4096 };

struct guesses {
    struct passphrase_text salt;
    double paid_until[DEBT_SLOTS];
};

struct guesses *guesses_create(void)
{
    struct guesses *guesses = NEW(struct guesses);
    guesses->salt = secret_make();
    return guesses;
}

static double *debt_of(struct guesses *guesses, const char *kind, const char *name)
{
    AUTO_FREE char *text = alloc_printf("%s %s %s", guesses->salt.text, kind, name);
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    struct passphrase_text digest = secret_digest(text);
    digest.text[8] = '\0';
    return &guesses->paid_until[strtoul(digest.text, NULL, 16) % DEBT_SLOTS];
}

/* An IPv6 host has a whole /64 to send from. */
static struct address_text network_of(struct address_range address)
{
    if (strchr(address_format(&address).text, ':')) {
        memset(address.bytes + 8, 0, 8);
        address.prefix_bits = 64;
    }
    return address_format(&address);
}

double guesses_wait_seconds(struct guesses *guesses, struct address_range peer, const char *user)
{
    double by_address = *debt_of(guesses, "address", network_of(peer).text);
    double by_user = *debt_of(guesses, "user", user);
    return MAX(by_address - (FREE_BY_ADDRESS - 1) * ADDRESS_PERIOD_SECONDS,
               by_user - (FREE_BY_USER - 1) * USER_PERIOD_SECONDS) -
           manager_seconds();
}

void guesses_note_wrong(struct guesses *guesses, struct address_range peer, const char *user)
{
    double *by_address = debt_of(guesses, "address", network_of(peer).text);
    double *by_user = debt_of(guesses, "user", user), now = manager_seconds();
    *by_address = MAX(*by_address, now) + ADDRESS_PERIOD_SECONDS;
    *by_user = MAX(*by_user, now) + USER_PERIOD_SECONDS;
}
