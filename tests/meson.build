cmocka = dependency('cmocka')

subdir('support')
subdir('bench')
subdir('unit')
subdir('sim')
subdir('system')
subdir('guest')
subdir('fuzz')
