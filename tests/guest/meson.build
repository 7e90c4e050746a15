test_attach = executable('test_attach', 'test_attach.c', 'attached.c', 'burst.c', 'failover.c',
  'load.c', 'outages.c', 'remote.c', dependencies: support)

test('guest', executable('test_guest', 'test_guest.c', dependencies: support),
  args: test_attach.full_path(), depends: [test_attach, system_programs],
  suite: 'guest', priority: 2, env: system_environment, timeout: 1800)
