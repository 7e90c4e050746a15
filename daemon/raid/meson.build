daemon_sources += files('commit.c', 'pages.c', 'parity.c', 'raid.c', 'read.c', 'reconstruct.c', 'stripe.c')
