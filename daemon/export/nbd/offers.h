/* What one pool offers a client in its handshake. Runs on the pool's loop. */
#pragma once

#include "export/nbd/handshake.h"

/* These two are those of struct nbd_directory. Names begin with the pool's. */
void nbd_offers_list(const struct pool *pool, struct nbd_page *page);
int nbd_offers_find(const struct pool *pool, struct lun_table *luns, const struct nbd_query *query,
                    struct nbd_export *export, struct error *error);
