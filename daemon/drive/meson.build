daemon_sources += files(
  'identity.c',
  'local.c',
  'name.c',
  'open.c',
  'remote.c',
  'signature.c',
  'topology.c',
  'uri.c',
)
daemon_sources += files(
  'blame.c',
  'device.c',
  'drive.c',
  'flush_size.c',
  'guard.c',
  'key_place.c',
  'label.c',
  'late_writes.c',
  'patience.c',
  'set.c',
  'traffic.c',
  'watchdog.c',
)
