controller_sources = files(
  'command.c',
  'config.c',
  'control.c',
  'directory.c',
  'gateway.c',
  'import_command.c',
  'intake.c',
  'keeper.c',
  'listener.c',
  'main.c',
  'pool_commands.c',
  'record.c',
  'remains.c',
  'report.c',
  'roster.c',
  'scan.c',
  'service.c',
  'volume_commands.c',
)

lund = executable('lund', controller_sources,
  dependencies: [engine, jansson, libconfig],
  install: true)
