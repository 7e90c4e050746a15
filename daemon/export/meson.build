daemon_sources += files(
  'access.c',
  'lun.c',
  'lun_account.c',
  'lun_request.c',
  'lun_user.c',
  'probation.c',
)
subdir('nbd')
subdir('attach')
