install_data('59-lund.rules', install_dir: 'lib/udev/rules.d')
install_data('lund.conf', install_dir: get_option('datadir') / 'doc/lund/examples')
