# US card spending by category from February 2020 to June 2021, as multiples of January 2020.
#
# Source: Affinity Solutions, through the Opportunity Insights Economic Tracker (Chetty, Friedman, Hendren, Stepner
# and team, 2020; tracktherecovery.org). Each curve is a piecewise linear fit that preserves the monthly means of the
# daily series named in its comment. Spending is applied as a multiplier of purchased lines, at unchanged prices.

date: 2020-01-01
onset: 60  # 1 March

parts:  # The keys of each curve are day offsets from its start, 1 February.
  - start: 31
    categories: [grocery]  # spend_grf
    demand: {0: 1.01, 28: 1.01, 39: 1.19, 46: 1.75, 52: 1.33, 57: 1.13, 74: 1.12, 89: 1.18, 105: 1.14,
             135: 1.08, 166: 1.09, 197: 1.09, 227: 1.07, 258: 1.08, 288: 1.10, 319: 1.05, 350: 1.14,
             380: 1.18, 409: 1.15, 440: 1.12, 470: 1.11, 500: 1.10, 515: 1.07}
  - start: 31
    categories: [restaurants]  # spend_acf
    demand: {0: 1.01, 28: 0.98, 39: 0.96, 46: 0.70, 52: 0.36, 57: 0.33, 74: 0.37, 89: 0.42, 105: 0.50,
             135: 0.66, 166: 0.66, 197: 0.74, 227: 0.78, 258: 0.79, 288: 0.77, 319: 0.68, 350: 0.80,
             380: 0.86, 409: 0.92, 440: 1.00, 470: 0.99, 500: 1.06, 515: 1.05}
  - start: 31
    categories: [clothing]  # spend_aap
    demand: {0: 1.01, 28: 0.97, 39: 0.97, 46: 0.62, 52: 0.31, 57: 0.33, 74: 0.43, 89: 0.52, 105: 0.62,
             135: 0.85, 166: 0.91, 197: 0.83, 227: 0.95, 258: 0.95, 288: 0.93, 319: 0.92, 350: 1.05,
             380: 0.98, 409: 1.10, 440: 1.11, 470: 1.14, 500: 1.13, 515: 1.15}
  - start: 31
    categories: [transport]  # spend_tws
    demand: {0: 1.00, 28: 0.87, 39: 0.75, 46: 0.50, 52: 0.26, 57: 0.26, 74: 0.22, 89: 0.30, 105: 0.30,
             135: 0.42, 166: 0.36, 197: 0.40, 227: 0.43, 258: 0.47, 288: 0.45, 319: 0.45, 350: 0.40,
             380: 0.43, 409: 0.54, 440: 0.62, 470: 0.70, 500: 0.77, 515: 0.78}
  - start: 31
    categories: [medical]  # spend_hcs
    demand: {0: 0.98, 28: 0.94, 39: 0.97, 46: 0.78, 52: 0.53, 57: 0.41, 74: 0.45, 89: 0.46, 105: 0.65,
             135: 0.82, 166: 0.88, 197: 0.87, 227: 0.91, 258: 0.93, 288: 0.91, 319: 0.96, 350: 1.03,
             380: 0.99, 409: 1.02, 440: 1.03, 470: 1.01, 500: 1.02, 515: 0.99}
