daemon_sources += files(
  'commit.c',
  'layout.c',
  'mend.c',
  'pages.c',
  'parity.c',
  'placement.c',
  'raid.c',
  'read.c',
  'reconstruct.c',
  'relocation.c',
  'rows.c',
  'stripe.c',
)
