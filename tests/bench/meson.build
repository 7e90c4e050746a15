nbdload = executable('nbdload', 'nbdload.c', dependencies: common)
