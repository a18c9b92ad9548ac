# Alibaba's Double-12 sale, from three days before to two days after. Shoppers add items to their carts before the
# sale, and check out from 00:00 on the day of the sale.
#
# Source: Alibaba's Tianchi log of 10,000 users, 2014, with hourly totals as summed in
# github.com/FanL9/taobao-user-behavior-prediction. The log has no prices, so this preset does not change prices.
# `traffic` is the log's multiplier of active user-hours. The other multipliers apply per visit, so their products
# with `traffic` equal the log's multipliers of clicks, collects, carts and purchases.

yearly: {month: 12, day: 12}

parts:
  - start: -3
    replaces_peak: true
    traffic: [1.03, 1.06, 1.18, 1.63, 1.09, 1.04]
  - start: 0
    days: 1
    # Each value is the hour's fraction of the sale day's purchases, divided by its fraction of a regular day's clicks.
    hours: [3.19, 1.88, 1.22, 0.94, 0.84, 0.89, 1.42, 1.45, 1.66, 1.45, 1.21, 1.27,
            1.02, 0.99, 0.76, 0.77, 0.82, 0.69, 0.62, 0.62, 0.55, 0.62, 0.73, 0.92]

with_carts:
  - start: -3
    click:    [1.03, 1.06, 1.10, 1.10,  1.00, 1.03]
    collect:  [1.10, 1.08, 1.04, 0.85,  0.95, 1.03]
    cart:     [1.11, 1.13, 1.32, 1.48,  0.93, 0.94]
    demand:   [0.96, 0.87, 0.78, 1,     0.92, 0.96]
    checkout: [0,    0,    0,    0.0196, 0,   0]  # Calibrated to multiply purchases by 4.37 in the marketplace world.

without_carts:
  - start: -3
    demand:   [0.96, 0.87, 0.78, 2.68,  0.92, 0.96]
