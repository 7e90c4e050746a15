daemon_sources += files(
  'device.c',
  'driver.c',
  'host.c',
  'kernel_nbd.c',
  'record.c',
  'table.c',
  'ublk.c',
  'ublk_control.c',
  'ublk_queue.c',
)
