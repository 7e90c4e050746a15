# Pacemaker looks only in /usr/lib/ocf. Under a private prefix, link the folder there.
ocf_root = get_option('prefix') == '/usr/local' ? '/usr/lib/ocf' : 'lib/ocf'
install_data('clients', 'pool', install_dir: ocf_root / 'resource.d/lund', install_mode: 'rwxr-xr-x')
