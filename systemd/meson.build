unit_dir = 'lib/systemd/system'
places = {'bindir': get_option('prefix') / get_option('bindir'),
          'libexecdir': get_option('prefix') / get_option('libexecdir')}

foreach unit : ['lund@.service', 'lund-unmount.service']
  configure_file(input: unit + '.in', output: unit, configuration: places, install_dir: unit_dir)
endforeach
install_data('lund.target', install_dir: unit_dir)
install_data('lund-unmount', install_dir: get_option('libexecdir'), install_mode: 'rwxr-xr-x')

tls_units = {
  'lund-tls.service': {
    'proof': 'a certificate',
    'options': '--tls-verify-peer --tls-certificates=${CREDENTIALS_DIRECTORY}',
    'files': ['ca-cert.pem', 'server-cert.pem', 'server-key.pem'],
  },
  'lund-tls-psk.service': {
    'proof': 'a pre-shared key',
    'options': '--tls-psk=${CREDENTIALS_DIRECTORY}/keys.psk',
    'files': ['keys.psk'],
  },
}
foreach unit, traits : tls_units
  credentials = []
  foreach file : traits['files']
    credentials += 'LoadCredential=@0@:/etc/lund/tls/@0@'.format(file)
  endforeach
  configure_file(input: 'lund-tls.service.in', output: unit, install_dir: unit_dir,
    configuration: {'proof': traits['proof'], 'options': traits['options'],
                    'credentials': '\n'.join(credentials),
                    'plugin': get_option('prefix') / plugin_dir / 'nbdkit-lund-plugin.so'})
endforeach
install_data('lund.sysusers', rename: 'lund.conf', install_dir: 'lib/sysusers.d')

if get_option('manager')
  configure_file(input: 'lund-manager.service.in', output: 'lund-manager.service',
    configuration: places, install_dir: unit_dir)
  install_data('lund-manager.sysusers', rename: 'lund-manager.conf', install_dir: 'lib/sysusers.d')
endif
