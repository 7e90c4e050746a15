# Any build can compile these, for clang-tidy. Only that of scripts/fuzz links them.
fuzz_targets = static_library('fuzz_targets',
  'controller.c', 'main.c', 'sockets.c', 'specimen.c', 'stored.c', 'text.c',
  dependencies: [engine, cmocka], build_by_default: false)

if get_option('fuzz')
  fuzz_controller = static_library('fuzz_controller', controller_sources,
    c_args: ['-Dmain=lund_main', '-Wno-missing-prototypes'], dependencies: engine)
  fuzz_links = ['-fsanitize=fuzzer']
  foreach function : ['attach_prepare_process', 'command_run', 'crash_install_handlers',
                      'crc64_ecma_refl']
    fuzz_links += '-Wl,--wrap=' + function
  endforeach
  executable('fuzz', '../support/sim_drive.c', '../support/virtual_time.c',
    link_whole: fuzz_targets, link_with: fuzz_controller, link_args: fuzz_links,
    dependencies: [engine, cmocka])
endif
