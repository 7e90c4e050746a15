install_data('59-lund.rules', install_dir: 'lib/udev/rules.d')
