daemon_sources += files('lun.c', 'lun_account.c', 'probation.c')
subdir('nbd')
subdir('attach')
