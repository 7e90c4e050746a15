controller_sources += files(
  'audit.c',
  'change.c',
  'domain_report.c',
  'drive_commands.c',
  'drive_report.c',
  'member_names.c',
  'shape_commands.c',
  'spare_commands.c',
  'task_commands.c',
  'task_report.c',
)
