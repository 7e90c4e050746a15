daemon_sources += files(
  'buffer.c',
  'event.c',
  'fiber.c',
  'helper.c',
  'log.c',
  'loop.c',
  'ring.c',
  'sync.c',
  'worker.c',
)
