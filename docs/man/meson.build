man_pages = [
  'lunctl.8',
  'lund.8',
  'lund.conf.5',
  'nbdkit-lund-plugin.1',
]

foreach page : man_pages
  install_man(page)
endforeach
