simulator = static_library('simulator',
  'admin.c', 'census.c', 'life.c', 'dirty.c', 'faults.c', 'host.c', 'mechanic.c', 'model.c', 'rig.c', 'ssds.c',
  'standby.c', 'trial.c',
  dependencies: support)

foreach name : ['balance', 'chaos', 'costs', 'damage', 'destaging', 'domains', 'floor', 'hangs',
                'healing', 'keys', 'late_writes', 'mishaps', 'ownership', 'pacing', 'remote',
                'reshape', 'scrub', 'snapshots', 'space', 'sweeps', 'takeover', 'write_back']
  program = executable('sim_' + name, 'test_' + name + '.c',
    link_with: simulator, dependencies: support)
  # The longest start first, so that no core idles while the last one ends.
  test(name, program, suite: 'sim', priority: name in ['chaos', 'sweeps'] ? 2 : 1, timeout: 1200)
endforeach
