install_data('59-lund.rules', install_dir: 'lib/udev/rules.d')
install_data('array.example.conf', 'lund.conf',
  install_dir: get_option('datadir') / 'doc/lund/examples')
