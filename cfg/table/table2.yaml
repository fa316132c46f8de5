# Table 2: Table 1's rows, with a slash-separated column for each T.
defaults:
  - table1

columns: T
values: [128, 256, 1024]
