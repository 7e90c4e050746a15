common_library = static_library('common',
  'alloc.c',
  'arguments.c',
  'error.c',
  'level.c',
  'names.c',
  'operations.c',
  'paths.c',
  'settings_file.c',
  'settings_text.c',
  'units.c',
  include_directories: '..',
  implicit_include_directories: false,
  dependencies: [jansson, libconfig],
  pic: true)

common = declare_dependency(link_with: common_library, include_directories: '..',
  dependencies: [jansson, libconfig])
