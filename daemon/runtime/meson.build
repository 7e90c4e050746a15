daemon_sources += files('buffer.c', 'fiber.c', 'log.c', 'loop.c', 'ring.c', 'sync.c', 'worker.c')
