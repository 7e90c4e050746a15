daemon_sources += files(
  'changes.c',
  'lineage.c',
  'lookup.c',
  'map.c',
  'merge.c',
  'page.c',
  'read_ahead.c',
  'sweep.c',
  'table.c',
  'versions.c',
)
