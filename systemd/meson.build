unit_dir = 'lib/systemd/system'
places = {'bindir': get_option('prefix') / get_option('bindir'),
          'libexecdir': get_option('prefix') / get_option('libexecdir')}

foreach unit : ['lund@.service', 'lund-unmount.service']
  configure_file(input: unit + '.in', output: unit, configuration: places, install_dir: unit_dir)
endforeach
install_data('lund.target', install_dir: unit_dir)
install_data('lund-unmount', install_dir: get_option('libexecdir'), install_mode: 'rwxr-xr-x')
