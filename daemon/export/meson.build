daemon_sources += files('lun.c')
subdir('nbd')
subdir('attach')
