nbdload = executable('nbdload', 'nbdload.c', 'zipf.c', dependencies: common)
executable('nbdnull', 'nbdnull.c', dependencies: common)
shared_module('nbdkit-disk-plugin', 'disk_plugin.c', name_prefix: '',
  dependencies: [common, nbdkit])
executable('simulated', 'simulated.c', dependencies: support)
