/* manager.conf. See lund-manager(8). */
#pragma once

#include "common/paths.h"
#include "common/settings_file.h"
#include "common/tcp.h"

enum { MANAGER_PORT = 8099, MAX_RECIPIENTS = 32, MAX_NAMES = 32 };

/* Texts lie in `file`. One that is NULL was left out. */
struct settings {
    struct settings_file *file;
    struct tcp_address listen;
    const char *certificate, *key;
    const config_setting_t *names;
    const char *admin_group, *viewer_group;
    struct {
        const char *server, *from, *user, *password;
        const config_setting_t *to;
    } mail;
    struct {
        const char *url, *token;
    } webhook;
    const char *agentx;
};

/* With a NULL `path` it reads the manager.conf of `paths`, which need not exist. */
int settings_load(const char *path, const struct paths *paths, struct settings *settings,
                  struct error *error);
