controller_sources += files('advise_command.c', 'drives.c', 'pools.c', 'study.c', 'volumes.c')
