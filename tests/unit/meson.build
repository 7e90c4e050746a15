unit_tests = [
  'runtime',
  'sim_drive',
]

foreach name : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: support),
    suite: 'unit', timeout: 300)
endforeach
