controller_sources += files(
  'check_command.c',
  'event_file.c',
  'scribe.c',
  'shelf.c',
  'smart.c',
  'smartctl.c',
  'spare_commands.c',
  'spare_search.c',
  'spares.c',
  'warden.c',
  'watch.c',
)
