# Debian's own Python, since another on the PATH would not see Debian's modules.
python = find_program('/usr/bin/python3')
manager_environment = system_environment
manager_environment.prepend('PATH', built / 'manager', built / 'tests/bench')
manager_environment.set('PYTHONDONTWRITEBYTECODE', '1')

# The last measures memory, so scripts/test runs it without sanitizers. All of them mostly wait, so
# they start early, while there is other work for the cores.
foreach name : ['advice', 'alerts', 'api', 'console', 'login', 'recipes', 'results', 'snmp', 'crowd']
  test('manager_' + name, python, args: files('test_' + name + '.py'),
    suite: name == 'crowd' ? 'scale' : 'manager', env: manager_environment,
    depends: system_programs + [manager, nbdload], priority: 1, timeout: 900)
endforeach
