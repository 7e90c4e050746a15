daemon_sources += files('lun.c')
