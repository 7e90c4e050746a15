daemon_sources += files('bucket.c', 'limits.c', 'throttle.c')
