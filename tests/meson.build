cmocka = dependency('cmocka')

subdir('support')
subdir('bench')
subdir('unit')
subdir('sim')
subdir('system')
if get_option('manager')
  subdir('manager')
endif
subdir('guest')
subdir('cluster')
subdir('fuzz')
