/* An NBD client that sends whatever it is told to, for what no real client would do.
 * It talks to nbd.sock in the working directory, and fails the test if lund is silent too long. */
#pragma once

#include "export/nbd/protocol.h"
#include "tests/support/check.h"

/* A socket on which nothing has been said. */
int wire_connect(void);
/* One that is past the greeting. */
int wire_greet(void);
/* One that is in transmission, with simple replies. */
int wire_open(const char *volume);

enum stall { STALL_IN_HANDSHAKE, STALL_IN_WRITE, STALL_IN_READS, STALL_KINDS };

/* One that has begun and goes no further. Its write is of 32 MiB, and its reads come to 3 GiB. */
int wire_open_stalled(const char *volume, enum stall stall);

void wire_send(int fd, const void *data, size_t bytes);
/* Sends as much as the socket takes without waiting. */
void wire_offer(int fd, const void *data, size_t bytes);
void wire_await_readable(int fd);
void wire_receive(int fd, void *data, size_t bytes);
/* Reads until lund hangs up, and closes the socket. Returns how many bytes came first. */
size_t wire_await_hangup(int fd);

void wire_send_option(int fd, uint32_t option, const void *data, uint32_t bytes);
/* Sends the export's name with its length, and then `tail`. */
void wire_send_named_option(int fd, uint32_t option, const char *name, const void *tail,
                            uint32_t tail_bytes);

struct wire_option_reply {
    uint32_t type;
    char data[NBD_STRING_MAX_BYTES + 1];
};

/* The reply that ends the answer to an option: an acknowledgement or an error. */
struct wire_option_reply wire_await_verdict(int fd);

struct nbd_wire_request wire_request(uint16_t type, uint64_t offset, uint32_t length);
void wire_send_request(int fd, uint16_t type, uint64_t offset, uint32_t length);
void wire_offer_reads(int fd, unsigned count, uint32_t bytes);
/* Reads the header of a simple reply, and returns its error. */
uint32_t wire_await_reply(int fd);
