nbdkit = dependency('nbdkit')

# `nbdkit lund` looks only in nbdkit's own folder. Under a private prefix, give nbdkit the path.
plugin_dir = get_option('libdir') / 'nbdkit/plugins'
if get_option('prefix') in ['/usr', '/usr/local']
  plugin_dir = nbdkit.get_variable('plugindir')
endif

plugin = shared_module('nbdkit-lund-plugin', 'client.c', 'plugin.c', 'upstream.c',
  name_prefix: '',
  dependencies: [common, libnbd, nbdkit, threads],
  gnu_symbol_visibility: 'hidden',
  # nbdkit unloads a plugin without closing its last connections, whose threads still run here.
  link_args: ['-Wl,-z,nodelete', '-Wl,--exclude-libs,ALL'],
  install: true,
  install_dir: plugin_dir)
