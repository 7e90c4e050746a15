unit_tests = [
  'address',
  'cache',
  'cipher',
  'device_local',
  'device_names',
  'device_remote',
  'domain',
  'flush_size',
  'held_writes',
  'journal',
  'layers',
  'lun',
  'map',
  'names',
  'nbd_stream',
  'operations',
  'packing',
  'pair',
  'paths',
  'plan',
  'pool',
  'probation',
  'qos',
  'raid',
  'runtime',
  'scheduler',
  'settings_file',
  'sim_drive',
  'spread',
  'stats',
  'table',
  'units',
]

foreach name : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: support),
    suite: 'unit', timeout: 300)
endforeach

# It forks thousands of times, which the sanitizers make slow: only --full runs it under them.
test('nbd_kills',
  executable('test_nbd_kills', 'test_nbd_kills.c', 'nbd_stand.c', dependencies: support),
  suite: ['unit', 'forking'], timeout: 300)

test('event_file',
  executable('test_event_file', 'test_event_file.c',
    meson.project_source_root() / 'daemon/controller/watch/event_file.c', dependencies: support),
  suite: 'unit', timeout: 300)

test('schedule',
  executable('test_schedule', 'test_schedule.c',
    meson.project_source_root() / 'daemon/controller/watch/schedule.c', dependencies: support),
  suite: 'unit', timeout: 300)
