nbdload = executable('nbdload', 'nbdload.c', 'zipf.c', dependencies: common)
