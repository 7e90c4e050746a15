daemon_sources += files(
  'command.c',
  'handshake.c',
  'memory.c',
  'options.c',
  'peer.c',
  'receive.c',
  'reply.c',
  'server.c',
  'socket.c',
  'stream.c',
)
