#include "manager/http/login.h"

#include <math.h>
#include <time.h>

#include "common/names.h"
#include "manager/http/accounts.h"
#include "manager/http/guesses.h"
#include "manager/http/secret.h"
#include "manager/http/tokens.h"

enum {
    MAX_SESSIONS = 256,
    MAX_SESSIONS_A_USER = 16,
    SESSION_SECONDS = 12 * 3600,
    RECHECK_SECONDS = 60
};
enum { PASSWORD_MAX_BYTES = 512, TURN_WAIT_SECONDS = 5 };

struct session {
    struct passphrase_text digest;
    struct identity who;
    double ends_at, checked_at;
};

struct logins {
    pthread_mutex_t lock; /* Of the sessions. */
    struct session sessions[MAX_SESSIONS];

    pthread_mutex_t turn; /* Of the rest, and of PAM, whose modules may be for one thread. */
    struct guesses *guesses;
};

struct logins *logins_create(void)
{
    struct logins *logins = NEW(struct logins);
    pthread_mutex_init(&logins->lock, NULL);
    pthread_mutex_init(&logins->turn, NULL);
    logins->guesses = guesses_create();
    return logins;
}

static struct session *find_session(struct logins *logins, const char *secret)
{
    struct passphrase_text digest = secret_digest(secret);
    for (struct session *each = logins->sessions; each < logins->sessions + MAX_SESSIONS; each++)
        if (each->ends_at > manager_seconds() && !strcmp(each->digest.text, digest.text))
            return each;
    return NULL;
}

static struct session copy_session(struct logins *logins, const char *secret)
{
    WITH_THREAD_LOCK(&logins->lock);
    const struct session *session = find_session(logins, secret);
    return session ? *session : (struct session){};
}

/* One who has left the group changes nothing more, and looks for another minute at most. The groups
 * are looked up without the lock, since a directory can hang. */
static struct identity identify_session(const struct request *request, const char *secret)
{
    struct session seen = copy_session(request->logins, secret);
    if (!seen.ends_at ||
        (!request->is_post && manager_seconds() - seen.checked_at <= RECHECK_SECONDS))
        return seen.who;
    enum role role = account_role(&request->manager->settings, seen.who.name);

    WITH_THREAD_LOCK(&request->logins->lock);
    struct session *session = find_session(request->logins, secret);
    if (!session)
        return (struct identity){};
    session->who.role = role;
    session->checked_at = manager_seconds();
    return session->who;
}

struct identity login_identify(const struct request *request)
{
    const char *secret = request_bearer(request);
    if (!secret)
        return (struct identity){};
    struct identity who = token_identify(request->manager, secret);
    return who.role ? who : identify_session(request, secret);
}

/* The one that ends first: of the user's own, if that has too many. */
static struct session *find_room(struct logins *logins, const char *user)
{
    struct session *first = logins->sessions, *first_own = NULL;
    unsigned own_count = 0;
    for (struct session *each = first; each < logins->sessions + MAX_SESSIONS; each++) {
        first = each->ends_at < first->ends_at ? each : first;
        if (strcmp(each->who.name, user) != 0)
            continue;
        own_count++;
        first_own = !first_own || each->ends_at < first_own->ends_at ? each : first_own;
    }
    return own_count >= MAX_SESSIONS_A_USER ? first_own : first;
}

static struct reply open_session(struct logins *logins, struct identity who)
{
    WITH_THREAD_LOCK(&logins->lock);
    struct session *session = find_room(logins, who.name);
    struct passphrase_text secret = secret_make();
    *session = (struct session){ secret_digest(secret.text), who,
                                 manager_seconds() + SESSION_SECONDS, manager_seconds() };
    return reply_result(json_pack("{ss so ss}", "token", secret.text, "user",
                                  text_to_json(who.name), "role", role_name(who.role)));
}

static struct reply refuse_for(double seconds, const char *cause)
{
    AUTO_FREE char *text = alloc_printf("%.0f", ceil(seconds));
    return reply_with(reply_error(MHD_HTTP_TOO_MANY_REQUESTS, "%s Try again in %s s.", cause, text),
                      "Retry-After", text);
}

static struct reply try_password(const struct request *request, const char *typed,
                                 const char *password)
{
    const struct settings *settings = &request->manager->settings;
    struct address_text peer = address_format(&request->peer);
    double wait_seconds = guesses_wait_seconds(request->logins->guesses, request->peer, typed);
    if (wait_seconds > 0)
        return refuse_for(wait_seconds, "There have been too many wrong passwords.");

    struct identity who = {};
    snprintf(who.name, sizeof who.name, "%s", typed);
    if (account_verify(who.name, password, peer.text))
        who.role = account_role(settings, who.name);
    if (who.role) {
        manager_log("%s has logged in from %s.", who.name, peer.text);
        return open_session(request->logins, who);
    }

    guesses_note_wrong(request->logins->guesses, request->peer, typed);
    manager_log("A login from %s has failed.", peer.text);
    /* The same for both causes, or this would test the passwords of all the host's users. */
    return reply_error(MHD_HTTP_UNAUTHORIZED,
                       "The name or the password is wrong, or the user is in neither of the groups "
                       "%s and %s.",
                       settings->admin_group, settings->viewer_group);
}

struct reply login_begin(const struct request *request)
{
    const char *user = text_of(request->arguments, "user");
    const char *password = text_of(request->arguments, "password");
    if (!*user || strlen(user) > USER_MAX_BYTES || strlen(password) > PASSWORD_MAX_BYTES)
        return reply_error(MHD_HTTP_BAD_REQUEST,
                           "A user's name has 1 to %d bytes, and a password %d at most.",
                           USER_MAX_BYTES, PASSWORD_MAX_BYTES);

    if (pthread_mutex_timedlock(&request->logins->turn,
                                &(struct timespec){ time(NULL) + TURN_WAIT_SECONDS }))
        return refuse_for(1, "Other logins are under way.");
    struct reply reply = try_password(request, user, password);
    pthread_mutex_unlock(&request->logins->turn);
    return reply;
}

struct reply login_end(const struct request *request)
{
    WITH_THREAD_LOCK(&request->logins->lock);
    struct session *session = find_session(request->logins, request_bearer(request));
    if (session)
        *session = (struct session){};
    return reply_result(json_null());
}
