# Each layer includes only those before it here.
daemon_sources = []
subdir('runtime')
subdir('peer')
subdir('stats')
subdir('drive')
subdir('raid')
subdir('cache')
subdir('map')
subdir('pool')
subdir('volume')
subdir('qos')
subdir('export')

daemon_needs = [common, blkid, crypto, isal, jansson, libnbd, libnl, systemd, threads, uring]
engine = declare_dependency(
  link_with: static_library('engine', daemon_sources, dependencies: daemon_needs),
  include_directories: '.',
  dependencies: daemon_needs)

subdir('controller')
