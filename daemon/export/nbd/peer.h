/* The other end of an accepted socket. */
#pragma once

#include "common/base.h"

/* "NBD client pid 812 (qemu-system-x86)", "NBD client 192.0.2.7 port 40112". Always ASCII. */
void nbd_peer_describe(int fd, char *text, size_t size);

/* On TCP, sends replies without delay, and notices in about two minutes that the host of an idle
 * client has gone. Does nothing to other sockets. */
void nbd_peer_tune(int fd);
