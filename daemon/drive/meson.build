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
  'device.c',
  'drive.c',
  'label.c',
  'late_writes.c',
  'patience.c',
  'set.c',
  'traffic.c',
)
