controller_sources += files(
  'grant_commands.c',
  'host_changes.c',
  'host_commands.c',
  'host_file.c',
  'pool_hosts.c',
)
