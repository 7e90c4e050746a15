test('agent', executable('test_agent', 'test_agent.c', dependencies: support),
  suite: 'system', env: system_environment, depends: system_programs, timeout: 900)

writers_filter = shared_module('nbdkit-writers-filter', 'writers_filter.c', name_prefix: '',
  dependencies: nbdkit)

# Debian's own Python, since another on the PATH would not see Debian's modules.
test('cluster', find_program('/usr/bin/python3'), args: ['-B', files('test_cluster.py')],
  suite: 'cluster', priority: 2, env: system_environment,
  depends: system_programs + [writers_filter], timeout: 1800)
