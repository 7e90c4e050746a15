support_sources = files(
  'control.c',
  'cache_stand.c',
  'daemon.c',
  'devices.c',
  'exports.c',
  'host.c',
  'scatter.c',
  'sim_drive.c',
  'sim_raid.c',
  'virtual_time.c',
  'wire.c',
  'workload.c',
)

support = declare_dependency(
  link_with: static_library('support', support_sources, dependencies: [engine, cmocka, jansson]),
  dependencies: [engine, cmocka, jansson])
