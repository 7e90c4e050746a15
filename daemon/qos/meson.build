daemon_sources += files('limits.c')
