controller_sources += files(
  'member_names.c',
)
