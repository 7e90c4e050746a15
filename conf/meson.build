install_data('59-lund.rules', install_dir: 'lib/udev/rules.d')
install_data('array.example.conf', 'lund.conf',
  install_dir: get_option('datadir') / 'doc/lund/examples')
if get_option('manager')
  install_data('manager.conf', 'prometheus-rules.yml',
    install_dir: get_option('datadir') / 'doc/lund-manager/examples')
endif
install_data('lunctl.bash', rename: 'lunctl',
  install_dir: get_option('datadir') / 'bash-completion/completions')
