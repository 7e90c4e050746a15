#include "drive/tls.h"

#include <libnbd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"

/* The same folders as libnbd's. */
static void choose_default_certificates(struct uri *uri)
{
    static const char *const in_home[] = { ".pki/libnbd", ".config/pki/libnbd" };
    const char *home = geteuid() ? getenv("HOME") : NULL;
    for (size_t i = 0; home && i < ARRAY_COUNT(in_home); i++) {
        snprintf(uri->certificates, sizeof uri->certificates, "%s/%s", home, in_home[i]);
        if (!access(uri->certificates, X_OK))
            return;
    }
    snprintf(uri->certificates, sizeof uri->certificates, "/etc/pki/libnbd");
}

/* Where libnbd 1.14 finds no ca-cert.pem, it accepts any server at all. */
static int check_certificates(const char *text, struct uri *uri, struct error *error)
{
    bool is_named = *uri->certificates;
    if (!is_named)
        choose_default_certificates(uri);
    AUTO_FREE char *authority = alloc_printf("%s/ca-cert.pem", uri->certificates);
    if (!access(authority, R_OK))
        return 0;
    return error_set(error, -EKEYREJECTED,
                     "The server of %s cannot be verified without %s (%s). %s", text, authority,
                     strerror(errno),
                     is_named ? "Put the certificate of its authority there."
                              : "Add tls-certificates=FOLDER or tls-psk-file=FILE to the URI.");
}

int tls_check_keys(const char *text, struct uri *uri, struct error *error)
{
    if (!*uri->psk_file)
        return uri->tls ? check_certificates(text, uri, error) : 0;
    if (*uri->certificates)
        return error_set(error, -EKEYREJECTED,
                         "%s names both certificates and a pre-shared key. Leave one out.", text);
    if (!*uri->user)
        return error_set(error, -EKEYREJECTED,
                         "%s does not say whose key to use. Put USER@ after its //, where USER "
                         "begins a line of %s.",
                         text, uri->psk_file);
    if (access(uri->psk_file, R_OK))
        return error_set(error, -EKEYREJECTED,
                         "The key of %s cannot be read from %s (%s). Put a copy of the server's "
                         "key file there.",
                         text, uri->psk_file, strerror(errno));
    return 0;
}

int tls_set_up(struct nbd_handle *nbd, const struct uri *uri)
{
    if (uri->tls && (nbd_set_tls(nbd, LIBNBD_TLS_REQUIRE) || nbd_set_tls_verify_peer(nbd, true)))
        return -1;
    if (*uri->psk_file &&
        (nbd_set_tls_psk_file(nbd, uri->psk_file) || nbd_set_tls_username(nbd, uri->user)))
        return -1;
    return *uri->certificates ? nbd_set_tls_certificates(nbd, uri->certificates) : 0;
}

/* libnbd tells these apart only in words. */
const char *tls_find_remedy(const struct uri *uri, const char *cause)
{
    if (strstr(cause, "server requires TLS"))
        return "Its server requires TLS: begin the URI with nbds, and add tls-certificates=FOLDER "
               "or tls-psk-file=FILE.";
    if (strstr(cause, "server refused TLS"))
        return "Its server does not offer TLS, and lund does not fall back to plain text. Start "
               "the server with TLS.";
    if (!strstr(cause, "gnutls_") && !strstr(cause, "PSK file") && !strstr(cause, "getline"))
        return NULL;
    if (*uri->psk_file)
        return "Check that the key file has a line USER:HEX for the URI's user, and that the "
               "server has the same line.";
    if (strstr(cause, "certificate verification"))
        return "Check that the server's certificate is signed by ca-cert.pem, has not expired, and "
               "names the host as the URI spells it.";
    return "Check that the server uses certificates, and that it trusts client-cert.pem and "
           "client-key.pem if it asks for them.";
}
