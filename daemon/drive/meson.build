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
