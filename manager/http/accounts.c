#include "manager/http/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <security/pam_appl.h>
#include <stdlib.h>

#define SERVICE "lund-manager"

/* A group of a directory comes with all its members. */
#define ENTRY_BYTES (4 * MIB)
enum { MAX_GROUPS = 4096 };

/* Only the password can be given, so a stack that asks for more refuses. */
static int converse(int count, const struct pam_message **messages, struct pam_response **answers,
                    void *password)
{
    *answers = NEW_ARRAY(struct pam_response, count);
    for (int i = 0; i < count; i++)
        if (messages[i]->msg_style == PAM_PROMPT_ECHO_OFF)
            (*answers)[i].resp = alloc_printf("%s", (const char *)password);
    return PAM_SUCCESS;
}

/* It would hold up every other login, and guesses are limited elsewhere. */
static void skip_delay(int status, unsigned microseconds, void *context)
{
}

bool account_verify(char user[USER_MAX_BYTES + 1], const char *password, const char *remote_host)
{
    pam_handle_t *pam;
    if (pam_start(SERVICE, user, &(struct pam_conv){ converse, (void *)password }, &pam))
        return false;
    pam_set_item(pam, PAM_RHOST, remote_host);
    pam_set_item(pam, PAM_FAIL_DELAY, skip_delay);
    int status = pam_authenticate(pam, PAM_DISALLOW_NULL_AUTHTOK)
                     ?: pam_acct_mgmt(pam, PAM_DISALLOW_NULL_AUTHTOK);

    const void *verified = NULL;
    status = status ?: pam_get_item(pam, PAM_USER, &verified);
    bool is_good = !status && verified && strlen(verified) <= USER_MAX_BYTES;
    if (is_good)
        snprintf(user, USER_MAX_BYTES + 1, "%s", (const char *)verified);
    pam_end(pam, status);
    return is_good;
}

static bool is_among(const char *name, const gid_t *groups, int count, char *strings)
{
    struct group entry, *found = NULL;
    getgrnam_r(name, &entry, strings, ENTRY_BYTES, &found);
    for (int i = 0; found && i < count; i++)
        if (groups[i] == found->gr_gid)
            return true;
    return false;
}

enum role account_role(const struct settings *settings, const char *user)
{
    AUTO_FREE char *strings = alloc_resize(NULL, ENTRY_BYTES, 1);
    struct passwd entry, *found = NULL;
    if (getpwnam_r(user, &entry, strings, ENTRY_BYTES, &found) || !found)
        return ROLE_NONE;

    gid_t groups[MAX_GROUPS];
    int count = MAX_GROUPS;
    getgrouplist(user, found->pw_gid, groups, &count);
    count = MIN(count, MAX_GROUPS);
    return is_among(settings->admin_group, groups, count, strings)    ? ROLE_ADMIN
           : is_among(settings->viewer_group, groups, count, strings) ? ROLE_VIEWER
                                                                      : ROLE_NONE;
}
