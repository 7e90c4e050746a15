support_sources = files(
  'caches.c',
  'control.c',
  'controllers.c',
  'cache_stand.c',
  'costs.c',
  'daemon.c',
  'devices.c',
  'enclosure.c',
  'exports.c',
  'host.c',
  'map_stand.c',
  'network.c',
  'paced_device.c',
  'rack.c',
  'scatter.c',
  'tenants.c',
  'sim_drive.c',
  'sim_raid.c',
  'virtual_time.c',
  'wire.c',
  'workload.c',
)

support = declare_dependency(
  link_with: static_library('support', support_sources, dependencies: [engine, cmocka, jansson]),
  dependencies: [engine, cmocka, jansson])
