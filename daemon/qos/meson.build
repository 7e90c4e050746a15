daemon_sources += files('bucket.c', 'limits.c', 'scheduler.c', 'throttle.c', 'window.c')
