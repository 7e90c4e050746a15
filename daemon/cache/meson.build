daemon_sources += files('cache.c', 'index.c', 'slab.c')
