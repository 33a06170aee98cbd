format_version: 1
launcher: local
ps: 1
workers: 2
