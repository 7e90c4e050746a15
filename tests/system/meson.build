# Each is test_NAME.c, on the fixture of tests/support/daemon.h.
system_tests = [
  'access',
  'apply',
  'backup',
  'cache',
  'carry_over',
  'check',
  'control',
  'crashes',
  'custody',
  'domains',
  'drives',
  'drives_kills',
  'encryption',
  'encryption_keys',
  'events',
  'failover',
  'failover_clients',
  'failover_drill',
  'format',
  'forwarding',
  'healing',
  'hosts',
  'reshape',
  'upkeep_commands',
  'upkeep_kills',
  'import',
  'late_writes',
  'lunctl',
  'lunctl_alone',
  'management',
  'nbd',
  'nbd_pair',
  'nbd_rude',
  'nbd_snapshots',
  'ownership',
  'peers',
  'plugin',
  'qos',
  'read_only',
  'refusals',
  'remote',
  'remote_tls',
  'restart',
  'returns',
  'schedules',
  'smart',
  'snapshot_kills',
  'snapshots',
  'spares',
  'startup',
  'stats',
  'stored_pools',
  'suspension',
  'tls',
  'write_back',
  'write_back_loss',
]
# The same, but they measure memory or move GiBs, so scripts/test runs them without sanitizers.
scale_tests = [
  'drives_scale',
  'nbd_crowd',
]
# And these take too long for it, but not for --full.
long_tests = ['everything']
# These start first, so that no core idles while the last test ends.
slow_tests = ['drives_kills', 'drives_scale', 'failover', 'import', 'write_back']

lund_faulty = executable('lund-faulty', 'faulty_volume.c',
  objects: lund.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=volume_execute',
  dependencies: [engine, jansson, libconfig])

lund_shifted = executable('lund-shifted', 'shifted_clock.c',
  objects: lund.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=time',
  dependencies: [engine, jansson, libconfig])

built = meson.project_build_root()
system_environment = environment({'LUND_PLUGIN': built / 'plugins/nbdkit-lund-plugin.so',
                                  'LUND_BUILD': built,
                                  'LUND_SOURCE': meson.project_source_root()})
system_environment.set('LUND_FAULTY', lund_faulty.full_path())
system_environment.set('LUND_SHIFTED', lund_shifted.full_path())
system_environment.append('PATH', '/usr/sbin', '/sbin')
system_environment.prepend('PATH', built / 'daemon/controller', built / 'cli')
system_programs = [get_variable('lund', []), get_variable('lunctl', []), get_variable('plugin', [])]

suites = {}
foreach name : scale_tests + long_tests
  suites += {name: name in scale_tests ? 'scale' : 'long'}
endforeach
foreach name : system_tests + scale_tests + long_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: support),
    suite: suites.get(name, 'system'),
    priority: name in slow_tests ? 1 : 0,
    env: system_environment, depends: system_programs + [lund_faulty, lund_shifted],
    timeout: 900)
endforeach
