daemon_sources += files('map.c', 'merge.c', 'page.c', 'table.c')
