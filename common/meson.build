common_library = static_library('common',
  'alloc.c',
  'error.c',
  'level.c',
  'operations.c',
  include_directories: '..',
  implicit_include_directories: false,
  dependencies: [jansson, libconfig],
  pic: true)

common = declare_dependency(link_with: common_library, include_directories: '..')
