daemon_sources += files(
  'channel.c',
  'greeting.c',
  'locker.c',
  'messages.c',
  'pair.c',
  'process.c',
  'seats.c',
  'vigil.c',
)
