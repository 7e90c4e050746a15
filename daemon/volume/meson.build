daemon_sources += files('range_lock.c', 'streams.c', 'volume.c')
