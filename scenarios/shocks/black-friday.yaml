# Black Friday and the days around it, from the Monday before to the Tuesday after Cyber Monday.
#
# Source: none. Every value is assumed. To use your shop's values, copy the entries of `parts` into a scenario.

yearly: {month: 11, day: 23, weekday: 4}  # This is the Friday after the fourth Thursday of November.

parts:
  - start: -4
    replaces_peak: true
    #         Mon  Tue  Wed   Thu  Fri   Sat  Sun  Mon  Tue
    traffic: [1.1, 1.1, 1.15, 1.3, 2.5,  1.6, 1.4, 2.0, 1.1]
    demand:  [0.9, 0.9, 0.85, 1.0, 1.3,  1.1, 1.1, 1.2, 0.9]
    price:   [1,   1,   1,    0.9, 0.75, 0.8, 0.8, 0.8, 1]
