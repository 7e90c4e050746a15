/* The control socket: reads lines of JSON, and sends their answers. See docs/control.md. */
#pragma once

#include "controller/controller.h"

struct control;

/* Binds the socket. Clients wait in its backlog until control_start. */
int WAITS control_open(struct controller *controller, struct control **control,
                       struct error *error);
int control_set_group(struct control *control, gid_t group, struct error *error);
void control_start(struct control *control);

/* Takes NULL too. If there is a peer, new clients are its from now on, and those that have only
 * just come here get a moment to send their request. */
void WAITS control_leave_to_peer(struct control *control);

/* Takes NULL too. Waits for the commands under way, but for no client. */
void WAITS control_close(struct control *control);
