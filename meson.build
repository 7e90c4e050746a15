project('lund', 'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'])

add_project_arguments(
  '-D_GNU_SOURCE', '-DLUND_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  language: 'c')

blkid = dependency('blkid')
crypto = dependency('libcrypto', version: '>=3.0')
isal = dependency('libisal')
jansson = dependency('jansson')
libconfig = dependency('libconfig')
libnbd = dependency('libnbd')
libnl = dependency('libnl-genl-3.0')
smartcols = dependency('smartcols')
systemd = dependency('libsystemd')
threads = dependency('threads')
uring = dependency('liburing')

subdir('common')
subdir('daemon')
subdir('cli')
subdir('plugins')
if get_option('manager')
  subdir('manager')
endif
subdir('conf')
subdir('systemd')
subdir('ocf')
subdir('docs/man')
if get_option('tests')
  subdir('tests')
endif
