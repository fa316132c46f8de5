# Table 1: a row for each w, a slash-separated column for each p_uncond.
columns: p_uncond
values: [0.1, 0.2, 0.5]
w: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4]
