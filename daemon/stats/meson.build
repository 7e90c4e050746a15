daemon_sources += files('meter.c')
