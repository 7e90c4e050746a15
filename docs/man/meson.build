man_pages = [
  'nbdkit-lund-plugin.1',
]

foreach page : man_pages
  install_man(page)
endforeach
