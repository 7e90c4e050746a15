simulator = static_library('simulator',
  'admin.c', 'faults.c', 'host.c', 'model.c', 'rig.c', 'trial.c',
  dependencies: support)

foreach name : ['chaos', 'damage', 'space', 'sweeps']
  executable('sim_' + name, 'test_' + name + '.c', link_with: simulator, dependencies: support,
    build_by_default: false)
endforeach
