daemon_sources += files('changes.c', 'lineage.c', 'lookup.c', 'map.c', 'sweep.c', 'versions.c', 'merge.c', 'page.c', 'table.c')
