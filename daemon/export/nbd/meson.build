daemon_sources += files(
  'command.c',
  'handshake.c',
  'ledger.c',
  'memory.c',
  'options.c',
  'peer.c',
  'receive.c',
  'registry.c',
  'reply.c',
  'server.c',
  'socket.c',
  'stream.c',
)
