man_pages = [
  'lunctl.8',
  'lund.8',
  'lund.conf.5',
  'nbdkit-lund-plugin.1',
]
if get_option('manager')
  man_pages += 'lund-manager.8'
endif

foreach page : man_pages
  install_man(page)
endforeach
